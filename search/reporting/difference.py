"""Say whether one row is better than another, or that it is too close to call."""

from search.analysis.candidate import Candidate
from search.reporting.report_data import ReportData


def difference(data: ReportData, ours: Candidate, theirs: Candidate) -> str:
    names = [f'"{data.label(row)}"' for row in (ours, theirs)]
    if not (gain := data.comparison.gain(data.db, ours, theirs)):
        return f"{names[0]} and {names[1]} have no run of the same seed to compare."

    mean = gain.over_seeds.mean
    intervals = {"seeds": gain.over_seeds.interval, "images": gain.over_images}
    text = f"{names[0]} minus {names[1]} is {mean:+.1f} in {data.study.objective}"
    if gain.split == "validation":
        text += " on the validation images that picked them"
    if spans := [f"{i[0]:+.1f} to {i[1]:+.1f} over {over}" for over, i in intervals.items() if i]:
        text += f" (95%: {'; '.join(spans)})"
    if gain.over_seeds.interval is None:
        return f"{text}. With one seed, that is too close to call: training noise is unknown."
    if gain.is_too_close:
        return f"{text}: too close to call."
    if gain.over_images is None:
        return f"{text}, so {names[mean < 0]} leads on these images. Others may differ."
    return f"{text}, so {names[mean < 0]} is better."
