"""A recipe as it is stored. Reading it takes neither today's defaults nor its plugins."""

from typing import Self

from pydantic import Field

from spaces import registry
from spaces.heads import BestHeadSettings, OffsetSettings
from spaces.recipe import FULL_DATA, STANDARD, Recipe
from spaces.settings import Params, Settings
from spaces.variation import Variation, without_variation


class StoredRecipe(Settings):
    method: str
    params: Params  # every setting that has an effect. A row's include its variation
    plugins: dict[str, str] = Field(default_factory=dict)  # the fingerprints of their code

    def __hash__(self) -> int:
        return hash((self.method, frozenset(self.params.items())))

    @classmethod
    def of(cls, recipe: Recipe, **rest: object) -> Self:
        origins = registry.origins_of(part.name for part in recipe.techniques)
        plugins = {name: origin.source for name, origin in origins.items()}
        return cls.checked(method=recipe.method, params=recipe.to_params(), plugins=plugins, **rest)

    @property
    def techniques(self) -> list[str]:
        return [name for name in self.method.split("+") if name not in (STANDARD, FULL_DATA)]

    @property
    def has_full_data(self) -> bool:
        return FULL_DATA in self.method.split("+")

    @property
    def is_tuned(self) -> bool:
        """Whether its jobs choose a head or an offset on validation images."""
        return bool({BestHeadSettings.name, OffsetSettings.name}.intersection(self.techniques))

    @property
    def variation(self) -> Variation:
        return Variation.from_params(self.params)

    def recipe(self) -> Recipe:
        """Return it in the form that can be trained, which needs its plugins."""
        return Recipe.parse(self.method, without_variation(self.params)).varied(self.variation)

    def require_plugins(self) -> None:
        for name, source in self.plugins.items():
            registry.require_plugin(name, source)
