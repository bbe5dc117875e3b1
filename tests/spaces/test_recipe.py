import pytest

from spaces.errors import InputError
from spaces.recipe import Recipe


def test_typed_text_becomes_typed_values():
    recipe = Recipe.parse("ldam", {"ldam.drw": "False", "lr": "1e-2", "batch_size": "32"})
    params = recipe.to_params()
    assert (params["ldam.drw"], params["lr"], params["batch_size"]) == (False, 0.01, 32)
    assert Recipe.parse(recipe.method, params) == recipe


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("ladm", {}, "Did you mean ldam?"),
        ("ldam+etf", {}, "both reweighting"),
        ("joint-paper+sam", {}, "imbsam and sam are both optimizer"),
        ("ldam", {"ldam.scal": 3}, "Did you mean ldam.scale?"),
        ("joint", {"ldam.scale": 3}, "Unknown setting 'ldam.scale'"),
        ("joint", {"lr": "0,1"}, "lr cannot be '0,1'"),
        ("joint", {"lr": "nan"}, "finite"),
        ("joint", {"batch_size": 1}, "greater than or equal to 2"),
        ("class-balanced", {"class-balanced.beta": 2}, "class-balanced.beta cannot be 2"),
    ],
)
def test_a_wrong_recipe_is_refused_by_name(method, params, message):
    with pytest.raises(InputError) as error:
        Recipe.parse(method, params)
    assert message in str(error.value)


def test_only_heads_remain_in_the_base_session():
    assert Recipe.parse("joint-paper+class-mean", {}).in_base_session().method == "joint"
    assert Recipe.parse("class-balanced", {}).in_base_session().method == "joint"
    assert Recipe.parse("etf", {}).in_base_session() == Recipe.parse("etf", {})
    ldam = Recipe.parse("ldam", {"ldam.scale": 16}).in_base_session().part("reweighting")
    assert (ldam.scale, ldam.max_margin, ldam.drw) == (16, 0, False)


def test_the_papers_recipe_has_the_values_of_its_scripts_unless_they_are_set():
    recipe = Recipe.parse("joint-paper", {"imbsam.rho": 0.1})
    assert recipe.method == "cmo+balanced-softmax+imbsam"
    expected = {"cmo.mix_prob": 0.2, "cmo.cooldown": 0, "imbsam.tail_weight": 2, "imbsam.rho": 0.1}
    assert expected.items() <= recipe.to_params().items()


def test_recipes_that_train_alike_are_equal():
    assert Recipe.parse("imbsam + cmo", {}) == Recipe.parse("cmo+imbsam", {})
    effective = {"class_counts": "effective"}
    for method in ("cmo", "ldam", "cmo+etf"):
        assert Recipe.parse(method, effective) == Recipe.parse(method, {})
    assert Recipe.parse("cmo+ldam", effective) != Recipe.parse("cmo+ldam", {})


def test_a_generator_preset_fills_the_settings_that_are_not_given():
    recipe = Recipe.parse(
        "deepsmote", {"deepsmote.generator": "shifted", "deepsmote.gen_epochs": 7}
    )
    settings = recipe.part("resampling")
    assert (settings.penalty, settings.latent_dim, settings.gen_epochs) == ("shifted", 300, 7)
