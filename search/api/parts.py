"""List the parts that can be asked for by name, and check one."""

from typing import Literal, get_args, get_origin

from search.api.use_case import use_case
from search.records import Part, Setting
from search.requests.models import CheckMethodRequest, ListRequest
from spaces import registry
from spaces.errors import require_known
from spaces.recipe import NAMED_RECIPES, STANDARD, Recipe
from spaces.settings import Settings
from spaces.shared import SharedSettings
from trainers.runtime.results import JobFailed


@use_case(ListRequest)
def list_parts(request: ListRequest) -> list[Part]:
    """List the recipes, techniques, heads, FSCIL methods and backbones, with their settings.

    Example:
        print([part.name for part in search.list_parts("fscil")])
    """
    parts = [
        *map(_recipe, NAMED_RECIPES),
        *map(_technique, registry.every_part()),
        *(
            Part(name=name, kind="backbone", paper=b.paper)
            for name, b in registry.BACKBONES.items()
        ),
    ]
    kinds = list(dict.fromkeys(part.kind for part in parts))
    parts.sort(key=lambda part: kinds.index(part.kind))
    if request.only is not None:
        require_known("name or kind", request.only, [*kinds, *(part.name for part in parts)])
    return [part for part in parts if request.only in (None, part.name, part.kind)]


@use_case(CheckMethodRequest)
def check_method(request: CheckMethodRequest) -> dict[str, bool]:
    """Check in seconds that a method repeats, resumes, saves and ignores test labels.

    Return each claim, and whether it holds.

    Example:
        assert all(search.check_method("teen").values())
    """
    from trainers.engine.hardware import training_on
    from trainers.run import conformance  # these import torch

    claims = {}
    try:
        with training_on("cpu", threads=1):
            for claim, holds in conformance.check_method(request.method, request.settings or {}):
                claims[claim] = holds
    except JobFailed as error:
        claims[str(error)] = False
    return claims


def _recipe(name: str) -> Part:
    """Describe a named recipe by the settings that it changes; `joint` by the shared ones."""
    named, changed = NAMED_RECIPES[name], NAMED_RECIPES[name].params
    settings = _settings(SharedSettings()) if name == STANDARD else []
    recipe = Recipe.parse(name, {})
    for group in [*recipe.techniques, recipe.shared]:
        settings += [
            setting for setting in _settings(group, searched=False) if setting.name in changed
        ]
    return Part(name=name, kind="recipe", paper=named.paper, settings=tuple(settings))


def _technique(part: registry.Registration) -> Part:
    return Part(
        name=part.settings.name,
        kind=part.settings.taxonomy,
        paper=part.settings.paper,
        plugin=(part.origin.file or "installed") if part.origin else None,
        settings=tuple(_settings(part.settings.from_params({}))),
    )


def _settings(defaults: Settings, searched: bool = True) -> list[Setting]:
    ranges, meanings, found = defaults.ranges() if searched else {}, defaults.meanings(), []
    for name, field in type(defaults).model_fields.items():
        key = defaults.key(name)
        meaning, span = meanings[key], str(ranges[key]) if key in ranges else None
        values = ", ".join(map(str, get_args(field.annotation)))
        if get_origin(field.annotation) is Literal and values != span:
            meaning = ". ".join(filter(None, [meaning, f"One of {values}"]))
        found.append(
            Setting(name=key, default=getattr(defaults, name), range=span, meaning=meaning)
        )
    return found
