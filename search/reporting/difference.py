"""Whether one row is better than another, or it is too close to call."""

from search.analysis.comparison import Contestant
from search.analysis.intervals import estimate, may_be_zero, over_images
from search.reporting.report_data import ReportData
from spaces.experiment import Split
from storage.studies import JobRow, Json


def difference(data: ReportData, ours: Contestant, theirs: Contestant) -> str:
    """On the test set. If that has no new classes, on the validation images."""
    objective, names = data.study.objective, [f'"{data.label(r)}"' for r in (ours, theirs)]
    split: Split = "test" if objective in ours.metrics else "validation"
    own, other = _metrics(ours, split), _metrics(theirs, split)
    if not (seeds := own.keys() & other.keys()):
        return f"{names[0]} and {names[1]} have no {split} run of the same seed to compare."

    gain = estimate([own[seed][objective] - other[seed][objective] for seed in seeds])
    intervals = {"seeds": gain.interval, "images": _over_images(data, ours, theirs, split)}
    spans = [f"{i[0]:+.1f} to {i[1]:+.1f} over {over}" for over, i in intervals.items() if i]
    text = f"{names[0]} minus {names[1]} is {gain.mean:+.1f} in {objective}"
    text += " on the validation images that picked them" * (split == "validation")
    text += f" (95%: {'; '.join(spans)})" * bool(spans)
    if gain.interval is None:
        return f"{text}. With one seed, that is too close to call: training noise is unknown."
    if any(may_be_zero(interval) for interval in intervals.values() if interval):
        return f"{text}: too close to call."
    if intervals["images"] is None:
        return f"{text}, so {names[gain.mean < 0]} leads on these images. Others may differ."
    return f"{text}, so {names[gain.mean < 0]} is better."


def _metrics(row: Contestant, split: Split) -> dict[int, Json]:
    tested = {outcome.run.seed: outcome.metrics for outcome in row.outcomes}
    return tested if split == "test" else row.validation_by_seed


def _jobs(row: Contestant, split: Split) -> dict[int, JobRow]:
    tested = {outcome.run.seed: outcome.last_job for outcome in row.outcomes}
    return tested if split == "test" else row.validation_jobs


def _over_images(
    data: ReportData, ours: Contestant, theirs: Contestant, split: Split
) -> tuple[float, float] | None:
    """None unless jobs have stored their predictions for images of every class."""
    own, other = _jobs(ours, split), _jobs(theirs, split)
    seeds = [seed for seed in own if seed in other]
    if not seeds or (split == "test" and not data.tests_new_classes):
        return None
    benchmark = data.study.benchmark
    if split == "validation" and benchmark and benchmark.vary_shots:
        seeds = seeds[:1]  # each has validation images of its own
    return over_images(data.db, data.study, [(own[s], other[s]) for s in seeds])
