"""--help as sections of two columns. Typer's boxes leave a third of 80 columns for the text."""

import inspect
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

from search.requests.shared import PANELS

ARGUMENTS, OPTIONS, COMMON, OTHER = "Arguments", "Options", "Common options", "Other options"
FLAG_WIDTH = 20  # a longer flag gets a line of its own


class CommandWithPanels(TyperCommand):
    """Opens with its common flags and groups the rest. Without common flags it has one list."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        params: list[Any] = self.get_params(ctx)
        is_grouped = any(param.rich_help_panel == COMMON for param in params)
        panels: dict[str, list[tuple[str, str]]] = {
            title: [] for title in (ARGUMENTS, OPTIONS, COMMON, *PANELS, OTHER)
        }
        for param in params:
            if param.param_type_name == "argument":
                panels[ARGUMENTS].append((param.metavar, param.help))
            else:
                title = (param.rich_help_panel or OTHER) if is_grouped else OPTIONS
                panels[title].append(param.get_help_record(ctx))
        _write_panels(formatter, panels.items())


class GroupWithPanels(TyperGroup):
    """Lists its commands under their panels' titles, and then its flags."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[Any]] = {}
        for name, command in self.commands.items():
            title = getattr(command, "rich_help_panel", None) or "Commands"
            panels.setdefault(title, []).append((name, inspect.cleandoc(command.help or "")))
        panels[OPTIONS] = [param.get_help_record(ctx) for param in self.get_params(ctx)]
        _write_panels(formatter, panels.items())


def _write_panels(formatter: Any, panels: Iterable[tuple[str, list[tuple[str, str]]]]) -> None:
    for title, rows in panels:
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=FLAG_WIDTH)
