"""What two rows differ in, beside their methods. Any of it could account for a lead."""

from search.results.candidate import Candidate
from spaces.benchmark import BenchmarkDefinition
from spaces.heads import TURNED_VIEWS
from spaces.registry import BUILT_IN
from spaces.shared import ADDITIONS, RATES, SHORTCUTS

HEADS = [name for name, part in BUILT_IN.items() if part.settings.taxonomy == "head"]
TUNED_SETTINGS = ("batch_size", *(rate for rates in RATES.values() for rate in rates))


def mismatches(ours: Candidate, theirs: Candidate) -> list[str]:
    """Name what one row has and the other lacks, though any method could have it."""
    our_conditions, their_conditions = _conditions(ours), _conditions(theirs)
    found = [name for name, value in our_conditions.items() if their_conditions[name] != value]
    implied = set()
    if "solver" in found:
        implied.add("rates")
    if "offset" in found:
        implied.add("limit on the offset")
    if "head" in found:
        implied.add("head settings")
    # In a benchmark each was free to choose these, unless its label fixes them.
    if ours.trials and theirs.trials and not ours.row.role:
        fixed = _fixed_in_label(ours) | _fixed_in_label(theirs)
        if fixed.isdisjoint(TUNED_SETTINGS):
            implied.add("rates")
        if "head" not in found and fixed.isdisjoint(HEADS):
            implied |= {"head settings", "test views"}
    if ours.uses_old_data or theirs.uses_old_data:  # its later sessions have no epoch to choose
        implied.add("choice of epoch")
    if not (ours.uses_old_data and theirs.uses_old_data):  # only joint training has the choice
        implied.add("base_only")
    if ours.row.role:  # a search's rows differ in their tuning by design
        implied.add("tuning")
    return [name for name in found if name not in implied]


def _fixed_in_label(row: Candidate) -> set[str]:
    """Name the shared settings that a row's label fixes, and the parts of which it fixes one."""
    study = row.history.definition
    methods = study.methods if isinstance(study, BenchmarkDefinition) else []
    keys = (key for method in methods if method.label == row.label for key in method.fixed)
    return {key.partition(".")[0].removeprefix("incremental-") for key in keys}


def _conditions(row: Candidate) -> dict[str, object]:
    params, names = row.recipe.params, row.recipe.techniques
    part = next((name for name in names if name.removeprefix("incremental-") in HEADS), "")
    head, experiment = part.removeprefix("incremental-"), row.experiment
    of_head = {k.partition(".")[2]: v for k, v in params.items() if k.startswith(f"{part}.")}
    mirrors = of_head.pop("mirror", head == "best-head")
    turns = [of_head.pop(name, False) for name in TURNED_VIEWS]
    is_limited = "offset" in names and row.history.definition.max_base_drop is not None
    protocol = row.outcomes[0].last.get("protocol", {}) if row.outcomes else {}
    trains_jointly = row.uses_old_data and not params["base_only"]
    return {
        "epochs": row.epochs,
        "backbone": experiment.backbone,
        "pretraining": bool(protocol.get("pretraining", experiment.weights)),
        "base images": experiment.joint_data == "all" and trains_jointly,
        "image size": experiment.crop_side,
        "crop": (experiment.pad, experiment.centre_crop),
        "flips": experiment.flip,
        "solver": params["solver"],
        "rates": [params.get(name) for name in TUNED_SETTINGS],
        "warm-up": params["warmup"],
        "choice of epoch": params["best_epoch"],
        "label smoothing": params["label_smoothing"],
        "decay": params["decay"],
        "shortcuts": [params[name] for name in SHORTCUTS],
        **{name: params[name] for name in (*ADDITIONS, "averaging", "base_only")},
        "head": head,
        "head settings": of_head,
        "test views": (experiment.flip and mirrors, *turns),
        "offset": "offset" in names,
        # --max-base-drop counts from standard training, or from an FSCIL method's base session.
        "limit on the offset": row.uses_old_data if is_limited else None,
        "labels": row.recipe.has_full_data,
        "tuning": row.trials,
    }
