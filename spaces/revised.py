"""Where the defaults depart from the published code. `--as-published` leaves these out."""

from spaces.experiment import PUBLISHED_EPOCHS, Experiment
from spaces.recipe import STRONG
from spaces.settings import Params

# The best epoch would be chosen on the images that then rank the method against joint training.
ALWAYS: Params = {"best_epoch": False}
# The first steps at the full rate wreck a cosine classifier, and a short run never recovers.
WARM_UP: Params = {"warmup": 0.15}
IN_SHORT_RUNS: dict[str, Params] = {
    # After little training, learned rows lose every image to the new rows, which are class means.
    "s3c": {"s3c.base_rows": "means"},
    # Otherwise only the middle blocks' guesses, which are still poor, hold the base classes.
    "yourself": {"yourself.base_weight": 0.5},
}
LARGEST_SMALL_SIDE = 128  # of the images that a built-in backbone takes 256 of in 2 GB


def revised_batch_sizes(experiment: Experiment, side: int, default: int) -> tuple[int, ...]:
    """Where memory is short, a search draws no batch that is larger than the default."""
    is_own = experiment.standard_split is None  # the paper's best on CUB has 256
    is_short = experiment.finetune or (is_own and side > LARGEST_SMALL_SIDE)
    return (default // 4, default // 2, default) if is_short and not experiment.is_frozen else ()


def revised_defaults(method: str, experiment: Experiment) -> Params:
    if experiment.epochs >= PUBLISHED_EPOCHS:
        return ALWAYS
    has_own_pace = experiment.finetune or not experiment.epochs or STRONG in method
    own = next((IN_SHORT_RUNS[name] for name in method.split("+") if name in IN_SHORT_RUNS), {})
    return ALWAYS | ({} if has_own_pace else WARM_UP) | own


def has_every_default(method: str, params: Params, experiment: Experiment, is_fscil: bool) -> bool:
    """Return whether the revised defaults would add nothing to a stored recipe."""
    missing = revised_defaults(method, experiment).keys() - params.keys()
    return not (missing if is_fscil else missing - ALWAYS.keys())
