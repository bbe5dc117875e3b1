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
    assert Recipe.parse("balanced-softmax", {}).in_base_session().method == "joint"
    assert Recipe.parse("class-balanced", {}).in_base_session().method == "joint"
    assert Recipe.parse("etf", {}).in_base_session() == Recipe.parse("etf", {})
    ldam = Recipe.parse("ldam", {"ldam.scale": 16}).in_base_session().techniques["reweighting"]
    assert (ldam.scale, ldam.max_margin, ldam.drw) == (16, 0, False)
