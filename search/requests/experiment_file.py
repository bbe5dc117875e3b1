"""Experiment files: TOML with flags at the top, then `[set]`, `[ranges]` and `[reference]`."""

import re
import stat
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from search.requests.base import Option, as_list, at_home
from spaces.errors import InputError, require_known
from spaces.registry import BUILT_IN
from spaces.settings import Params
from spaces.shared import SharedSettings
from storage.url import hide_passwords

MAX_BYTES = 100_000
QUOTED_LENGTH = 200
MAX_DEPTH = 20  # of lists, tables and dotted keys
# tomllib's time and memory grow with the square of a key's parts, so it must not see such a key.
KEY_PART = r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*)"""
DEEP_KEY = re.compile(f"{KEY_PART}{{{MAX_DEPTH}}}")
TOO_DEEP = f"Its lists or tables are nested more than {MAX_DEPTH} deep."
RECIPE_HEADING = "# Train and score it with: "
TOO_LARGE = "It holds a whole number of more than 64 bits."  # which TOML does not promise to read


@dataclass(frozen=True)
class ExperimentFile:
    path: Path = Path()
    flags: dict[str, str | list[str]] = field(default_factory=dict)  # as if typed, by option
    settings: Params = field(default_factory=dict)
    ranges: dict[str, object] = field(default_factory=dict)
    reference: Params = field(default_factory=dict)  # as --reference

    @classmethod
    def read(cls, path: Path, options: Sequence[Option]) -> Self:
        try:
            return cls._parse(path, _load(path), options)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def values(self, options: Iterable[Option]) -> dict[str, Any]:
        """Return what it says for these options, with its paths resolved from its own folder."""
        try:
            return {o.name: self._value_of(o) for o in options if o.name in self.flags}
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _value_of(self, option: Option) -> Any:
        given, folder = self.flags[option.name], self.path.parent
        if isinstance(given, list) and not option.is_list:
            raise InputError(f"{option.name} takes one value for this command.")
        values = as_list(given)
        if option.locate:  # a path from Windows has backslashes
            values = at_home(values)
            paths = (p if (folder / p).exists() else p.replace("\\", "/") for p in values)
            try:
                values = [option.locate(path, folder) for path in paths]
            except OSError as error:  # too long
                raise InputError(f"{option.name} is no usable path: {error}") from None
        return option.checked(values if option.is_list else values[0])

    @classmethod
    def _parse(cls, path: Path, document: dict[str, Any], options: Sequence[Option]) -> Self:
        # A key is an option's name or its flag, with _ or -.
        known_flags = {
            key: o.name for o in options for key in (o.flag[2:].replace("-", "_"), o.name)
        }
        lists = {option.name for option in options if option.is_list}
        tables = {name: document.pop(name, {}) for name in ("set", "ranges", "reference")}
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{name} must be a table: write [{name}] on a line of its own.")
        flags: dict[str, str | list[str]] = {}
        for key, value in document.items():
            flag = key.replace("-", "_")
            if key in SharedSettings.model_fields or key.partition(".")[0] in BUILT_IN:
                raise InputError(f"{key} is a setting. Put it under [set] or [ranges].")
            require_known("key", flag, [*known_flags, *tables])
            flag = known_flags[flag]
            if flag in lists and flag not in flags and isinstance(value, list):
                flags[flag] = list(map(str, value))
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
        return cls(path, flags, settings, ranges, _flatten(tables["reference"]))


def _load(path: Path) -> dict[str, Any]:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # a pipe or a device may never end
        raise InputError("It is not a regular file.")
    if status.st_size > MAX_BYTES:
        raise InputError(f"It is larger than {MAX_BYTES} bytes.")
    text = path.read_text(encoding="utf-8-sig")
    if DEEP_KEY.search(text):
        raise InputError(TOO_DEEP)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The quoted line shows what an editor hides, such as a no-break space.
        lines = hide_passwords(text).split("\n")
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = f" in {lines[int(place[1]) - 1][:QUOTED_LENGTH]!r}" if place else ""
        raise InputError(
            f"It is not valid TOML: {error}{line}. Text needs quotes, and a path with "
            "backslashes single quotes."
        ) from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError:  # int() refuses thousands of digits
        raise InputError(TOO_LARGE) from None
    _check_value(document)
    if text.startswith(RECIPE_HEADING) and _leaves_out_settings(document.get("set")):
        document.setdefault("as_published", True)  # or today's defaults would be added to it
    return document


def _leaves_out_settings(settings: object) -> bool:
    """An earlier release's saved recipe lacks those that were switched off, or did not exist."""
    return isinstance(settings, dict) and "decay" not in settings


def _check_value(value: object, depth: int = 0) -> None:
    """Refuse what could not even be quoted in a message, stored, or looked up as a path."""
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError(TOO_LARGE)
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"{value!r} holds a null character.")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_value(inner, depth + 1)


def _flatten(table: Mapping[str, Any]) -> dict[str, Any]:
    """Join nested keys: TOML reads `ldam.scale = 16` as a table `ldam`, unless it is quoted."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_technique = (
            isinstance(value, dict) and "." not in key and key not in SharedSettings.model_fields
        )
        entries = {f"{key}.{k}": v for k, v in value.items()} if is_technique else {key: value}
        twice = entries.keys() & flat.keys()
        if twice:
            raise InputError(f"{min(twice)} is given twice.")
        flat |= entries
    return flat
