"""Read a stored study's definition, whichever kind it is."""

from typing import Any

from spaces.benchmark import BenchmarkDefinition
from spaces.fit import FitDefinition
from spaces.study import SearchDefinition, StudyDefinition

KINDS: dict[str, type[StudyDefinition]] = {
    "search": SearchDefinition,
    "benchmark": BenchmarkDefinition,
    "fit": FitDefinition,
}


def parse_definition(stored: dict[str, Any]) -> StudyDefinition:
    return KINDS[stored["kind"]].from_stored(stored)
