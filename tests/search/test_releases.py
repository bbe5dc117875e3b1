"""Databases written by earlier releases (see releases/keep.py) open whole, and can be worked on."""

import gzip
import json
import sqlite3
from contextlib import closing

import optuna
import pytest

import search
from storage.database import Database
from storage.mirror import Mirror
from storage.schema import VERSION
from tests.search.test_selection import work_off
from tests.support import ROOT

RELEASES = sorted((ROOT / "tests/releases").glob("[0-9]*"))


def holds(new, old):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_this_release_has_left_its_databases():
    assert RELEASES[-1].name == VERSION


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_database_shows_what_it_showed_and_its_studies_resume(cli, url, release):
    kind = "sqlite" if url.startswith("sqlite") else "postgres"
    shown, sql = (
        gzip.decompress((release / f"{kind}.{suffix}.gz").read_bytes()).decode()
        for suffix in ("json", "sql")
    )
    with Database(url) as db, closing(db.engine.raw_connection()) as raw:
        is_sqlite = isinstance(raw.driver_connection, sqlite3.Connection)
        (raw.cursor().executescript if is_sqlite else raw.cursor().execute)(sql)
        raw.commit()

    for command, expected in json.loads(shown).items():
        words = command.split() + ["finished"] * (command in ("trials", "best"))
        assert holds(cli(*words, "--json", "--storage", url).json, expected), command

    if kind == "sqlite":  # a report is the same from either
        assert (
            "the best is winner: "
            in cli("report", "finished", "--out", "out", "--storage", url).out
        )
    search.start("reweighting", name="unfinished", epochs=1, trials=4, workers=0, storage=url)
    for command in ("cancel", "retry"):
        assert cli(command, "unfinished", "--storage", url).code == 0
    work_off(lambda job, recipe: 50, url)
    with Database(url) as db, Mirror(db).optuna_storage() as storage:
        trials = optuna.load_study(study_name="unfinished", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["FAIL", *["COMPLETE"] * 4]


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_released_model_gives_the_scores_that_it_gave(release):
    for name, scores in json.loads((release / "scores.json").read_text()).items():
        (found,) = search.predict(release / name, release / "image.png", top=10)
        assert dict(found.top) == pytest.approx(scores, abs=1e-4)
