"""Optuna's TPE (Bergstra et al., NeurIPS 2011), as `waves` asks it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from spaces.ranges import Choice, NearOne, Range, Value
from spaces.recipe import Recipe
from spaces.sampling import RecipeStream, quiet_study

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import BaseTrial, FixedTrial

MIN_RESULTS = 4  # of one stream, below which its draws stay random

Merits = Mapping[Recipe, int | None]  # None for a trial of the present wave


def can_learn(known: Merits) -> bool:
    return sum(merit is not None for merit in known.values()) >= MIN_RESULTS


def informed_study(stream: RecipeStream, known: Merits, seed: int) -> Study:
    import optuna  # here, so that reading results does not import it

    # The constant liar keeps the trials of one wave apart.
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True)
    study, states = quiet_study(sampler), optuna.trial.TrialState
    for recipe, merit in known.items():
        if drawn := _as_drawn(stream, recipe):
            told = optuna.trial.create_trial(
                state=states.RUNNING if merit is None else states.COMPLETE,
                value=merit,
                params=drawn.params,
                distributions=drawn.distributions,
            )
            study.add_trial(told)
    return study


def suggest(trial: BaseTrial, name: str, span: Range) -> Value:
    if isinstance(span, Choice):  # `draw` asks for an index, which TPE would take for a size
        return span.options[trial.suggest_categorical(name, range(len(span.options)))]
    return span.draw(trial, name)


def _as_drawn(stream: RecipeStream, recipe: Recipe) -> FixedTrial | None:
    """Return the Optuna trial that gives this recipe, or the nearest: a default may lie outside."""
    from optuna.trial import FixedTrial

    values, spans, params = stream.values_of(recipe), dict[str, Range](), dict[str, Value]()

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
        suggest(trial, name, span)
    return trial
