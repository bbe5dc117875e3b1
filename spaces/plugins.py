"""Methods and techniques from other packages, found by entry point."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from spaces.errors import InputError
from spaces.settings import Technique

GROUP = "fscil_search.plugins"
TAXONOMIES = ("resampling", "reweighting", "optimizer", "fscil")


@cache
def plugin_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


@cache
def load_plugin(name: str) -> Any:
    """Its class. Only done when it is asked for, since importing it imports torch."""
    entry = entry_points(group=GROUP)[name]
    try:
        plugin = entry.load()
    except Exception as error:
        raise InputError(
            f"The plugin {name!r} ({entry.value}) cannot be loaded: {error!r}"
        ) from None
    settings = getattr(plugin, "Settings", None)
    if not (
        isinstance(settings, type)
        and issubclass(settings, Technique)
        and getattr(settings, "name", None) == name
        and getattr(settings, "taxonomy", None) in TAXONOMIES
    ):
        raise InputError(
            f"{entry.value} needs an attribute Settings: a MethodSettings or Technique with "
            f"name = {name!r} and a taxonomy among {', '.join(TAXONOMIES)}."
        )
    return plugin
