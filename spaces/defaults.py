"""Defaults that depend on the method and the experiment."""

from spaces.experiment import PUBLISHED_EPOCHS, Experiment
from spaces.recipe import NAMED_RECIPES, STRONG
from spaces.settings import Params

# The best epoch would be chosen on the images that then rank the rows.
LAST_EPOCH: Params = {"best_epoch": False}
# Otherwise smoothing gives the base classes away, unless a head replaces the classifier.
SMOOTH_TO_PRIOR: Params = {"balanced-softmax.smooth_to": "prior"}
# The first steps at the full rate wreck a cosine classifier, and a short run never recovers.
WARM_UP: Params = {"warmup": 0.15}
USUAL_SHORTCUTS: Params = {"resizing": 0.7, "freezing": 0.2}
IN_SHORT_RUNS: dict[str, Params] = {
    # At the published rate, so few steps leave the attention as random as it began.
    "cec": {"cec.attention_lr": 5e-3},
    # After little training, learned rows lose every image to the new rows, which are class means.
    "s3c": {"s3c.base_rows": "means"},
    # Otherwise only the middle blocks' guesses, which are still poor, hold the base classes.
    "yourself": {"yourself.base_weight": 0.5},
}
FEW_STEPS, SMALL_BATCH = 1000, 64
LARGEST_SMALL_SIDE = 128  # of the images that a built-in backbone takes 256 of in 2 GB


def named_defaults(method: str, experiment: Experiment) -> Params:
    """Return the settings that the named recipes in a method bring with them."""
    recipes = (NAMED_RECIPES[name] for name in method.split("+") if name in NAMED_RECIPES)
    params = {key: value for recipe in recipes for key, value in recipe.params.items()}
    if not _is_from_scratch(experiment):  # Muon needs a random start and BatchNorm
        params.pop("solver", None)
        params.pop("decay", None)
    return params


def fair_defaults(method: str, experiment: Experiment) -> Params:
    """Return where the defaults depart from the authors' settings, unless `--as-published`.

    Every method trains as `joint-strong` does, so that none leads by its solver or its schedule.
    """
    params = named_defaults(STRONG, experiment) | LAST_EPOCH | SMOOTH_TO_PRIOR
    params |= named_defaults(method, experiment)
    if experiment.epochs < PUBLISHED_EPOCHS:
        if experiment.epochs and not experiment.finetune:
            params |= WARM_UP
        if _is_from_scratch(experiment):
            params |= USUAL_SHORTCUTS
        for name in method.split("+"):
            params |= IN_SHORT_RUNS.get(name, {})
    return params


def fair_batch_size(experiment: Experiment, base_images: int, usual: int) -> int:
    """Take smaller batches where a training from scratch would have too few steps."""
    has_few_steps = experiment.epochs * base_images < FEW_STEPS * usual
    return min(usual, SMALL_BATCH) if has_few_steps and _is_from_scratch(experiment) else usual


def _is_from_scratch(experiment: Experiment) -> bool:
    return not (experiment.weights or experiment.architecture or experiment.finetune)


def small_batch_sizes(experiment: Experiment, side: int, default: int) -> tuple[int, ...]:
    """Return the batch sizes that a search draws where memory is short, and else none."""
    is_users = experiment.standard_split is None  # the paper's best on CUB has 256
    is_short = experiment.finetune or (is_users and side > LARGEST_SMALL_SIDE)
    return (default // 4, default // 2, default) if is_short and not experiment.is_frozen else ()
