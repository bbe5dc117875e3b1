"""The steps from the plain baseline to a joint recipe. Each makes one change."""

from spaces.experiment import Experiment
from spaces.fscil import LINEAR
from spaces.heads import INCREMENTAL_HEADS, TURNED_VIEWS, BestHeadSettings, WhitenedSettings
from spaces.recipe import Recipe
from spaces.shared import ADDITIONS, SharedSettings


def ladder(bound: Recipe, defaults: SharedSettings, experiment: Experiment) -> dict[str, Recipe]:
    """Return the steps by what they add, without those that would change nothing.

    The plain baseline trains on the base classes alone, and scores by class means. `defaults` are
    the study's shared settings.
    """
    solver = "sgd" if defaults.solver == "muon" else defaults.solver
    switched_off = {name: SharedSettings.model_fields[name].default for name in ADDITIONS}
    plain = defaults.model_copy(update={"solver": solver, "label_smoothing": 0.0} | switched_off)
    solved = plain.model_copy(update={"solver": bound.shared.solver})
    smoothed = solved.model_copy(update={"label_smoothing": bound.shared.label_smoothing})
    head, offset = bound.part("head"), bound.part("balance")
    is_chosen = isinstance(head, BestHeadSettings)
    if head and not isinstance(head, INCREMENTAL_HEADS):  # it may need the old images, so is last
        head = WhitenedSettings(**head.model_dump(include=set(TURNED_VIEWS)))
    upright = head and head.model_copy(update=dict.fromkeys(TURNED_VIEWS, False))
    one_view = upright and upright.model_copy(update={"mirror": False})
    trained = bound.without_head()
    joint = bound.keeping([*trained.techniques, head, offset])
    additions = " and ".join(bound.shared.in_use(ADDITIONS))
    old_images = f"old images and {trained.method}" if trained.techniques else "old images"
    steps = {
        "plain baseline": Recipe.of(plain, [LINEAR]),
        "solver": Recipe.of(solved, [LINEAR]),
        "label smoothing": Recipe.of(smoothed, [LINEAR]),
        "other rates": bound.with_settings(**switched_off).keeping([LINEAR]),
        **({additions: bound.keeping([LINEAR])} if additions else {}),
        "head": bound.keeping([LINEAR, one_view if experiment.flip else upright]),
        "mirrored view": bound.keeping([LINEAR, upright]),
        "turned views": bound.keeping([LINEAR, head]),
        "offset": bound.keeping([LINEAR, head, offset]),
        "head fitted anew each session" if bound.shared.base_only else old_images: joint,
        "choice among heads" if is_chosen else "head that needs old images": bound,
    }
    if experiment.is_frozen:  # without the old images, nothing is trained
        steps |= dict.fromkeys(
            ["plain baseline", "solver", "label smoothing"], steps["other rates"]
        )
    first_names = {recipe: name for name, recipe in reversed(steps.items())}
    return {name: recipe for name, recipe in steps.items() if first_names[recipe] == name}
