"""Draw all the trials of a study in advance, so that they depend on the seed alone."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import optuna

from spaces.errors import InputError
from spaces.ranges import Range, Value
from spaces.settings import Technique

# Counting a space is not enough, since settings that are switched off collapse. This many
# repeats in a row overlook the last of 16 settings with a chance of 3 in a million.
REPEATS_UNTIL_USED_UP = 200


def sample_trials(
    techniques: Sequence[type[Technique]], count: int, seed: int, fixed: Mapping[str, Value]
) -> list[Technique]:
    """`count` distinct settings, the techniques taking turns.

    A technique whose space is used up (ETF has four settings in all) passes its turn,
    because training the same settings again would give the same result.
    """
    trials: list[Technique] = []
    streams = [_distinct_settings(technique, seed, fixed) for technique in techniques]
    while len(trials) < count:
        turn = [settings for stream in streams for settings in islice(stream, 1)]
        if not turn:
            raise InputError(
                f"These fixed settings leave only {len(trials)} different trials, not {count}. "
                "Fix fewer settings or ask for fewer trials."
            )
        trials += turn
    return trials[:count]


def searched_ranges(technique: type[Technique], fixed: Mapping[str, Value]) -> dict[str, Range]:
    return {key: span for key, span in technique.ranges().items() if key not in fixed}


def _distinct_settings(
    technique: type[Technique], seed: int, fixed: Mapping[str, Value]
) -> Iterator[Technique]:
    """The published defaults, then random draws. Each technique has a random stream of its own."""
    ranges = searched_ranges(technique, fixed)
    sampler = optuna.samplers.RandomSampler(zlib.crc32(f"{seed}/{technique.name}".encode()))
    study = optuna.create_study(sampler=sampler)
    settings = technique.from_params(fixed).canonical()
    seen: set[Technique] = set()
    repeats = 0
    while repeats < REPEATS_UNTIL_USED_UP:
        if settings in seen:
            repeats += 1
        else:
            repeats = 0
            seen.add(settings)
            yield settings
        trial = study.ask()
        drawn = {key: span.draw(trial, key) for key, span in ranges.items()}
        settings = technique.from_params({**drawn, **fixed}).canonical()
