"""How a report opens and ends: the answer in a few sentences, and how to get it again."""

from importlib.metadata import version

from search.render import commands, verdict_tables
from search.render.comparison_tables import MEANINGS, failure_notes, solver_notes
from search.render.difference import difference
from search.render.formatting import counted, duration, percent, with_interval
from search.render.report_data import ReportData
from search.render.summary import lost_runs, summarise
from search.results import base_accuracy
from search.results.candidate import Candidate

KINDS = {True: "With the old images", False: "Without the old images"}
CALLS = {"better": "It is better than", "worse": "It is worse than"}


def answer(data: ReportData) -> list[str]:
    results, named = data.results, data.headline_row
    lines = []
    if results.is_open:
        lines.append("This search has not finished, so everything here may change.")
    if named:
        lines += _of_row(data, f"{data.label(named)} scores", named)
        lines += _against_rivals(data, named)
    if not (data.rows and (results.is_benchmark or results.verdict)):
        if not results.is_benchmark:
            lines += [block for block in summarise(results) if isinstance(block, str)]
        if results.is_fit:
            return lines
        if results.ranked:
            lines.append(_meaning(data))
        if not data.rows:
            lines.append("Nothing has been scored on the test set.")
        return [*lines, *failure_notes(data.comparison)]

    lines += _of_benchmark(data) if results.is_benchmark else _of_search(data)
    if not data.tests_new_classes:
        lines.append(
            "The new classes have no test images, so they are unmeasured. The estimates are from "
            "validation."
        )
    lines.append(_meaning(data))
    lines += _caveats(data) if results.is_benchmark else lost_runs(results, data.verdict)
    return [*lines, *failure_notes(data.comparison)]


def _of_search(data: ReportData) -> list[str]:
    winner = data.comparison.candidates[0]
    is_renamed = data.label(winner) != data.comparison.label(winner)
    opening = f"The winner is {data.label(winner) if is_renamed else winner.recipe.method}"
    if not winner.outcomes:
        return [f"{opening}, but it failed on every test seed."]
    lines = _of_row(data, f"{opening}: it scores", winner)
    if not data.verdict.differences:
        return lines if winner is data.headline_row else [*lines, *_against_rivals(data, winner)]
    # From the stored verdict, so that `search best` can never say otherwise.
    calls: dict[str, list[str]] = {}
    for rival, gain, *_, call in verdict_tables.differences(data).grid.rows:
        calls.setdefault(call, []).append(f"{rival} ({gain})")
    for call, rivals in calls.items():
        lines.append(f"{CALLS.get(call, f'It is {call} against')} {_listed(rivals)}.")
    return lines


def _of_benchmark(data: ReportData) -> list[str]:
    best, lines = {kind: data.best(kind) for kind in KINDS}, []
    for kind, row in best.items():
        if row is None:
            lines.append(f"{KINDS[kind]}, no method has a result.")
        elif row is data.headline_row:
            lines.append(f"{KINDS[kind]}, the best is {data.label(row)}.")
        else:
            lines += _of_row(data, f"{KINDS[kind]}, the best is {data.label(row)}: it scores", row)
    if not (overall := data.best_of(lambda _: True)):
        return lines
    joint, fscil = best.values()
    if not data.headline_row:
        lines += (
            [difference(data, joint, fscil)] if joint and fscil else _against_rivals(data, overall)
        )
    return [*lines, f"The best of all on validation is {data.label(overall)}."]


def _against_rivals(data: ReportData, row: Candidate) -> list[str]:
    """Test a row against its best rival of its own kind, and then against the other kind's best."""

    def best_rival(kind: bool) -> Candidate | None:
        return data.best_of(
            lambda other: (
                other.uses_old_data == kind
                and not other.recipe.has_full_data
                and other.label != row.label
                and other.recipe != row.recipe
            )
        )

    rivals = {kind: best_rival(kind) for kind in (row.uses_old_data, not row.uses_old_data)}
    return [
        f"{KINDS[kind]}, its best rival is {data.label(rival)}. {difference(data, row, rival)}"
        for kind, rival in rivals.items()
        if rival
    ]


def _of_row(data: ReportData, opening: str, row: Candidate) -> list[str]:
    """Go on from "… scores" with the row's score, its cost, and any warning."""
    objective, metrics = data.study.objective, row.metrics
    if "inc_acc" in metrics:
        score = (
            f"{with_interval(metrics[objective])} on the test set, with "
            f"{percent(metrics['base_acc'].mean)}% on base classes and "
            f"{percent(metrics['inc_acc'].mean)}% on new ones"
        )
    else:
        own, new = (row.validation_metrics.get(name) for name in (objective, "inc_acc"))
        score = (
            f"an estimated {percent(own.mean if own else None)}"
            + (f", with {percent(new.mean)}% on new classes" if new else "")
            + f". It has {percent(metrics['base_acc'].mean)}% on the base classes' test images"
        )
    times = {
        "train all sessions": row.train_seconds,
        "add the last session's classes": row.cost("update_seconds"),
    }
    known = [f"{duration(time)} to {work}" for work, time in times.items() if time]
    cost = f" It takes {_listed(known)}." if known else ""
    return [f"{opening} {score}.{cost}", *base_accuracy.of_row(data.comparison, row)]


def _meaning(data: ReportData) -> str:
    objective = data.study.objective
    text = f"The score is {objective}: {MEANINGS[objective]}."
    if objective == "gacc_last" and data.rows and data.tests_new_classes:
        text += " The column gAcc is its mean over all sessions, and so is another number."
    return (
        f"{text} Every choice was made on validation images ({data.experiment.validation}), "
        "never on the test set."
    )


def _caveats(data: ReportData) -> list[str]:
    """Say what is unequal among a benchmark's rows. A search's rows differ in tuning by design."""
    tuned = {row.trials for row in data.rows.values() if row.validation is not None}
    lines = []
    if len(tuned) > 1:
        lines.append(
            f"Warning: tuning was unequal, from {min(tuned)} to {max(tuned)} trials a method. "
            "That favours the ones with more."
        )
    return [*lines, *solver_notes(data.comparison)]


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def provenance(data: ReportData) -> dict[str, str]:
    experiment, study = data.experiment, data.study
    results = [job.result for job in data.history.jobs if job.result]
    machines = {", ".join(f"{k} {v}" for k, v in r.get("hardware", {}).items()) for r in results}
    tested = {r["scored_on"] for r in results if r.get("split") == "test" and r.get("scored_on")}
    fingerprints = study.fingerprints()
    shots = (
        "Each seed has its own shots."
        if len(fingerprints) > 1
        else "Intervals hold for these shots only."
    )
    base, *new = experiment.task_sizes
    ways = ", ".join(map(str, new if len(set(new)) > 1 else new[:1]))
    plugins = " ".join(f"{name}: code {own.source}." for name, own in study.plugins.items())
    return {
        "Experiment": study.describe(),
        "Sessions": f"{base} base classes, then {counted(len(new), 'session')} of {ways} more.",
        "Protocol": (
            f"Every choice is made on validation images ({experiment.validation}). All methods "
            "have the same preprocessing. Joint training has "
            f"{experiment.joint_data.replace('-', ' ')} of the base images; FSCIL methods have "
            "nine tenths, and in each later session only its shots. " + shots
        ),
        "Training data": f"Fingerprint {', '.join(fingerprints)}.",
        "Test data": f"Fingerprint {', '.join(sorted(tested))}." if tested else "Not opened.",
        **({"Plugins": plugins} if plugins else {}),
        "Trained with": "; ".join(sorted(filter(None, machines))) or "Nothing yet.",
        "Reported with": f"fscil-search {version('fscil-search')}",
    }


def reproduction(data: ReportData) -> str:
    """Return the commands that make the report's studies again, in the order they need."""
    own, *others = data.studies
    searches = {s.history.root.name: commands.as_it_ran(s.history) for s in [*others, own]}
    return "\n".join(commands.reproduction(*search) for search in searches.items())
