"""What programs rely on: flags, JSON fields and the Python API.

Each case is compared with a file beside this one. A later release may add flags, fields and names.
To take one away, edit the file and give the upgrade step in CHANGELOG.md.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest
import typer

import search
from search import plugins
from search.cli.commands import app

HERE = Path(__file__).parent


def assert_pinned(name, actual):
    file, actual = HERE / f"{name}.json", json.loads(json.dumps(actual))
    if not file.exists():
        parts = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in actual.items())
        file.write_text("{\n" + ",\n".join(parts) + "\n}\n")
        pytest.fail(f"Wrote {file}. Check it, and run the test again.")
    assert_holds(actual, json.loads(file.read_text()), name)


def assert_holds(new, old, place):
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place} has lost {key}"
            assert_holds(new[key], value, f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for number, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{place}[{number}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), place


def test_every_flag_is_still_there():
    def describe(command, words):
        for name, inner in getattr(command, "commands", {}).items():
            yield from describe(inner, f"{words} {name}")
        arguments = [param for param in command.params if param.param_type_name == "argument"]
        yield words, [{"required": a.required, "count": a.nargs} for a in arguments]
        for param in command.params:
            for flag in [] if param in arguments else [*param.opts, *param.secondary_opts]:
                kept = ("required", "multiple", "is_flag")
                yield f"{words} {flag}", {key: getattr(param, key) for key in kept}

    assert_pinned("flags", dict(describe(typer.main.get_command(app), "search")))


def shape(value):
    if isinstance(value, dict):
        return {key: shape(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [shape(inner) for inner in value[:1]]
    return "number" if type(value) in (int, float) else type(value).__name__


def test_json_and_csv_keep_their_fields(cli, folder):
    small = ("--dataset", folder, "--backbone", "resnet8", "--epochs", 1, "--device", "cpu")
    (folder / "train/one/camera.NEF").write_bytes(b"")
    (folder / "train/one/.DS_Store").write_bytes(b"")
    one = ("--trials", 1, "--workers", 1)
    cli("start", "--method", "ldam", "--name", "s", "--validation", "spare", *one, *small)
    commands = {
        "run": ("run", "--method", "teen", "--save", "model", *small),
        "predict": ("predict", "model", folder / "test/one", "--top", 2),
        "data check": ("data", "check", folder),
        "trials": ("trials", "s"),
        "best": ("best", "s"),
        "status": ("status",),
        "benchmark": ("benchmark", "--methods", "teen", "--seeds", "1,2", "--workers", 1, *small),
        "best of a benchmark": ("best", "images-benchmark"),
    }
    shapes = {name: shape(cli(*words, "--json").json) for name, words in commands.items()}
    for name in ("predict", "trials"):
        shapes[f"{name} --csv"] = cli(*commands[name], "--csv").out.splitlines()[0].split(",")
    assert_pinned("json", shapes)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {
        p.name: {
            "default": getattr(p.default, "__name__", repr(p.default)),  # _empty if it is required
            "position": None if p.kind is p.KEYWORD_ONLY else [place, p.kind.name],
        }
        for place, p in enumerate(found)
    }


def interface(thing):
    if inspect.isfunction(thing):
        return parameters(thing)
    if not inspect.isclass(thing):
        return {}
    ours = [c for c in thing.__mro__ if c.__module__.startswith(("search", "spaces", "trainers"))]
    members = {
        name: parameters(value)
        for owner in reversed(ours)
        for name, value in vars(owner).items()
        if inspect.isfunction(value) and (name in ("__init__", "__call__") or name[0] != "_")
    }
    if dataclasses.is_dataclass(thing):
        return members
    builtins = {c.__name__: True for c in thing.__mro__ if c.__module__ == "builtins"}
    return members | builtins | dict.fromkeys(getattr(thing, "model_fields", ()), True)


@pytest.mark.parametrize("module", [search, plugins], ids=["api", "plugins"])
def test_the_public_names_keep_their_arguments_and_fields(module):
    names = {name: interface(getattr(module, name)) for name in module.__all__}
    assert_pinned(f"python-{module.__name__}", names)
