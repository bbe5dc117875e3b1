from collections import Counter
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spaces.errors import InputError
from spaces.ranges import Choice
from spaces.recipe import PAPER_TAXONOMIES, TAXONOMIES
from spaces.registry import every_technique, find, techniques_of
from spaces.sampling import sample_combinations, sample_in_turns
from spaces.space import Space

seeds = st.integers(0, 2**32 - 1)


def space(fixed=None, ranges=None):
    return Space.parse(fixed or {}, ranges or {}, every_technique())


def sample(taxonomy, count, seed=1, **changes):
    return list(
        sample_in_turns(space(**changes), [[t] for t in techniques_of(taxonomy)], count, seed)
    )


def values(key, count=20, method=None, **changes):
    names = [key.partition(".")[0]] if "." in key else [method] if method else []
    recipes = list(
        sample_in_turns(space(**changes), [[find(name).settings for name in names]], count, 1)
    )
    return [recipe.to_params()[key] for recipe in recipes]


def assert_in_range(recipe, with_shared):
    for key, span in space().searched(map(type, recipe.techniques), with_shared).items():
        value = recipe.to_params()[key]
        assert value in span.options if isinstance(span, Choice) else span.low <= value <= span.high


def test_each_technique_starts_with_its_published_defaults():
    assert [recipe.techniques[0].to_params() for recipe in sample("reweighting", 4)] == [
        {
            "ldam.max_margin": 0.5,
            "ldam.scale": 30,
            "ldam.drw": True,
            "ldam.drw_start": 0.8,
            "ldam.drw_beta": 0.9999,
        },
        {"class-balanced.beta": 1, "class-balanced.reduction": "weighted_mean"},
        {"balanced-softmax.tau": 1, "balanced-softmax.smooth_to": "uniform"},
        {"etf.batch_lengths": True, "etf.bn_affine": False},
    ]


@pytest.mark.parametrize(
    ("taxonomy", "expected"),
    [
        ("reweighting", {"ldam": 9, "class-balanced": 9, "balanced-softmax": 8, "etf": 4}),
        ("resampling", {"cmo": 10, "deepsmote": 10, "balanced-batch": 10}),
        ("optimizer", {"imbsam": 30}),
    ],
)
def test_thirty_trials_are_shared_evenly_until_a_space_is_used_up(taxonomy, expected):
    assert Counter(recipe.method for recipe in sample(taxonomy, 30)) == expected


@given(taxonomy=st.sampled_from(TAXONOMIES), seed=seeds, count=st.integers(1, 18))
def test_trials_are_distinct_in_range_and_evenly_spread(taxonomy, seed, count):
    recipes, techniques = sample(taxonomy, count, seed), techniques_of(taxonomy)
    assert len(set(recipes)) == count
    counts = [
        sum(recipe.method == technique.name for recipe in recipes) for technique in techniques
    ]
    assert max(counts) - min(counts) <= 1
    assert {recipe.shared for recipe in recipes} == {space().standard().shared}
    for recipe in recipes[len(techniques) :]:
        assert_in_range(recipe, with_shared=False)


@given(seed=seeds)
def test_the_seed_alone_decides_the_settings(seed):
    recipes = sample("reweighting", 12, seed)
    assert sample("reweighting", 8, seed) == recipes[:8]
    assert list(sample_in_turns(space(), [[find("ldam").settings]], 3, seed)) == recipes[::4]
    assert sample("reweighting", 12, seed ^ 1) != recipes


def test_combinations_draw_each_slot_from_its_options_or_none_and_search_everything():
    slots = {taxonomy: techniques_of(taxonomy)[:2] for taxonomy in PAPER_TAXONOMIES}
    paper = space().paper_recipe()
    first, *drawn = recipes = [*sample_combinations(space(), slots, [paper, paper], 200, seed=1)]
    assert (first, len(set(recipes))) == (paper, 200)
    assert len({recipe.method for recipe in drawn}) == 3 * 3 * 2 - 1
    assert {recipe.shared.class_counts for recipe in drawn} == {"real", "effective"}
    assert len({recipe.shared.lr for recipe in drawn}) == 199
    for recipe in drawn:
        assert {*map(type, recipe.techniques)} <= {t for options in slots.values() for t in options}
        assert_in_range(recipe, with_shared=True)
    assert [*sample_combinations(space(), slots, [paper], 9, seed=1)] == recipes[:9]


def test_the_control_searches_the_shared_settings_around_the_default():
    first, *drawn = values("lr", 100, ranges={"lr": {"default": 0.001}})
    assert first == 0.001
    assert 1e-4 <= min(drawn) < 2e-4 < 2e-3 < max(drawn) <= 3e-3
    assert set(values("lr", method="ldam", ranges={"lr": {"default": 0.001}})) == {0.001}


def test_beta_is_log_uniform_in_its_distance_from_one():
    assert 10**-2.8 < median(1 - beta for beta in values("class-balanced.beta", 400)) < 10**-2.2


def test_a_range_can_be_fixed_narrowed_or_widened():
    assert set(values("ldam.scale", fixed={"ldam.scale": 12})) == {12}
    narrowed = values("ldam.scale", ranges={"ldam.scale": {"low": 2, "high": 4}})
    assert narrowed[0] == 4  # the nearest to the default, 30
    assert all(2 <= scale <= 4 for scale in narrowed)
    assert max(values("deepsmote.k", ranges={"deepsmote.k": {"low": 1, "high": 50}})) > 4
    assert set(values("cmo.mode", ranges={"cmo.mode": {"choices": ["mixup"]}})) == {"mixup"}
    assert len(set(values("lr", method="ldam", ranges={"lr": {"low": 0.01, "high": 1}}))) == 20


def test_a_changed_range_keeps_its_scale_unless_told():
    wide = {"low": 1, "high": 10_000}
    assert median(values("ldam.scale", 50, ranges={"ldam.scale": wide})) < 1000
    assert median(values("ldam.scale", 50, ranges={"ldam.scale": wide | {"log": False}})) > 1000


def test_settings_that_differ_only_where_switched_off_count_as_one():
    assert values("ldam.drw", fixed={"ldam.scale": 9, "ldam.max_margin": 1, "ldam.drw": False}) == [
        False
    ]


@pytest.mark.parametrize(
    ("key", "entry", "message"),
    [
        ("lr", [0.1, 1], "Write { low"),
        ("lr", {"low": 0.1}, "incomplete"),
        ("lr", {"low": 0.1, "high": 1, "choices": [1]}, "two kinds"),
        ("lr", {"low": 0.1, "hihg": 1}, "Did you mean high?"),
        ("lr", {"low": 1, "high": 0.1}, "low < high"),
        ("lr", {"low": -1, "high": 1}, "lr cannot be -1"),
        ("lr", {"choices": []}, "at least one"),
        ("weight_decay", {"low": 0, "high": 1, "log": True}, "logarithmic from 0"),
        ("batch_size", {"low": 2.5, "high": 9}, "batch_size cannot be 2.5"),
        ("ldam.drw", {"low": 0, "high": 1}, "choices"),
        ("ldam.scael", {"default": 1}, "Did you mean ldam.scale?"),
    ],
)
def test_a_wrong_range_is_refused_with_the_cause(key, entry, message):
    with pytest.raises(InputError) as error:
        space(ranges={key: entry})
    assert message in str(error.value)
