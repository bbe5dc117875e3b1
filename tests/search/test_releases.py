"""Databases written by earlier releases (see releases/keep.py) open whole, and can be worked on."""

import gzip
import json

import optuna
import pytest

import search
from storage.database import Database
from storage.mirror import Mirror
from storage.schema import VERSION
from tests.support import ROOT
from tests.support.releases import holds, restore
from tests.support.scripted import work_off

pytestmark = pytest.mark.slow

RELEASES = sorted((ROOT / "tests/releases").glob("[0-9]*"))


def test_this_release_has_left_its_databases():
    assert RELEASES[-1].name.startswith(VERSION)


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_database_shows_what_it_showed_and_its_studies_resume(cli, url, release):
    kind = "sqlite" if url.startswith("sqlite") else "postgres"
    shown = gzip.decompress((release / f"{kind}.json.gz").read_bytes())
    restore(release / f"{kind}.sql.gz", url)

    for command, expected in json.loads(shown).items():
        words = command.split() + ["finished"] * (command in ("trials", "best"))
        assert holds(cli(*words, "--json", "--storage", url).json, expected), command

    if kind == "sqlite":  # a report is the same from either
        assert "The winner is " in cli("report", "finished", "--out", "out", "--storage", url).out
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
