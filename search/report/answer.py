"""How a report opens and ends: the answer in a few sentences, and how to get it again."""

import shlex
from importlib.metadata import version

import numpy as np
import tomli_w

from search.comparison import Contestant
from search.formatting import duration, percent, with_interval
from search.intervals import estimate, may_be_zero, paired_bootstrap
from search.report.evidence import Evidence
from search.summary import summarise


def answer(evidence: Evidence) -> list[str]:
    results = evidence.results
    lines = ["This search has not finished, so everything here may change."] * results.is_open
    if not evidence.rows:
        sentences = [block for block in summarise(results) if isinstance(block, str)]
        return [
            *lines,
            *sentences[: 0 if results.comparison else None],
            "Nothing has been scored on the test set.",
        ]

    joint, fscil = evidence.best(with_old_data=True), evidence.best(with_old_data=False)
    for row, kind in ((joint, "With the old images"), (fscil, "Without the old images")):
        lines.append(
            f"{kind}, {_describe(evidence, row) if row else 'no method has a result yet.'}"
        )
    rival = fscil if joint and fscil else evidence.named("joint")
    if joint and rival and rival is not joint:
        lines.append(_difference(evidence, joint, rival))
    tuned = {row.trials for row in evidence.rows.values() if row.validation is not None}
    lines.append(
        f"Each was picked on validation images ({evidence.experiment.validation}), never on the "
        "test set."
    )
    if len(tuned) > 1:
        lines.append(
            f"Warning: tuning was unequal, from {min(tuned)} to {max(tuned)} trials a method. "
            "That favours the ones with more."
        )
    return lines


def _describe(evidence: Evidence, row: Contestant) -> str:
    objective, metrics = evidence.results.definition.objective, row.metrics
    if "inc_acc" in metrics:
        score = (
            f"{objective} {with_interval(metrics[objective])} on the test set, with "
            f"{percent(metrics['base_acc'].mean)}% on base classes and "
            f"{percent(metrics['inc_acc'].mean)}% on new ones"
        )
    else:
        score = (
            f"{percent(metrics['base_acc'].mean)}% on base classes. New classes have no test "
            f"images, so they are unmeasured; the {evidence.experiment.validation} estimate of "
            f"{objective} is {percent(row.validation)}"
        )
    training = f"{duration(row.train_seconds)} to train all sessions, and " * (
        row.train_seconds is not None
    )
    update = duration(row.cost("update_seconds"))
    return (
        f"the best is {evidence.label(row)}: {score}. It takes {training}{update} to add the last "
        "session's classes."
    )


def _difference(evidence: Evidence, ours: Contestant, theirs: Contestant) -> str:
    objective, names = evidence.results.definition.objective, [*map(evidence.label, (ours, theirs))]
    by_seed = {outcome.run.seed: outcome for outcome in theirs.outcomes}
    pairs = [(own, by_seed[own.run.seed]) for own in ours.outcomes if own.run.seed in by_seed]
    if not (is_tested := objective in ours.metrics):
        pairs = [(a, b) for a, b in pairs if None not in (a.validation, b.validation)]
    if not pairs:
        return f"{names[0]} and {names[1]} have no finished seed in common yet."
    gain = estimate(
        [
            ((a.metrics[objective] or 0) - (b.metrics[objective] or 0))
            if is_tested
            else (a.validation or 0) - (b.validation or 0)
            for a, b in pairs
        ]
    )
    intervals = {"seeds": gain.interval}
    if "inc_acc" in ours.metrics:
        guesses = (
            np.array([evidence.predictions(o)[1] for o in side])
            for side in zip(*pairs, strict=True)
        )
        labels, sizes = evidence.predictions(pairs[0][0])[0], evidence.experiment.task_sizes
        intervals["test images"] = paired_bootstrap(
            next(guesses), next(guesses), labels, sizes, objective
        )
    spans = [f"{i[0]:+.1f} to {i[1]:+.1f} over {over}" for over, i in intervals.items() if i]
    text = f"{names[0]} minus {names[1]} is {gain.mean:+.1f} in {objective}" + " on validation" * (
        not is_tested
    )
    text += f" (95%: {'; '.join(spans)})" * bool(spans)
    if gain.interval is None:
        return f"{text}. With one seed, that is too close to call: training noise is unknown."
    if any(map(may_be_zero, intervals.values())):
        return f"{text}: too close to call."
    return f"{text}, so {names[gain.mean < 0]} is better."


def provenance(evidence: Evidence) -> dict[str, str]:
    experiment, study = evidence.experiment, evidence.results.definition
    results = [job.result for job in evidence.history.jobs if job.result]
    machines = {", ".join(f"{k} {v}" for k, v in r.get("hardware", {}).items()) for r in results}
    tested = {r["scored_on"] for r in results if r.get("split") == "test" and r.get("scored_on")}
    runs = study.benchmark.runs if study.benchmark else []
    fingerprints = dict.fromkeys(
        [run.experiment.fingerprint for run in runs] or [experiment.fingerprint]
    )
    shots = (
        "Each seed has its own shots."
        if len(fingerprints) > 1
        else "Intervals hold for these shots only."
    )
    base, *new = experiment.task_sizes
    return {
        "Experiment": experiment.describe(),
        "Sessions": f"{base} base classes, then {', '.join(map(str, new))} new ones.",
        "Protocol": (
            f"Every choice is made on validation images ({experiment.validation}). All methods "
            "have the same preprocessing and epoch budget. Joint training has "
            f"{experiment.joint_data} of the base images; FSCIL methods have nine tenths, and in "
            f"each later session only its shots. {shots}"
        ),
        "Training data": f"Fingerprint {', '.join(fingerprints)}.",
        "Test data": f"Fingerprint {', '.join(sorted(tested))}." if tested else "Not opened.",
        "Trained with": "; ".join(sorted(filter(None, machines))) or "Nothing yet.",
        "Reported with": f"fscil-search {version('fscil-search')}",
    }


def reproduction(evidence: Evidence) -> str:
    study = evidence.results.definition
    if study.benchmark:
        methods = ",".join(entry.label for entry in study.benchmark.entries)
        words = ["benchmark", "--methods", methods, *evidence.benchmark_flags()]
    else:
        options = study.model_dump(
            include={"taxonomy", "method", "trials", "trials_per_method", "seed"}
        )
        words = ["start", "--name", evidence.history.root.name]
        words += [
            f"--{key.replace('_', '-')}={value}"
            for key, value in options.items()
            if value is not None
        ]
        words += ["--no-head"] * (not study.head) + ["--halving"] * study.halving
        words += [*evidence.flags(), *evidence.fixed_flags()]
    if not study.space.changes:
        return shlex.join(["search", *words])
    ranges = {
        key: change.model_dump(exclude_none=True) for key, change in study.space.changes.items()
    }
    file = f"cat > ranges.toml <<'END'\n{tomli_w.dumps({'ranges': ranges})}END\n"
    return file + shlex.join(["search", *words, "--config", "ranges.toml"])
