"""Trials in waves, by TPE and near the best, on made-up scores, without a database."""

import math
from statistics import fmean

import optuna
import pytest

from spaces import waves
from spaces.experiment import Experiment
from spaces.registry import find, techniques_of
from spaces.sampling import sample_extended, sample_in_turns
from spaces.space import Space

REWEIGHTING = techniques_of("reweighting")
SPACE = Space.parse({}, {}, REWEIGHTING)


def searched(sample, score, step=waves.FIRST_WAVE, with_tpe=True):
    """Ask for `step` recipes at a time. A score of None is a failure."""
    tried = []
    while True:
        wave = waves.wave_of(sample, len(tried))
        earlier = [r for r in tried[: wave.start] if score(r) is not None]
        ranking = sorted(earlier, key=score, reverse=True)
        if not (new := waves.rest_of_wave(sample, tried, ranking, len(tried) + step, with_tpe)):
            return tried
        tried += new


def of_method(name, count, seed=1):
    return sample_in_turns(SPACE, [[find(name).settings]], count, seed)


def extended(count, seed=1):
    experiment = Experiment.model_construct(flip=False)
    return sample_extended(SPACE, REWEIGHTING, count, seed, experiment, SPACE.without_search({}))


def rho(recipe):
    return recipe.techniques[0].rho


def test_it_moves_towards_whichever_end_scores_better():
    sample = of_method("sam", 24)
    up, down = (searched(sample, lambda r, sign=sign: sign * rho(r)) for sign in (1, -1))
    assert up[:8] == down[:8] == [*sample][:8]
    assert fmean(map(rho, down[8:])) < 0.04 < 0.2 < fmean(map(rho, up[8:]))


def test_it_learns_a_range_that_is_drawn_as_its_distance_from_one():
    def beta(recipe):
        return recipe.techniques[0].beta

    tried = searched(of_method("class-balanced", 24), lambda recipe: -beta(recipe))
    assert beta(tried[0]) == 1  # the default lies outside the range
    assert fmean(map(beta, tried[8:])) < 0.97


def test_it_keeps_away_from_settings_that_failed():
    def score(recipe):
        return None if rho(recipe) > 0.05 else rho(recipe)

    tried = [r for seed in (1, 2, 3) for r in searched(of_method("sam", 32, seed), score)[16:]]
    assert sum(score(recipe) is None for recipe in tried) < len(tried) / 2
    assert max(map(rho, tried)) > 0.04


@pytest.mark.parametrize("with_tpe", [False, True])
def test_asking_one_at_a_time_gives_the_same_recipes_as_whole_waves(with_tpe):
    def score(recipe):
        return -abs(math.log(recipe.shared.lr)) - recipe.shared.label_smoothing

    sample = extended(16)
    singly = searched(sample, score, step=1, with_tpe=with_tpe)
    assert singly == searched(sample, score, with_tpe=with_tpe) != [*sample]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_extended_study_goes_on_near_the_best_of_the_earlier_waves(sign):
    def score(recipe):
        return sign * (recipe.shared.warmup + recipe.shared.label_smoothing + recipe.shared.lr)

    sample = extended(30)
    first, tried = sample.streams[0].first, searched(sample, score, with_tpe=False)
    assert (tried[: len(first)], len(set(tried))) == (first, 30)
    assert max(map(score, tried)) > max(map(score, first))
    for place in range(len(first), len(tried)):
        earlier = sorted(tried[: waves.wave_of(sample, place).start], key=score, reverse=True)
        leaders, params = [r.to_params() for r in earlier[:3]], tried[place].to_params()
        new = [k for k in params.keys() & leaders[0] if all(p.get(k) != params[k] for p in leaders)]
        assert len({*new} - {"best-head.turned"}) <= 2  # which follows from `turns`


def test_the_extended_study_draws_at_random_if_its_portfolio_has_failed():
    assert searched(extended(14), lambda recipe: None, with_tpe=False) == [*extended(14)]


def test_choices_are_categorical_and_idle_rates_are_not_learned_from(monkeypatch):
    told, add_trial = [], optuna.Study.add_trial
    monkeypatch.setattr(optuna.Study, "add_trial", lambda s, t: (told.append(t), add_trial(s, t)))
    tried = searched(extended(16), lambda recipe: recipe.shared.warmup)
    for recipe, trial in zip(tried[:15], told[-15:], strict=True):
        for name in ("technique", "solver"):
            assert type(trial.distributions[name]).__name__ == "CategoricalDistribution"
        assert ("adamw_lr" in trial.params) == (recipe.shared.solver == "adamw")


def test_techniques_keep_their_turns_and_no_recipe_is_tried_twice():
    sample = sample_in_turns(SPACE, [[technique] for technique in REWEIGHTING], 30, 1)
    tried = searched(sample, lambda recipe: len(str(recipe)))
    assert [r.method for r in tried] == [r.method for r in sample]
    assert (len({*tried}), tried[:16], sample.size()) == (30, [*sample][:16], 30)
    assert tried != [*sample]


def test_a_small_space_is_used_up_and_counted():
    ranges = {"sam.rho": {"choices": [n / 100 for n in range(1, 15)]}}
    sam = find("sam").settings
    sample = sample_in_turns(Space.parse({}, ranges, [sam]), [[sam]], 10_000, 1)
    assert sorted(map(rho, searched(sample, rho))) == ranges["sam.rho"]["choices"]
    assert (sample.size(), of_method("sam", 10_000).size()) == (14, 10_000)
