"""The table of techniques, and how a method's name and parameters become a joint recipe."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from spaces.errors import InputError, require_known
from spaces.ranges import Value
from spaces.reweighting import (
    BalancedSoftmaxSettings,
    ClassBalancedSettings,
    EtfSettings,
    LdamSettings,
)
from spaces.settings import Params, Settings, Technique
from spaces.shared import SharedSettings

STANDARD = "joint"

TECHNIQUES: dict[str, type[Technique]] = {
    technique.name: technique
    for technique in (LdamSettings, ClassBalancedSettings, BalancedSoftmaxSettings, EtfSettings)
}


def techniques_of(taxonomy: str) -> list[type[Technique]]:
    taxonomies = dict.fromkeys(technique.taxonomy for technique in TECHNIQUES.values())
    require_known("taxonomy", taxonomy, taxonomies)
    return [technique for technique in TECHNIQUES.values() if technique.taxonomy == taxonomy]


def check_params(params: Mapping[str, Value], techniques: Iterable[type[Technique]]) -> Params:
    """Return `params` as typed values, refusing a key that none of the techniques has."""
    groups: list[type[Settings]] = [SharedSettings, *techniques]
    known = {
        key: value
        for group in groups
        for key, value in group.from_params(params).to_params().items()
    }
    for key in params:
        require_known("setting", key, known)
    return {key: known[key] for key in params}


@dataclass(frozen=True)
class Recipe:
    """Shared settings, and at most one technique of each taxonomy."""

    shared: SharedSettings
    techniques: Mapping[str, Technique]

    @classmethod
    def parse(cls, method: str, params: Mapping[str, Value]) -> Self:
        """`method` is `joint`, or techniques joined by `+`."""
        chosen: dict[str, type[Technique]] = {}
        for name in method.split("+"):
            require_known("method", name, [STANDARD, *TECHNIQUES])
            if name == STANDARD:
                continue
            technique = TECHNIQUES[name]
            if rival := chosen.get(technique.taxonomy):
                raise InputError(
                    f"{rival.name} and {name} are both {technique.taxonomy} techniques. "
                    "A method takes one of each taxonomy."
                )
            chosen[technique.taxonomy] = technique
        check_params(params, chosen.values())
        return cls(
            SharedSettings.from_params(params),
            {taxonomy: technique.from_params(params) for taxonomy, technique in chosen.items()},
        )

    @property
    def method(self) -> str:
        return "+".join(technique.name for technique in self.techniques.values()) or STANDARD

    def to_params(self) -> Params:
        groups = [*self.techniques.values(), self.shared]
        return {key: value for group in groups for key, value in group.to_params().items()}

    def in_base_session(self) -> Self:
        remains = [technique.in_base_session() for technique in self.techniques.values()]
        return replace(self, techniques={part.taxonomy: part for part in remains if part})
