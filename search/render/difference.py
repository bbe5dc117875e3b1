"""Say whether one row is better than another, or that it is too close to call."""

from search.render.formatting import span
from search.render.report_data import ReportData
from search.results.candidate import Candidate
from search.results.comparison import Gain

OVER_SESSIONS = {"aacc": "aAcc", "gacc": "gAcc"}


def difference(data: ReportData, ours: Candidate, theirs: Candidate) -> str:
    """Compare by the objective, and by aAcc and gAcc where both rows have every session."""
    names = [f'"{data.label(row)}"' for row in (ours, theirs)]
    if not (gain := data.comparison.gain(data.db, ours, theirs)):
        return f"{names[0]} and {names[1]} have no run of the same seed to compare."

    text = f"{names[0]} minus {names[1]} is {gain.over_seeds.mean:+.1f} in {data.study.objective}"
    if gain.split == "validation":
        text += " on the validation images that picked them"
    sentences = [text + _conclusion(gain, names)]
    for metric, name in OVER_SESSIONS.items() if gain.split == "test" else ():
        if own := data.comparison.gain(data.db, ours, theirs, metric):
            sentences.append(f"In {name} it is {own.over_seeds.mean:+.1f}{_conclusion(own, names)}")
    if gain.over_seeds.seeds == 1:
        sentences.append("Seeds were not varied, so the noise of training is unknown.")
    return " ".join(sentences)


def _conclusion(gain: Gain, names: list[str]) -> str:
    if gain.interval is None:
        return ", with no interval."
    leader = names[gain.over_seeds.mean < 0]
    if gain.over_both is None:
        over, call = "seeds", f"{leader} leads on these images. Others may differ"
    elif gain.over_seeds.seeds == 1:
        over, call = "images", f"the images show {leader} ahead with this seed"
    else:
        over, call = "seeds and images", f"{leader} is better"
    low, high = gain.interval
    # Identical runs with no answers by image have no interval to show.
    text = f" (95% over {over}: {span(gain.interval)})" if high > low else " with every seed"
    return f"{text}: too close to call." if gain.is_too_close else f"{text}, so {call}."
