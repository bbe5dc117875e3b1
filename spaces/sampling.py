"""What a study draws its trials from, and its random draws, which depend on the seed alone."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from spaces import portfolio
from spaces.experiment import Experiment
from spaces.heads import BestHeadSettings, OffsetSettings
from spaces.ranges import Choice, Range, Value
from spaces.recipe import PAPER_TAXONOMIES, Recipe
from spaces.settings import Params
from spaces.shared import SharedSettings
from spaces.space import Space, Techniques

if TYPE_CHECKING:
    import optuna

# Counting a space is not enough, since settings that are switched off collapse. This many
# repeats in a row overlook the last of 16 settings with a chance of 3 in a million.
REPEATS_UNTIL_USED_UP = 200

ENDLESS = 200  # a stream that gives this many recipes is taken to have a continuous range
NO_TECHNIQUE = "none"

Pick = Callable[[str, Range], Value]  # chooses the value of a name from its range


@dataclass(frozen=True, eq=False)
class RecipeStream:
    """The recipes of one method, or of a study that draws its techniques too."""

    name: str  # seeds its draws
    first: Sequence[Recipe]
    draw: Callable[[Pick], Recipe | None]  # None asks for another draw
    stays_near_best: bool = False  # once its first recipes have their results
    unvaried: Params = field(default_factory=dict)  # what a recipe has, unless it varies that

    def values_of(self, recipe: Recipe) -> Params:
        """Return what it picks to draw this recipe, without the rates that have no effect."""
        parts = {slot: part.name for slot in PAPER_TAXONOMIES if (part := recipe.part(slot))}
        slots = dict.fromkeys(PAPER_TAXONOMIES, NO_TECHNIQUE) | parts
        slots["technique"] = next(iter(parts.values()), NO_TECHNIQUE)
        idle = recipe.shared.idle_rates()
        params = {key: value for key, value in recipe.all_params().items() if key not in idle}
        return self.unvaried | params | slots

    def at_random(self) -> Iterator[Recipe]:
        """Yield its first recipes, and then distinct draws until it is used up."""
        import optuna  # here, so that reading results does not import it

        yield from dict.fromkeys(self.first)
        study = quiet_study(optuna.samplers.RandomSampler(zlib.crc32(self.name.encode())))
        seen, repeats = set(self.first), 0
        while repeats < REPEATS_UNTIL_USED_UP:
            recipe = self.draw(partial(pick_at_random, study.ask()))
            if recipe in seen:
                repeats += 1
            elif recipe:
                repeats = 0
                seen.add(recipe)
                yield recipe


@dataclass(frozen=True)
class Sample:
    """`count` distinct recipes, or up to `each` a stream. Iterating it draws them at random.

    The streams take turns. One that is used up (ETF has four settings in all) passes its turn,
    because training the same settings again would give the same result; if all are, there are
    fewer recipes.
    """

    streams: Sequence[RecipeStream]
    count: int
    each: int | None = None

    def __iter__(self) -> Iterator[Recipe]:
        return (recipe for _, recipe in self.turns())

    def turns(self) -> Iterator[tuple[RecipeStream, Recipe]]:
        return islice(self._all_turns(), None if self.each else self.count)

    def size(self) -> int:
        """Count its recipes without drawing thousands of them."""
        most = self.each or self.count
        found = (
            len(list(islice(stream.at_random(), min(most, ENDLESS)))) for stream in self.streams
        )
        total = sum(most if count == ENDLESS else count for count in found)
        return total if self.each else min(total, self.count)

    def _all_turns(self) -> Iterator[tuple[RecipeStream, Recipe]]:
        draws = {stream: islice(stream.at_random(), self.each) for stream in self.streams}
        while turn := [
            (s, recipe) for s, recipes in draws.items() for recipe in islice(recipes, 1)
        ]:
            yield from turn


def sample_in_turns(
    space: Space, methods: Sequence[Techniques], count: int, seed: int, each: int | None = None
) -> Sample:
    """Each method's defaults, then draws from a stream of its own.

    A method without techniques is standard joint training, which searches the shared settings.
    """

    def stream(techniques: Techniques) -> RecipeStream:
        first = space.admitted(space.recipe(techniques, {}))
        draw = partial(_draw_settings, space, techniques, with_shared=not techniques)
        return RecipeStream(f"{seed}/{first.method}", [first], draw)

    return Sample(list(map(stream, methods)), count, each)


def sample_combinations(
    space: Space, slots: Mapping[str, Techniques], included: Sequence[Recipe], count: int, seed: int
) -> Sample:
    """`included`, then draws with one or none of each slot's techniques and all settings free."""

    def draw(pick: Pick) -> Recipe | None:
        chosen = [t for slot, options in slots.items() for t in _one_or_none(pick, slot, options)]
        # No technique at all is the control study's business.
        return _draw_settings(space, chosen, pick, with_shared=True) if chosen else None

    return Sample([RecipeStream(f"{seed}/combination", included, draw)], count)


def sample_extended(
    space: Space,
    techniques: Techniques,
    count: int,
    seed: int,
    experiment: Experiment,
    no_search: Recipe,
) -> Sample:
    """The training of `no_search`, what depends on the data, the portfolio, and then draws."""
    shared, start = space.extended_ranges(experiment), no_search.without_head()

    def finished(parts: Techniques, params: Params) -> Recipe:
        """Most of what `turns` gains is in the turned view."""
        view: Params = {"best-head.turned": bool(params["turns"])}
        return space.recipe([*parts, BestHeadSettings, OffsetSettings], params | view | space.fixed)

    def draw(pick: Pick) -> Recipe:
        chosen = _one_or_none(pick, "technique", techniques)
        ranges = space.searched(chosen, with_shared=False) | shared
        drawn = start.all_params() | {key: pick(key, span) for key, span in ranges.items()}
        idle = SharedSettings.from_params(drawn).idle_rates()
        return finished(chosen, {k: v for k, v in drawn.items() if k not in idle})

    def changed(changes: Params) -> Recipe:
        """Make those of the changes that the study may draw."""
        allowed = {k: v for k, v in changes.items() if k in shared and _offers(shared[k], v)}
        parts = [type(technique) for technique in start.techniques]
        return space.admitted(finished(parts, start.all_params() | allowed))

    entries = (
        entry.changes | {"batch_size": int(entry.batch_share * start.shared.batch_size)}
        for entry in portfolio.PORTFOLIO
    )
    by_data = ({key: options[1]} for key, options in space.data_choices(experiment).items())
    first = list(dict.fromkeys(map(changed, [{}, *by_data, *entries])))
    return Sample([RecipeStream(f"{seed}/extended", first, draw, True, space.unvaried())], count)


def _offers(span: Range, value: Value) -> bool:
    return not isinstance(span, Choice) or value in span.options


def quiet_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce a "no-name" study
    try:
        return optuna.create_study(sampler=sampler, direction="maximize")
    finally:
        optuna.logging.set_verbosity(verbosity)


def pick_at_random(trial: optuna.trial.BaseTrial, name: str, span: Range) -> Value:
    return span.draw(trial, name)


def _one_or_none(pick: Pick, slot: str, options: Techniques) -> Techniques:
    name = pick(slot, Choice((*(technique.name for technique in options), NO_TECHNIQUE)))
    return [technique for technique in options if technique.name == name]


def _draw_settings(space: Space, techniques: Techniques, pick: Pick, with_shared: bool) -> Recipe:
    ranges = space.searched(techniques, with_shared)
    return space.recipe(techniques, {key: pick(key, span) for key, span in ranges.items()})
