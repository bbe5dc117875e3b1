"""What all requests share: their options, and how given values are checked."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Self, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from spaces.errors import InputError
from spaces.settings import explain

REQUIRED: Any = inspect.Parameter.empty  # in place of a default
COMMA = re.compile(r",(?![^][]*\])")  # but not in brackets, which hold a row's settings


@dataclass(frozen=True)
class Option:
    """Annotates a request's field. The last three attributes are filled in from that field."""

    help: str
    flags: tuple[str, ...] = ()  # where they are not the field's name
    metavar: str | None = None
    default_text: str | None = None  # what None stands for
    panel: str | None = None  # its group in --help, if the command has common options
    is_argument: bool = False  # on the command line it takes no flag
    on_command_line: bool = True
    in_file: bool = True
    excludes: str | None = None  # giving this option displaces that one from an experiment file
    parse: Callable[[Any], Any] | None = None  # from the forms that people give to the field's type
    locate: Callable[[str, Path], object] | None = None  # a path, from the experiment file's folder
    name: str = ""
    annotation: Any = None
    default: Any = REQUIRED

    @property
    def types(self) -> list[Any]:
        """The alternatives of its type, without None and without constraints."""
        return [kind for kind in _alternatives(self.annotation) if kind is not NoneType]

    @property
    def is_list(self) -> bool:
        return get_origin(self.types[0]) in (Sequence, Mapping)

    @property
    def flag(self) -> str:
        return self.flags[0] if self.flags else f"--{self.name.replace('_', '-')}"

    @property
    def described(self) -> str:
        """Its help, followed by its default if it has one to speak of."""
        is_plain = self.default is REQUIRED or self.default is None or self.default is False
        default = self.default_text or (None if is_plain else self.default)
        return self.help if default is None else f"{self.help} Default: {default}."

    def checked(self, value: Any) -> Any:
        """Return a given value in the field's type, or say what is wrong with it."""
        is_sequence = get_origin(self.types[0]) is Sequence
        parse = self.parse or (as_list if is_sequence else _as_path)
        value = parse(value)
        if Path in self.types or self.types[0] == Sequence[str | Path]:
            value = at_home(value)
        if isinstance(value, bool) and self.types[0] in (int, float):  # pydantic would read 1
            raise InputError(f"{self.name} cannot be {value}: it should be a number.")
        try:
            return TypeAdapter(self.annotation).validate_python(value)
        except ValidationError as error:
            raise InputError(explain(self.name, error.errors()[0])) from None

    def as_words(self, value: object) -> list[str]:
        """Spell a value as it is typed on the command line."""
        if value is True or (value is False and self.default is not False):
            return [self.flag if value else self.flag.replace("--", "--no-", 1)]
        if isinstance(value, Mapping):
            value = [f"{key}={setting}" for key, setting in value.items()]
        values = value if isinstance(value, list | tuple) else [value]
        return [w for v in values if v is not None and v is not False for w in (self.flag, str(v))]


@dataclass(frozen=True, kw_only=True)
class Request:
    common: ClassVar[tuple[str, ...]] = ()  # the few options that --help opens with

    @classmethod
    @cache
    def options(cls) -> Mapping[str, Option]:
        """Return its options by name: the positional ones, this class's, and the inherited ones."""
        hints = get_type_hints(cls, include_extras=True)
        fields = inspect.signature(cls).parameters
        names = [name for name, field in fields.items() if field.kind is not field.KEYWORD_ONLY]
        names += [name for owner in cls.__mro__ for name in inspect.get_annotations(owner)]
        return {
            name: replace(mark, name=name, annotation=hints[name], default=fields[name].default)
            for name in dict.fromkeys(names)
            for mark in getattr(hints[name], "__metadata__", ())
            if isinstance(mark, Option)
        }

    @classmethod
    def build(cls, given: Mapping[str, Any]) -> Self:
        """Check the options that were given. None counts as not given."""
        options = cls.options()
        values = {n: options[n].checked(value) for n, value in given.items() if value is not None}
        for name, option in options.items():
            if option.default is REQUIRED and name not in values:
                raise InputError(f"{name} is required.")
        return cls(**values)

    @classmethod
    def as_words(cls, values: Mapping[str, object]) -> list[str]:
        """Spell those of the values that are its options as flags."""
        options = (option for name, option in cls.options().items() if name in values)
        return [word for option in options for word in option.as_words(values[option.name])]

    def values_for(self, model: type[BaseModel]) -> dict[str, Any]:
        """Return the options that this model has a field of the same name for."""
        return {name: getattr(self, name) for name in self.options() if name in model.model_fields}


def as_list(value: Any) -> list[Any]:
    is_single = isinstance(value, str | os.PathLike) or not hasattr(value, "__iter__")
    return [_as_path(entry) for entry in ([value] if is_single else value)]


def split_at_commas(given: Any) -> list[Any]:
    """Read one or more lists with commas, without repeats. A Path may hold a comma."""
    words: list[str | Path] = []
    for entry in as_list(given):
        words += [entry] if isinstance(entry, Path) else map(str.strip, COMMA.split(str(entry)))
    return list(dict.fromkeys(filter(None, words)))


def at_home(given: Any) -> Any:
    """Expand `~` in a path, or in each of a list. Text stays text, since it may be a name."""
    if isinstance(given, list):
        return list(map(at_home, given))
    if not isinstance(given, str | Path):
        return given
    expanded = os.path.expanduser(given)  # noqa: PTH111 (a file may be called ~1.jpg)
    start, slash, _ = expanded.partition("/")
    if start.startswith("~") and slash and not Path(start).exists():
        raise InputError(f"{given} is no usable path: there is no user {start[1:]!r}.")
    return type(given)(expanded)


def _as_path(value: object) -> object:
    """Leave text as it is, since it may be a name: the dataset "digits" is not the folder."""
    return Path(value) if isinstance(value, os.PathLike) else value


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for inner in get_args(annotation):
            yield from _alternatives(inner)
    else:
        yield annotation
