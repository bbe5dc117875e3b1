"""What two rows differ in, beside their methods. Any of it could account for a lead."""

from search.results.candidate import Candidate
from spaces.registry import BUILT_IN
from spaces.shared import RATES

HEADS = [name for name, part in BUILT_IN.items() if part.settings.taxonomy == "head"]
TUNED_SETTINGS = ("batch_size", *(rate for rates in RATES.values() for rate in rates))


def mismatches(ours: Candidate, theirs: Candidate) -> list[str]:
    """Name what one row has and the other lacks, though any method could have it."""
    our_conditions, their_conditions = _conditions(ours), _conditions(theirs)
    found = [name for name, value in our_conditions.items() if their_conditions[name] != value]
    implied = set()
    if "solver" in found:
        implied.add("rates")
    if "head" in found:
        implied.add("head settings")
    if ours.trials and theirs.trials:  # each was free to choose these
        implied |= {"rates", "head settings"} | (set() if "head" in found else {"test views"})
    if ours.row.role:  # a search's rows differ in their tuning by design
        implied.add("tuning")
    return [name for name in found if name not in implied]


def _conditions(row: Candidate) -> dict[str, object]:
    params, names = row.recipe.params, row.recipe.techniques
    part = next((name for name in names if name.removeprefix("incremental-") in HEADS), "")
    head, flips = part.removeprefix("incremental-"), row.history.definition.experiment.flip
    of_head = {k.partition(".")[2]: v for k, v in params.items() if k.startswith(f"{part}.")}
    mirrors = of_head.pop("mirror", head == "best-head")
    return {
        "epochs": row.epochs,
        "solver": params["solver"],
        "rates": [params.get(name) for name in TUNED_SETTINGS],
        "warm-up": params["warmup"],
        "choice of epoch": params["best_epoch"],
        "label smoothing": params["label_smoothing"],
        "head": head,
        "head settings": of_head,
        "test views": flips and mirrors,
        "offset": "offset" in names,
        "labels": row.recipe.has_full_data,
        "tuning": row.trials,
    }
