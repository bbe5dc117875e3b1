"""The label of a benchmark's row: a method, with settings and a budget of its own or without."""

import re
from dataclasses import dataclass
from typing import Self

from search.requests.shared import parse_settings
from spaces.errors import InputError
from spaces.recipe import Recipe, check_params
from spaces.settings import Params
from spaces.shared import check_rates

FORM = re.compile(r"(?P<method>[^][@]*)(\[(?P<settings>[^][]+)\])?\s*(@(?P<epochs>.*))?", re.DOTALL)


@dataclass(frozen=True)
class RowLabel:
    method: str
    settings: Params
    epochs: int | None

    @classmethod
    def parse(cls, label: str) -> Self:
        """Read a label such as `teen[teen.alpha=0.6,lr=0.05]@200`."""
        parts = FORM.fullmatch(label)
        if not parts or (parts["settings"] and not all("=" in s for s in _each(parts["settings"]))):
            raise InputError(
                f"In {label}, settings go in brackets after the method, as in "
                "teen[teen.alpha=0.6,lr=0.05]."
            )
        epochs = parts["epochs"]
        if epochs is not None and not epochs.strip().isdecimal():
            raise InputError(f"In {label}, a number of epochs must follow the @, as in teen@200.")
        techniques = map(type, Recipe.parse(parts["method"], {}).techniques)
        settings = check_params(parse_settings(_each(parts["settings"] or "")), techniques)
        return cls(parts["method"], settings, None if epochs is None else int(epochs))

    def recipe(self, defaults: Params) -> Recipe:
        recipe = Recipe.parse(self.method, defaults | self.settings)
        check_rates(self.settings, recipe.solvers())
        return recipe


def _each(settings: str) -> list[str]:
    return [setting for setting in settings.split(",") if setting.strip()]
