"""A recipe in its stored form, which can be read whether or not its plugins are at hand."""

from dataclasses import replace
from typing import Self

from spaces import registry
from spaces.ranges import Value
from spaces.recipe import STANDARD, Recipe
from spaces.settings import Params, Settings, Technique, optional
from spaces.shared import SharedSettings


class PluginRecord(Settings):
    """Which code a plugin had, and all that a reader of its results must know about it."""

    source: str
    taxonomy: str
    needs_training: bool
    base_session: tuple[tuple[str, Value], ...] | None  # its settings there, if it has a part in it


class AbsentPlugin(Technique):
    """Stands in for a plugin that is missing here, or has other code. It cannot be trained."""

    uses_counts = True  # so that a stored `class_counts` is left as it is

    plugin: str
    record: PluginRecord
    values: tuple[tuple[str, Value], ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.plugin

    @property
    def taxonomy(self) -> str:  # type: ignore[override]
        return self.record.taxonomy

    @property
    def needs_training(self) -> bool:  # type: ignore[override]
        return self.record.needs_training

    def to_params(self) -> Params:
        return dict(self.values)

    def in_base_session(self) -> Self | None:
        values = self.record.base_session
        return None if values is None else self.model_copy(update={"values": values})


class Method(Settings):
    method: str
    params: Params
    plugins: dict[str, PluginRecord] = optional({})  # so that a job's key covers their code

    @classmethod
    def of(cls, recipe: Recipe, **rest: object) -> Self:
        plugins = {part.name: record for part in recipe.techniques if (record := _record_of(part))}
        return cls.checked(method=recipe.method, params=recipe.to_params(), plugins=plugins, **rest)

    def recipe(self) -> Recipe:
        absent = {
            name: AbsentPlugin(plugin=name, record=record, values=self._values_of(name))
            for name, record in self.plugins.items()
            if not registry.has_plugin(name, record.source)
        }
        if not absent:
            return Recipe.parse(self.method, self.params)
        known = Recipe.parse(
            "+".join(name for name in self.method.split("+") if name not in absent) or STANDARD,
            {key: value for key, value in self.params.items() if _owner(key) not in absent},
        )
        shared = SharedSettings.from_params(self.params)
        return replace(known, shared=shared).keeping([*known.techniques, *absent.values()])

    def require_plugins(self) -> None:
        for name, record in self.plugins.items():
            registry.require_plugin(name, record.source)

    def _values_of(self, name: str) -> tuple[tuple[str, Value], ...]:
        return tuple(item for item in self.params.items() if _owner(item[0]) == name)


def _owner(key: str) -> str:
    return key.rpartition(".")[0]


def _record_of(technique: Technique) -> PluginRecord | None:
    if isinstance(technique, AbsentPlugin):
        return technique.record
    if not (origin := registry.find(technique.name).origin):
        return None
    base = technique.in_base_session()
    return PluginRecord(
        source=origin.source,
        taxonomy=technique.taxonomy,
        needs_training=technique.needs_training,
        base_session=None if base is None else tuple(base.canonical().to_params().items()),
    )
