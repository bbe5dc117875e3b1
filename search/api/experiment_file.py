"""Experiment files: TOML with flags at the top, then `[set]` and `[ranges]`."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import tomli_w

from search.analysis.results import StudyResults
from spaces.errors import InputError, require_known
from spaces.experiment import CHOICES, NO_WEIGHTS
from spaces.registry import BUILT_IN
from spaces.settings import Params
from spaces.shared import SharedSettings

MAX_BYTES = 100_000
LIST_FLAGS = ("new_classes", "methods", "seeds", "epochs")


@dataclass(frozen=True)
class ExperimentFile:
    flags: dict[str, str | list[str]] = field(default_factory=dict)  # as if typed, with _ for -
    settings: Params = field(default_factory=dict)
    ranges: dict[str, object] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, known_flags: Collection[str]) -> Self:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"It is larger than {MAX_BYTES} bytes.")
            return cls._parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), known_flags)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path} is not valid TOML: {error}. Text needs quotes, and a path with "
                "backslashes single quotes."
            ) from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def _parse(cls, document: dict[str, Any], known_flags: Collection[str]) -> Self:
        tables = {name: document.pop(name, {}) for name in ("set", "ranges")}
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{name} must be a table: write [{name}] on a line of its own.")
        flags: dict[str, str | list[str]] = {}
        for key, value in document.items():
            flag = key.replace("-", "_")
            if key in SharedSettings.model_fields or key.partition(".")[0] in BUILT_IN:
                raise InputError(f"{key} is a setting. Put it under [set] or [ranges].")
            require_known("key", flag, [*known_flags, *tables])
            if flag in LIST_FLAGS and flag not in flags and isinstance(value, list):
                flags[flag] = [*map(str, value)]
                continue
            if flag in flags or not isinstance(value, str | int | float):
                raise InputError(f"{key} takes one value: text, a number, true or false.")
            flags[flag] = str(value)

        settings = _flatten(tables["set"])
        ranges = _flatten(tables["ranges"])
        for key in settings.keys() | ranges.keys():
            if key.replace("-", "_") in known_flags:
                raise InputError(f"{key} belongs at the top of the file, above the first [table].")
            if key in settings and key in ranges:
                raise InputError(f"{key} is under both [set] and [ranges]. Keep one.")
        return cls(flags, settings, ranges)


def _flatten(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `ldam.scale = 16` as a table `ldam`, and `"ldam.scale" = 16` as one key."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_technique = (
            isinstance(value, dict) and "." not in key and key not in SharedSettings.model_fields
        )
        entries = {f"{key}.{k}": v for k, v in value.items()} if is_technique else {key: value}
        if twice := entries.keys() & flat.keys():
            raise InputError(f"{min(twice)} is given twice.")
        flat |= entries
    return flat


def recipe_toml(results: StudyResults, row: str | None = None) -> str:
    """The best recipe, as a file that `search run --config` trains and scores on the test set."""
    study = results.definition
    if results.comparison or row is not None:
        chosen = results.row(row)
        method, params = chosen.recipe.method, chosen.recipe.to_params()
        runs, is_tested = [own.run for own in chosen.outcomes], study.objective in chosen.metrics
        experiment, seeds = runs[0].experiment, [run.seed for run in runs]
    else:
        best = results.best()
        method, params, is_tested = best.method, best.params, best.split == "test"
        experiment, seeds = study.experiment, study.test_seeds if is_tested else [study.seed]
    flags = {"dataset": experiment.dataset, "weights": NO_WEIGHTS}
    flags |= experiment.model_dump(include=set(CHOICES) - {"validation"})
    comment = "# Train and score it with: search run --config THIS_FILE\n"
    if is_tested:
        comment += f"# The reported means are over --seed {', '.join(map(str, seeds))}.\n"
    return comment + tomli_w.dumps({"method": method, **flags, "seed": seeds[0], "set": params})
