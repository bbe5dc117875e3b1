"""The parameters that vary within a study, in the form that Optuna stores for its dashboard."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from spaces.experiment import Experiment
from spaces.heads import BestHeadSettings
from spaces.ranges import Choice, Integer, LogUniform, Range, Value
from spaces.recipe import TAXONOMIES, Recipe
from spaces.settings import Params
from spaces.shared import SharedSettings
from spaces.space import Space
from storage.studies import Json


def describe_trials(
    recipes: Sequence[Recipe], space: Space, with_shared: bool, experiment: Experiment
) -> list[Json]:
    is_extended = any(isinstance(recipe.part("head"), BestHeadSettings) for recipe in recipes)
    # Every extended trial has that head and an offset, and at most one technique.
    named = [recipe.without_head() if is_extended else recipe for recipe in recipes]
    taxonomies = [t for t in TAXONOMIES if not is_extended and any(r.part(t) for r in recipes)]
    methods = {tuple(map(type, recipe.techniques)) for recipe in named}
    ranges = {
        key: span for method in methods for key, span in space.searched(method, with_shared).items()
    }
    ranges |= space.extended_ranges(experiment) if is_extended else {}

    trials = []
    for recipe, parts in zip(recipes, named, strict=True):
        active = ranges.keys() - recipe.shared.idle_rates()
        params = space.unvaried() | recipe.all_params()
        searched = {key: value for key, value in params.items() if key in active}
        trials.append(_slots(parts, taxonomies) | searched)
    return with_distributions(trials, ranges)


def with_distributions(trials: Sequence[Params], ranges: Mapping[str, Range]) -> list[Json]:
    """Describe each trial's values. One without a range is a choice among those that are taken."""
    values: dict[str, list[Value]] = defaultdict(list)
    for trial in trials:
        for key, value in trial.items():
            values[key].append(value)
    # Optuna wants one distribution a name throughout a study.
    distributions = {
        key: _distribution(ranges.get(key, Choice(())), taken)
        for key, taken in values.items()
        if key not in SharedSettings.model_fields or len(set(taken)) > 1
    }
    return [
        {
            k: {"value": v, "distribution": distributions[k]}
            for k, v in trial.items()
            if k in distributions
        }
        for trial in trials
    ]


def _slots(recipe: Recipe, taxonomies: Sequence[str]) -> Params:
    if len(taxonomies) <= 1:
        return {"method": recipe.method}
    return {t: part.name if (part := recipe.part(t)) else "none" for t in taxonomies}


def _distribution(span: Range, taken: Sequence[Value]) -> str:
    """Widen a range to the values taken, as Optuna refuses a default outside it (β = 1)."""
    from optuna import distributions  # here, so that reading results does not import it

    widened: distributions.BaseDistribution
    if isinstance(span, Choice):
        widened = distributions.CategoricalDistribution(
            list(dict.fromkeys([*span.options, *taken]))
        )
    else:
        low, high = min(span.low, *map(float, taken)), max(span.high, *map(float, taken))
        widened = (
            distributions.IntDistribution(int(low), int(high))
            if isinstance(span, Integer)
            else distributions.FloatDistribution(
                low, high, isinstance(span, LogUniform) and low > 0
            )
        )
    return distributions.distribution_to_json(widened)
