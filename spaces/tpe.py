"""Optuna's TPE (Bergstra et al., NeurIPS 2011), asked in waves.

A trial learns from the waves before its own, and has a sampler of its own, seeded by its place.
So it depends neither on which trials finished first, nor on how many were asked for at once.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from spaces.ranges import Choice, NearOne, Range, Value
from spaces.recipe import Recipe
from spaces.sampling import RecipeStream, Sample, picked_values, quiet_study

if TYPE_CHECKING:
    from optuna.trial import BaseTrial, FixedTrial

FIRST_WAVE, WAVE = 8, 4
MIN_RESULTS = 4  # of one stream, below which its draws stay random
MAX_REPEATS = 10  # of recipes that were tried already; a random one is then taken instead


def wave_of(place: int) -> range:
    """Return the places, counted from 0, of the trials that run side by side with this one."""
    if place < FIRST_WAVE:
        return range(FIRST_WAVE)
    start = place - (place - FIRST_WAVE) % WAVE
    return range(start, start + WAVE)


def rest_of_wave(
    sample: Sample, tried: Sequence[Recipe], ranking: Sequence[Recipe], end: int
) -> list[Recipe]:
    """Propose the recipes that follow `tried`, up to the place `end` or the end of their wave.

    `ranking` has the earlier waves' recipes, best first. Those that it lacks have failed.
    """
    wave = wave_of(len(tried))
    streams = [stream for stream, _ in islice(sample.turns(), min(end, wave.stop))]
    # TPE reads only the order of its values, so a failure can count as the worst.
    merits = {recipe: len(ranking) - rank for rank, recipe in enumerate(ranking)}
    recipes = list(tried)
    for place, stream in islice(enumerate(streams), len(tried), None):
        of_stream = [(p, recipe) for p, recipe in enumerate(recipes) if streams[p] is stream]
        results = {recipe: merits.get(recipe, 0) for p, recipe in of_stream if p < wave.start}
        running = [recipe for p, recipe in of_stream if p >= wave.start]
        learned = len(results) >= MIN_RESULTS and _ask(stream, place, results, running)
        taken = set(recipes)
        recipes.append(learned or next(r for r in stream.at_random() if r not in taken))
    return recipes[len(tried) :]


def _ask(
    stream: RecipeStream, place: int, results: dict[Recipe, int], running: Sequence[Recipe]
) -> Recipe | None:
    import optuna  # here, so that reading results does not import it

    seed = zlib.crc32(f"{stream.name}/{place}".encode())
    # The constant liar keeps the trials of one wave apart.
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True)
    study, states = quiet_study(sampler), optuna.trial.TrialState
    known = results | dict.fromkeys(running)
    for recipe, merit in known.items():
        if drawn := _as_drawn(stream, recipe):
            told = optuna.trial.create_trial(
                state=states.RUNNING if merit is None else states.COMPLETE,
                value=merit,
                params=drawn.params,
                distributions=drawn.distributions,
            )
            study.add_trial(told)
    proposals = (stream.draw(partial(_suggest, study.ask())) for _ in range(MAX_REPEATS))
    return next((recipe for recipe in proposals if recipe and recipe not in known), None)


def _suggest(trial: BaseTrial, name: str, span: Range) -> Value:
    if isinstance(span, Choice):  # `draw` asks for an index, which TPE would take for a size
        return span.options[trial.suggest_categorical(name, range(len(span.options)))]
    return span.draw(trial, name)


def _as_drawn(stream: RecipeStream, recipe: Recipe) -> FixedTrial | None:
    """Return the Optuna trial that gives this recipe, or the nearest: a default may lie outside."""
    from optuna.trial import FixedTrial

    values, spans, params = picked_values(recipe), dict[str, Range](), dict[str, Value]()

    def pick(name: str, span: Range) -> Value:
        value = values.get(name)
        if isinstance(span, Choice):
            if value is None or value not in span.options:
                return span.options[-1]
            params[name] = span.options.index(value)
        elif value is None:
            return span.low
        else:
            value = min(max(float(value), span.low), span.high)
            params[name] = 1 - value if isinstance(span, NearOne) else value
        spans[name] = span
        return value

    if not stream.draw(pick):
        return None
    trial = FixedTrial(params)
    for name, span in spans.items():
        _suggest(trial, name, span)
    return trial
