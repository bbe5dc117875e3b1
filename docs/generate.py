"""Write the reference pages from the code: `make docs`. A test fails while they are out of date."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import search
from search import records
from search.render.parts import settings_table
from search.requests.base import REQUIRED, Option

# In this order, each example builds on those before it.
FUNCTIONS = {
    "Searching and comparing": "start benchmark run",
    "Reading results": "status trials best baseline report save_recipe",
    "Models": "fit save_model load_model predict evaluate learn export",
    "Data and methods": "check_data cache list_parts check_method",
    "Workers and studies": "cancel retry worker delete dashboard",
}
TRAINING = ("start", "benchmark", "run")
NOTE = "<!-- Written by `make docs`. Edit the code, and not this page. -->"

API_OPENING = """\
Each function does what a [command](commands.md) does, and each argument is that command's flag.
[From Python](commands.md#from-python) is the introduction. The examples run in order, in one
folder. There `images` is a [dataset folder](data.md#your-own-images), and `more` has a folder for
one more class.

```python
import search
```"""
ERRORS = """\
| Error | Means |
|---|---|
| `InputError` | An argument, a file or the dataset is wrong. The message names the remedy |
| `UnreadableImages` | An `InputError` that comes after all other images are done. Its `problems` \
has a sentence for each bad path. From `predict` and `evaluate`, its `result` is what \
`skip_bad=True` returns |
| `StorageError` | The database cannot be used |
| `WorkerError` | This machine cannot train. The unfinished jobs stay queued |
| `JobFailed` | A training in this process failed, as when it diverges |"""
SETTINGS_OPENING = """\
`search list` prints these tables, with your [plugins](plugins.md) too. Fix a setting with
`--set ldam.scale=16`, or change its range in an [experiment file](commands.md#experiment-files).

A setting without a range keeps its default in a search. "log" is a log-uniform range, and "log from
1" is log-uniform in the distance from 1. The settings under `joint` are the
shared settings, which every method has."""


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)


def options_table(options: Iterable[Option]) -> str:
    def row(option: Option) -> list[str]:
        has_flag = option.on_command_line and not option.is_argument
        default = "required" if option.default is REQUIRED else f"`{option.default!r}`"
        flag = f"`{option.flag}`" if has_flag else ""
        return [f"`{option.name}`", flag, option.default_text or default, option.help]

    return table(["Argument", "Flag", "Default", "Meaning"], map(row, options))


def function_section(name: str, common: Sequence[Option]) -> list[str]:
    function = getattr(search, name)
    text, _, example = function.__doc__.partition("\n\nArgs:")[0].partition("\n\nExample:\n")
    signature = inspect.signature(function)
    leading = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    shown = [f"*{p.name}" if p.kind is p.VAR_POSITIONAL else p.name for p in leading]
    returns = re.sub(r"\w+\.", "", inspect.formatannotation(signature.return_annotation))
    options = function.request_type.options().values()
    own = [option for option in options if name not in TRAINING or option not in common]
    blocks = [f"### {name}", f"`search.{name}({', '.join([*shown, '…'])}) -> {returns}`", text]
    if example:
        blocks.append(f"```python\n{textwrap.dedent(example)}\n```")
    blocks.append(options_table(own))
    if name in TRAINING:
        blocks.append("It also takes the [options of all training](#options-of-all-training).")
    return blocks


def model_section() -> list[str]:
    def row(name: str, member: Any) -> list[str]:
        if inspect.isfunction(member):
            given = list(inspect.signature(member).parameters.values())[1:]
            name += f"({', '.join(str(p.replace(annotation=p.empty)) for p in given)})"
        return [f"`{name}`", str(member.__doc__).rstrip(".")]

    members = (row(*entry) for entry in vars(search.Model).items() if not entry[0].startswith("_"))
    return ["### Model", str(inspect.getdoc(search.Model)), table(["Member", "Meaning"], members)]


def record_section(record: Any) -> list[str]:
    source = "".join(map(inspect.getsource, record.__mro__[:-1]))
    declared = {
        name: rest
        for name, *rest in re.findall(r"^    (\w+): ([^=#\n]+).*?(?:# (.*))?$", source, re.M)
    }
    rows = [
        [f"`{field.name}`", f"`{declared[field.name][0].strip()}`", declared[field.name][1]]
        for field in dataclasses.fields(record)
    ]
    rows += [
        [
            f"`{name}{'' if isinstance(member, property) else '()'}`",
            "",
            str(member.__doc__).rstrip("."),
        ]
        for name, member in vars(record).items()
        if not name.startswith("_") and (isinstance(member, property) or inspect.isfunction(member))
    ]
    return [f"### {record.__name__}", record.__doc__, table(["Field", "Type", "Note"], rows)]


def api_page() -> str:
    training = [getattr(search, name).request_type.options().values() for name in TRAINING]
    common = [option for option in training[0] if all(option in own for own in training)]
    blocks = [NOTE, "# API reference", API_OPENING]
    for heading, names in FUNCTIONS.items():
        blocks.append(f"## {heading}")
        blocks += [block for name in names.split() for block in function_section(name, common)]
    blocks += ["## A loaded model", *model_section()]
    blocks += ["## Options of all training", "`start`, `benchmark` and `run` take these."]
    blocks += [options_table(common), "## Errors", ERRORS, "## Records"]
    blocks.append("Records are frozen dataclasses. Later releases may add fields.")
    for record in vars(records).values():
        if dataclasses.is_dataclass(record):
            blocks += record_section(record)
    return "\n\n".join(blocks) + "\n"


def settings_page() -> str:
    blocks, kind = [NOTE, "# Settings", SETTINGS_OPENING], None
    for part in search.list_parts():
        if part.plugin:
            continue
        if part.kind != kind:
            blocks.append(f"## Kind: {(kind := part.kind)}")
        blocks += [f"### {part.name}", *([f"From {part.paper}."] if part.paper else [])]
        if part.settings:
            grid = settings_table(part)
            rows = ([f"`{name}`", *map(str, rest)] for name, *rest in grid.rows)
            blocks.append(table(list(map(str.capitalize, grid.headers)), rows))
    return "\n\n".join(blocks) + "\n"


PAGES = {"api.md": api_page, "settings.md": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
