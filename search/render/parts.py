"""The parts of the registry as text: for `search list`, and for the manual's page of settings."""

from search.records import Part
from search.render.table import Number, Table
from spaces.ranges import spelled


def part_blocks(part: Part) -> list[str | Table]:
    about = [part.kind, part.paper, part.plugin and f"plugin: {part.plugin}"]
    heading = f"{part.name} ({'; '.join(filter(None, about))})"
    return [heading, settings_table(part)] if part.settings else [heading]


def settings_table(part: Part) -> Table:
    return Table(
        ["setting", "default", "range", "meaning"],
        [(s.name, Number(spelled(s.default)), s.range or "", s.meaning) for s in part.settings],
    )
