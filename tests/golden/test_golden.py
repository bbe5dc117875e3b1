"""What release bd119c1 promised: job keys, sampled settings, flags, JSON and the Python API.

Each case is compared with a file beside this one, which that release wrote. A later release may
add flags, fields and names, and change nothing. A new case writes its file on its first run.
"""

import dataclasses
import gzip
import inspect
import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import typer

import search
from search import plugins
from search.cli import app
from storage.database import Database
from storage.queue import Scope, claim
from tests.support.releases import restore
from tests.support.scripted import finish, merit, work_off

HERE = Path(__file__).parent
RANGES = """
[set]
ldam.drw = false
[ranges]
ldam.scale = { low = 2, high = 4 }
batch_size = { choices = [32, 64] }
lr = { default = 0.01 }
"""
COMMANDS = {
    "resampling": "start --taxonomy resampling --trials 9",
    "reweighting": "start --taxonomy reweighting",
    "optimizer": "start --taxonomy optimizer --trials 4 --seed 7 --objective harmonic",
    "combination": "start --taxonomy combination --trials 8",
    "head": "start --taxonomy head --trials 6",
    "control": "start --method joint --trials 4 --shots 3 --split-seed 2 --validation rehearsal",
    "fscil": "start --method yourself --trials 3",
    "ranges": "start --taxonomy reweighting --trials-per-method 2 --config ranges.toml",
    "halving": "start --taxonomy reweighting --trials 9 --halving --epochs 27",
    "all": "start --taxonomy all --trials 4",
    "all-halving": "start --taxonomy all --trials 3 --halving --epochs 27 --no-head",
    "benchmark": "benchmark --seeds 1 --methods joint,joint-paper,prototype,cec,fact,teen,s3c,"
    "warp,savc,limit,yourself",
    "benchmark-tuned": "benchmark --methods joint,joint-full,ldam+class-mean,teen --seeds 1,2 "
    "--epochs 1,2 --tune 2 --vary-shots --joint-data all",
}
EXTENDED_BY_DEFAULT = ("all", "all-halving", "head")  # a new one; a stored one resumes as it was
HALF_FINISHED = {"all": 2, "all-halving": 1, "benchmark-tuned": 0}  # after so many rounds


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


def accuracy(job, recipe):
    """It differs by recipe, seed and session. One test run of the winner fails."""
    if (job.split, getattr(job, "seed", None), "ldam" in recipe.method) == ("test", 6, True):
        return None if job.sessions == 2 else 50
    tuned = int(1000 * sum(v for v in recipe.to_params().values() if type(v) is float)) % 3
    return merit(recipe) + tuned + getattr(job, "seed", 0) * len(recipe.method) % 4


def queue(cli, case, *more):
    Path("ranges.toml").write_text(RANGES)
    output = cli(*shlex.split(COMMANDS[case]), "--name", "s", "--workers", 0, *more)
    assert output.code == 0, output.err


def stored_search(cli):
    """Every job's key by its place, the settings of every trial, and the answer."""
    found = {}
    with closing(sqlite3.connect("fscil-search.db")) as connection:
        for study, role, key in connection.execute(
            "SELECT name, role, key FROM search_jobs JOIN search_studies s ON s.id = study_id "
            "ORDER BY position, role, number"
        ):
            found.setdefault(f"keys of {study}, {role}", []).append(key[:16])
    for trial in cli("trials", "s", "--json").json:
        if trial["split"] == "validation" and trial["seed"] in (None, 0, 1, 7):
            found[f"{trial['study']} {trial['number']}"] = [trial["method"], trial["params"]]
    best = cli("best", "s", "--json").json
    if best["baseline"]:
        best["baseline"] = {key: best["baseline"][key] for key in ("method", "params", "value")}
    return found | {f"best {key}": value for key, value in best.items()}


@pytest.mark.parametrize("case", COMMANDS)
def test_a_command_makes_the_same_jobs_and_reaches_the_same_answer(cli, case):
    queue(cli, case, "--as-published", *["--paper-only"] * (case in EXTENDED_BY_DEFAULT))
    work_off(accuracy)
    assert_pinned(case, stored_search(cli))


@pytest.mark.parametrize("case", HALF_FINISHED)
def test_a_half_finished_search_finishes_under_the_command_that_started_it(cli, case):
    dump = HERE / f"{case}.half-finished.sql.gz"
    if not dump.exists():
        queue(cli, case)
        work_off(accuracy, rounds=HALF_FINISHED[case])
        with Database() as db:
            for _ in range(3):
                finish(claim(db, "scripted", Scope()), accuracy)
        with closing(sqlite3.connect("fscil-search.db")) as connection:
            dump.write_bytes(gzip.compress("\n".join(connection.iterdump()).encode(), mtime=0))
        pytest.fail(f"Wrote {dump}. Run the test again.")

    restore(dump, None)
    before = search.status("s")[0]
    assert (before.complete > 0, before.waiting > 0) == (True, True)
    queue(cli, case)
    assert search.status("s")[0] == before
    work_off(accuracy)
    assert_pinned(case, stored_search(cli))


def test_every_flag_is_still_there_with_its_default():
    def describe(command, words):
        for name, inner in getattr(command, "commands", {}).items():
            yield from describe(inner, f"{words} {name}")
        arguments = [param for param in command.params if param.param_type_name == "argument"]
        yield words, [{"required": a.required, "count": a.nargs} for a in arguments]
        for param in command.params:
            for flag in [] if param in arguments else [*param.opts, *param.secondary_opts]:
                kept = ("default", "required", "multiple", "is_flag")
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
    one = ("--trials", 1, "--workers", 1, "--as-published")  # a warm-up would be one more column
    cli("start", "--method", "ldam", "--name", "s", *one, *small)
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
