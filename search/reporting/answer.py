"""How a report opens and ends: the answer in a few sentences, and how to get it again."""

from importlib.metadata import version

from search.analysis import base_accuracy
from search.analysis.candidate import Candidate
from search.reporting import commands
from search.reporting.comparison_tables import failure_notes, solver_notes
from search.reporting.difference import difference
from search.reporting.formatting import duration, percent, with_interval
from search.reporting.report_data import ReportData
from search.reporting.summary import summarise


def answer(data: ReportData) -> list[str]:
    results = data.results
    lines = []
    if results.is_open:
        lines.append("This search has not finished, so everything here may change.")
    if not data.rows:
        if not results.is_benchmark:
            lines += [block for block in summarise(results) if isinstance(block, str)]
        if results.is_fit:
            return lines
        return [
            *lines,
            "Nothing has been scored on the test set.",
            *failure_notes(data.comparison),
        ]

    joint, fscil = data.best(with_old_data=True), data.best(with_old_data=False)
    absent = "no method has a result yet."
    if not data.is_benchmark:
        absent = "this search has no result. `search benchmark` compares both kinds."
    for row, kind in ((joint, "With the old images"), (fscil, "Without the old images")):
        lines.append(f"{kind}, {_describe(data, row) if row else absent}")
        lines += base_accuracy.of_row(data.comparison, row) if row else []
    rival = fscil if joint and fscil else data.named("joint", joint)
    if joint and rival and rival is not joint:
        lines.append(difference(data, joint, rival))
    if not data.tests_new_classes:
        lines.append(
            "The new classes have no test images, so they are unmeasured. The estimates are from "
            "validation."
        )
    tuned = {row.trials for row in data.rows.values() if row.validation is not None}
    lines.append(
        f"Each was picked on validation images ({data.experiment.validation}), never on the "
        "test set."
    )
    if len(tuned) > 1:
        lines.append(
            f"Warning: tuning was unequal, from {min(tuned)} to {max(tuned)} trials a method. "
            "That favours the ones with more."
        )
    return [*lines, *solver_notes(data.comparison), *failure_notes(data.comparison)]


def _describe(data: ReportData, row: Candidate) -> str:
    objective, metrics = data.study.objective, row.metrics
    if "inc_acc" in metrics:
        score = (
            f"{objective} {with_interval(metrics[objective])} on the test set, with "
            f"{percent(metrics['base_acc'].mean)}% on base classes and "
            f"{percent(metrics['inc_acc'].mean)}% on new ones"
        )
    else:
        new = row.validation_metrics.get("inc_acc")
        score = (
            f"{percent(metrics['base_acc'].mean)}% on the base classes' test images, and an "
            f"estimated {objective} of {percent(row.validation)}"
        ) + (f", with {percent(new.mean)}% on new classes" if new else "")
    training = ""
    if row.train_seconds is not None:
        training = f"{duration(row.train_seconds)} to train all sessions, and "
    update = duration(row.cost("update_seconds"))
    return (
        f"the best is {data.label(row)}: {score}. It takes {training}{update} to add the last "
        "session's classes."
    )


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
    plugins = " ".join(f"{name}: code {own.source}." for name, own in study.plugins.items())
    return {
        "Experiment": study.describe(),
        "Sessions": f"{base} base classes, then {', '.join(map(str, new))} new ones.",
        "Protocol": (
            f"Every choice is made on validation images ({experiment.validation}). All methods "
            "have the same preprocessing, and the same budgets to choose from. Joint training has "
            f"{experiment.joint_data.replace('-', ' ')} of the base images; FSCIL methods have "
            "nine tenths, and in each later session only its shots. They also choose their epoch "
            "on the other tenth, which flatters their validation scores, though not their test "
            f"scores. {shots}"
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
