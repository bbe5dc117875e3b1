"""Trials that learn from earlier ones, and so are chosen in waves.

A trial learns from the waves before its own, and has a sampler of its own, seeded by its place.
So it depends neither on which trials finished first, nor on how many were asked for at once.
"""

import random
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import islice

from spaces import tpe
from spaces.ranges import Range, Value
from spaces.recipe import Recipe
from spaces.sampling import Pick, RecipeStream, Sample, pick_at_random, quiet_study

FIRST_WAVE, WAVE = 8, 4
MAX_REPEATS = 10  # of recipes that were tried already; a random one is then taken instead
LEADERS = 3  # the trials that the best one is joined with, itself included
DRAWN_AGAIN = 2  # settings of a trial near the best


def wave_of(sample: Sample, place: int) -> range:
    """Return the places, counted from 0, of the trials that run side by side with this one."""
    stream = sample.streams[0]
    first_wave = len(stream.first) if stream.stays_near_best else FIRST_WAVE
    if place < first_wave:
        return range(first_wave)
    start = place - (place - first_wave) % WAVE
    return range(start, start + WAVE)


def rest_of_wave(
    sample: Sample, tried: Sequence[Recipe], ranking: Sequence[Recipe], end: int, with_tpe: bool
) -> list[Recipe]:
    """Propose the recipes that follow `tried`, up to the place `end` or the end of their wave.

    `ranking` has the earlier waves' recipes, best first. Those that it lacks have failed.
    """
    wave = wave_of(sample, len(tried))
    streams = [stream for stream, _ in islice(sample.turns(), min(end, wave.stop))]
    # TPE reads only the order of its values, so a failure can count as the worst.
    merits = {recipe: len(ranking) - rank for rank, recipe in enumerate(ranking)}
    recipes = list(tried)
    for place, stream in islice(enumerate(streams), len(tried), None):
        of_stream = [(p, recipe) for p, recipe in enumerate(recipes) if streams[p] is stream]
        known = {r: merits.get(r, 0) if p < wave.start else None for p, r in of_stream}
        leaders = ranking[:LEADERS] if stream.stays_near_best else ()
        learned = _propose(stream, place, known, leaders, with_tpe and tpe.can_learn(known))
        taken = set(recipes)
        recipes.append(learned or next(r for r in stream.at_random() if r not in taken))
    return recipes[len(tried) :]


def _propose(
    stream: RecipeStream, place: int, known: tpe.Merits, leaders: Sequence[Recipe], with_tpe: bool
) -> Recipe | None:
    """Return a new recipe, or None if there is nothing to learn from or only repeats come."""
    import optuna  # here, so that reading results does not import it

    if not (leaders or with_tpe):
        return None
    seed = zlib.crc32(f"{stream.name}/{place}".encode())
    if with_tpe:
        study, sampled = tpe.informed_study(stream, known, seed), tpe.suggest
    else:
        study, sampled = quiet_study(optuna.samplers.RandomSampler(seed)), pick_at_random
    chance = random.Random(seed)
    for _ in range(MAX_REPEATS):
        pick: Pick = partial(sampled, study.ask())
        recipe = stream.draw(_near(stream, leaders, pick, chance) if leaders else pick)
        if recipe and recipe not in known:
            return recipe
    return None


def _near(
    stream: RecipeStream, leaders: Sequence[Recipe], pick: Pick, chance: random.Random
) -> Pick:
    """Join the best recipe's changes with a leader's, and leave a few settings to `pick`."""
    start, best = stream.values_of(stream.first[0]), stream.values_of(leaders[0])
    other = stream.values_of(chance.choice(leaders))
    values = best | other | {name: v for name, v in best.items() if v != start.get(name)}
    searched: list[str] = []

    def kept(name: str, span: Range) -> Value:
        if name not in values:  # as the rates of another solver
            return pick(name, span)
        searched.append(name)
        return values[name]

    stream.draw(kept)  # which shows the settings that this recipe has
    for name in chance.sample(searched, min(DRAWN_AGAIN, len(searched))):
        del values[name]
    return kept
