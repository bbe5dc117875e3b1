"""Draw all the trials of a study in advance, so that they depend on the seed alone."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from spaces.heads import BestHeadSettings, OffsetSettings
from spaces.ranges import Choice
from spaces.recipe import STRONG, Recipe, strong_defaults
from spaces.settings import Technique
from spaces.shared import BEYOND_THE_PAPER, SharedSettings
from spaces.space import Space, Techniques

if TYPE_CHECKING:
    import optuna

# Counting a space is not enough, since settings that are switched off collapse. This many
# repeats in a row overlook the last of 16 settings with a chance of 3 in a million.
REPEATS_UNTIL_USED_UP = 200

Draw = Callable[["optuna.Trial"], Recipe]


def sample_methods(
    space: Space, methods: Sequence[Techniques], count: int, seed: int, each: int | None = None
) -> list[Recipe]:
    """`count` distinct recipes, or up to `each` a method. The methods take turns.

    One whose space is used up (ETF has four settings in all) passes its turn, because training
    the same settings again would give the same result; if all are, there are fewer recipes.
    A method without techniques is standard joint training, which searches the shared settings.
    """
    streams = [islice(_recipes_of(space, method, seed), each) for method in methods]
    trials: list[Recipe] = []
    while (each or len(trials) < count) and (turn := [r for s in streams for r in islice(s, 1)]):
        trials += turn
    return trials if each else trials[:count]


def sample_combinations(
    space: Space, slots: Mapping[str, Techniques], included: Sequence[Recipe], count: int, seed: int
) -> list[Recipe]:
    """`included`, then draws with one or none of each slot's techniques and all settings free."""

    def draw(trial: optuna.Trial) -> Recipe:
        while True:  # no technique at all is the control study's business
            techniques: list[type[Technique]] = []
            for options in slots.values():
                index = int(Choice((*range(len(options) + 1),)).draw(trial.study.ask(), "slot"))
                techniques += options[index : index + 1]
            if techniques:
                return _draw_settings(space, techniques, trial, with_shared=True)

    return list(islice(_distinct(included, draw, f"{seed}/combination"), count))


def sample_extended(
    space: Space, techniques: Techniques, count: int, seed: int, is_pretrained: bool
) -> list[Recipe]:
    """The training of `joint-strong`, then draws of a solver, its rates and a technique or none."""
    shared, finish = space.extended_ranges(is_pretrained), [BestHeadSettings, OffsetSettings]

    def draw(trial: optuna.Trial) -> Recipe:
        index = int(Choice((*range(len(techniques) + 1),)).draw(trial, "technique"))
        own = techniques[index : index + 1]
        ranges = space.searched(own, with_shared=False) | shared
        drawn = {key: span.draw(trial, key) for key, span in ranges.items()}
        idle = SharedSettings.from_params(space.defaults() | drawn).idle_rates()
        return space.recipe([*own, *finish], {k: v for k, v in drawn.items() if k not in idle})

    strong = Recipe.parse(STRONG, strong_defaults(is_pretrained)).without_head()
    start = {k: v for k, v in strong.shared.to_params().items() if k in BEYOND_THE_PAPER}
    if not is_pretrained:
        start["warmup"] = strong.shared.warmup  # and not that of short runs
    first = space.recipe([*map(type, strong.techniques), *finish], start | space.chosen_values())
    return list(islice(_distinct([space.admitted(first)], draw, f"{seed}/extended"), count))


def _recipes_of(space: Space, techniques: Techniques, seed: int) -> Iterator[Recipe]:
    """The defaults, then random draws. Each method has a random stream of its own."""
    first = space.admitted(space.recipe(techniques, {}))
    return _distinct(
        [first],
        lambda trial: _draw_settings(space, techniques, trial, with_shared=not techniques),
        f"{seed}/{first.method}",
    )


def _draw_settings(
    space: Space, techniques: Techniques, trial: optuna.Trial, with_shared: bool
) -> Recipe:
    ranges = space.searched(techniques, with_shared)
    return space.recipe(techniques, {key: span.draw(trial, key) for key, span in ranges.items()})


def _distinct(first: Sequence[Recipe], draw: Draw, stream: str) -> Iterator[Recipe]:
    yield from dict.fromkeys(first)
    study = _random_study(zlib.crc32(stream.encode()))
    seen, repeats = set(first), 0
    while repeats < REPEATS_UNTIL_USED_UP:
        recipe = draw(study.ask())
        if recipe in seen:
            repeats += 1
        else:
            repeats = 0
            seen.add(recipe)
            yield recipe


def _random_study(seed: int) -> optuna.Study:
    import optuna  # here, so that reading results does not import it

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce a "no-name" study
    try:
        return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    finally:
        optuna.logging.set_verbosity(verbosity)
