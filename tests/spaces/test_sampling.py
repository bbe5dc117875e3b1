from collections import Counter
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spaces.errors import InputError
from spaces.ranges import Choice
from spaces.recipe import techniques_of
from spaces.reweighting import ClassBalancedSettings, EtfSettings, LdamSettings
from spaces.sampling import sample_trials

REWEIGHTING = techniques_of("reweighting")
seeds = st.integers(0, 2**32 - 1)


def test_each_technique_starts_with_its_published_defaults():
    assert [trial.to_params() for trial in sample_trials(REWEIGHTING, 4, 1, {})] == [
        {
            "ldam.max_margin": 0.5,
            "ldam.scale": 30,
            "ldam.drw": True,
            "ldam.drw_start": 0.8,
            "ldam.drw_beta": 0.9999,
        },
        {"class-balanced.beta": 1, "class-balanced.reduction": "weighted_mean"},
        {"balanced-softmax.tau": 1},
        {"etf.batch_lengths": True, "etf.bn_affine": False},
    ]


def test_a_used_up_space_passes_its_turns_to_the_others():
    counts = Counter(trial.name for trial in sample_trials(REWEIGHTING, 30, 1, {}))
    assert counts == {"ldam": 9, "class-balanced": 9, "balanced-softmax": 8, "etf": 4}


@given(seed=seeds, count=st.integers(1, 40))
def test_trials_are_distinct_in_range_and_evenly_spread(seed, count):
    trials = sample_trials(REWEIGHTING, count, seed, {})
    assert len(set(trials)) == count
    counts = [sum(type(trial) is technique for trial in trials) for technique in REWEIGHTING]
    assert max(counts[:3]) - min(counts[:3]) <= 1
    assert counts[3] == min(4, count // 4)
    for trial in trials[len(REWEIGHTING) :]:
        for key, span in trial.ranges().items():
            value = trial.to_params()[key]
            assert (
                value in span.options
                if isinstance(span, Choice)
                else span.low <= value <= span.high
            )


@given(seed=seeds)
def test_the_seed_alone_decides_the_settings(seed):
    trials = sample_trials(REWEIGHTING, 12, seed, {})
    assert sample_trials(REWEIGHTING, 8, seed, {}) == trials[:8]
    assert sample_trials([LdamSettings], 3, seed, {}) == trials[::4]
    assert sample_trials(REWEIGHTING, 12, seed ^ 1, {}) != trials


def test_beta_is_log_uniform_in_its_distance_from_one():
    distances = [1 - trial.beta for trial in sample_trials([ClassBalancedSettings], 400, 1, {})]
    assert 10**-2.8 < median(distances) < 10**-2.2


def test_a_fixed_setting_is_not_searched():
    trials = sample_trials([LdamSettings], 6, 1, {"ldam.scale": 12.0})
    assert {trial.scale for trial in trials} == {12}
    assert len({trial.max_margin for trial in trials}) == 6


def test_settings_that_differ_only_where_switched_off_count_as_one():
    with pytest.raises(InputError, match="only 1 different trials"):
        sample_trials(
            [LdamSettings], 2, 1, {"ldam.scale": 9, "ldam.max_margin": 1, "ldam.drw": False}
        )


def test_more_trials_than_the_space_holds_are_refused():
    with pytest.raises(InputError, match="only 4 different trials, not 5"):
        sample_trials([EtfSettings], 5, 1, {})
