"""Whether one row is better than another, or it is too close to call."""

import numpy as np

from search.comparison import Contestant
from search.intervals import estimate, may_be_zero, metric_on, paired_bootstrap
from search.report.evidence import Evidence
from spaces.experiment import Split
from storage.studies import JobRow, read_predictions


def difference(evidence: Evidence, ours: Contestant, theirs: Contestant) -> str:
    """On the test set. If that has no new classes, on the validation images."""
    objective, names = evidence.study.objective, [*map(evidence.label, (ours, theirs))]
    split: Split = "test" if objective in ours.metrics else "validation"
    own, other = (_last_sessions(row, split) for row in (ours, theirs))
    pairs = [(own[seed], other[seed]) for seed in own if seed in other]
    where = " on the validation images that picked them" * (split == "validation")
    if not pairs:
        return f"{names[0]} and {names[1]} have no paired runs{where}: too close to call."

    gain = estimate([(a.value or 0) - (b.value or 0) for a, b in pairs])
    intervals = {"seeds": gain.interval}
    if (pairs[0][0].result or {})["metrics"]["inc_acc"] is not None:
        intervals["images"] = _over_images(evidence, pairs, split)
    spans = [f"{i[0]:+.1f} to {i[1]:+.1f} over {over}" for over, i in intervals.items() if i]
    text = f'"{names[0]}" minus "{names[1]}" is {gain.mean:+.1f} in {objective}{where}'
    text += f" (95%: {'; '.join(spans)})" * bool(spans)
    if gain.interval is None:
        return f"{text}. With one seed, that is too close to call: training noise is unknown."
    if any(map(may_be_zero, intervals.values())):
        return f"{text}: too close to call."
    return f'{text}, so "{names[gain.mean < 0]}" is better.'


def _last_sessions(row: Contestant, split: Split) -> dict[int, JobRow]:
    tested = {outcome.run.seed: outcome.last_job for outcome in row.outcomes}
    return tested if split == "test" else row.validation_jobs


def _over_images(
    evidence: Evidence, pairs: list[tuple[JobRow, JobRow]], split: Split
) -> tuple[float, float]:
    # With shots of its own, each seed also has validation images of its own.
    if split == "validation" and len({a.spec["experiment"]["split_seed"] for a, _ in pairs}) > 1:
        pairs = pairs[:1]
    stored = [[read_predictions(evidence.db, job) for job in pair] for pair in pairs]
    ours, theirs = np.array([[job["predictions"] for job in pair] for pair in stored]).swapaxes(
        0, 1
    )
    metric = metric_on(split, evidence.study.objective, evidence.experiment)
    return paired_bootstrap(ours, theirs, np.array(stored[0][0]["labels"]), metric)
