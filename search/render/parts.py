"""The parts of the registry as text: for `search list`, and for the manual's page of settings."""

from search.records import Part
from search.render.formatting import Block, Grid
from spaces.ranges import spelled


def part_blocks(part: Part) -> list[Block]:
    about = [part.kind, part.paper, part.plugin and f"plugin: {part.plugin}"]
    heading = f"{part.name} ({'; '.join(filter(None, about))})"
    return [heading, settings_grid(part)] if part.settings else [heading]


def settings_grid(part: Part) -> Grid:
    return Grid(
        ["setting", "default", "range", "meaning"],
        [[s.name, spelled(s.default), s.range or "", s.meaning] for s in part.settings],
    )
