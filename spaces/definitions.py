"""Read a stored study's definition, whichever kind it is."""

from typing import Any

from spaces.benchmark import BenchmarkDefinition
from spaces.fit import FitDefinition
from spaces.study import SearchDefinition, StudyDefinition


def parse_definition(stored: dict[str, Any]) -> StudyDefinition:
    if "backbones" in stored:
        return FitDefinition.from_stored(stored)
    is_benchmark = "runs" in stored or "benchmark" in stored
    return (BenchmarkDefinition if is_benchmark else SearchDefinition).from_stored(stored)
