"""What earlier releases stored (see releases/keep.py) opens whole, and says what it said."""

import gzip
import json
import multiprocessing
import os
import shutil
import signal
import sqlite3
import tomllib
from contextlib import closing, nullcontext
from pathlib import Path

import optuna
import pytest
from sqlalchemy import event, update

import search
from search.results.history import read_history
from search.results.results import read_results
from spaces.definitions import parse_definition
from spaces.jobs import parse_job
from storage.database import Database
from storage.migrations.to_0004.settings import Speller
from storage.mirror import Mirror
from storage.schema import VERSION, VERSION_TABLE, studies
from storage.studies import find_study, list_studies
from tests.support import ROOT
from tests.support.folders import write_numbered_folders
from tests.support.releases import holds, restore
from tests.support.scripted import work_off
from trainers.model.file import TrainedModel

pytestmark = pytest.mark.slow

KEPT = ROOT / "tests/releases"
RELEASES = sorted(folder.parent for folder in KEPT.glob("[0-9]*/sqlite.json.gz"))
EACH_SCHEMA = [*{release.name[:4]: release for release in RELEASES}.values()]
WITH_WEIGHTS = [folder.parent for folder in sorted(KEPT.glob("*/saved.json"))]
DUMPS_WITH_WEIGHTS = [dump for kept in WITH_WEIGHTS for dump in sorted(kept.glob("*.sql.gz"))]


def each(releases):
    return pytest.mark.parametrize("release", releases, ids=lambda folder: folder.name)


def restored(release, url):
    """Fill the database, and return what the release printed of it, by command."""
    kind = "sqlite" if url.startswith("sqlite") else "postgres"
    restore(release / f"{kind}.sql.gz", url)
    shown = json.loads(gzip.decompress((release / f"{kind}.json.gz").read_bytes()))
    return {f"{c} finished" if c in ("trials", "best") else c: out for c, out in shown.items()}


def assert_shows(cli, url, release, shown):
    for command, expected in shown.items():
        found = cli(*command.split(), "--json", "--storage", url).json
        if command == "status":  # an upgrade stops what is unfinished
            found, expected = ([s for s in each if s["finished"]] for each in (found, expected))
        # Release 0003 added fields. Since then, a study's results are the same to the letter.
        is_exact = command != "status" and release.name >= "0003"
        assert found == expected if is_exact else holds(found, expected), command


def test_this_release_has_left_its_databases():
    assert RELEASES[-1].name.startswith(VERSION)


@each(RELEASES)
def test_a_released_database_shows_what_it_showed(cli, url, release):
    assert_shows(cli, url, release, restored(release, url))


@each(RELEASES)
def test_every_setting_of_a_released_study_is_stored_and_none_is_left_to_a_default(release):
    """This fails once a setting or a field is added without a migration that gives its value."""
    restore(release / "sqlite.sql.gz", None)
    with Database() as db:
        db.set_up()
        histories = [read_history(db, study) for study in list_studies(db) if not study.stage]
    for history in histories:
        stored = history.root.definition
        assert parse_definition(stored).model_dump(mode="json") == stored
        for row in (row for row in history.jobs if row.spec["kind"] != "weights"):
            job = parse_job(row.spec)
            assert job.model_dump(mode="json") == row.spec
            assert job.kind == "generator" or job.recipe().to_params() == job.params


@each(EACH_SCHEMA)
def test_a_released_search_has_its_report(cli, release):
    restore(release / "sqlite.sql.gz", None)
    assert cli("report", "finished", "--out", "out").code == 0
    winner = search.best("finished")
    (row,) = (
        line
        for line in Path("out/tables/comparison.csv").read_text().splitlines()
        if "winner" in line
    )
    assert winner.method in row
    assert f"{winner.metrics['aacc']:.1f}" in row


@each(EACH_SCHEMA[:-1])
def test_an_upgrade_stops_an_unfinished_study_and_keeps_its_results(cli, url, release):
    restored(release, url)
    assert "stopped by an upgrade" in cli("status", "--storage", url).out
    again = ("start", "--taxonomy", "reweighting", "--epochs", 1, "--trials", 4, "--workers", 0)
    for command in (("retry", "unfinished"), (*again, "--name", "unfinished")):
        refusal = cli(*command, "--storage", url)
        assert (refusal.code, "was stopped by an upgrade" in refusal.err) == (2, True)

    assert cli(*again, "--name", "new", "--storage", url).code == 0
    work_off(lambda job, recipe: 50, url)
    assert search.status("new", storage=url)[0].complete == 4
    with Database(url) as db, Mirror(db).optuna_storage() as storage:
        trials = optuna.load_study(study_name="unfinished", storage=storage).trials
    states = [trial.state for trial in search.trials("unfinished", storage=url)]
    assert [trial.state.name for trial in trials] == states == ["FAIL", *["WAITING"] * 3]
    for name in ("unfinished", "finished"):
        search.delete(name, storage=url)


@each(EACH_SCHEMA[:-1])
def test_no_command_converts_a_database_under_an_older_worker(cli, url, release):
    def lease_until(time):
        with Database(url) as db, db.transaction() as connection:
            connection.exec_driver_sql(f"UPDATE search_jobs SET lease_expires_at = {time}")
            return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()

    restored(release, url)
    before = lease_until(10**11)
    assert "older release are running unfinished" in cli("status", "--storage", url).err
    assert lease_until(0) == before
    assert cli("status", "--storage", url).code == 0


def test_the_command_that_finished_a_study_shows_it_again_and_no_other_adds_to_it(cli):
    restore(KEPT / "0003-2/sqlite.sql.gz", None)
    then = ("--epochs", 1, "--validation", "spare", "--objective", "gacc_last")
    command = ("start", "--taxonomy", "all", *then, "--name", "finished", "--trials")
    assert "The winner is " in cli(*command, 2).out
    assert "takes no more runs" in cli(*command, 3).err
    queued = cli("benchmark", "--methods", "study:finished", *then, "--workers", 0)
    assert queued.code == 0, queued.err


@each(EACH_SCHEMA[:-1])
def test_a_search_that_was_stopped_before_its_verdict_keeps_its_test_results(cli, release):
    rows = []
    for name in ("finished", "stopped"):
        restore(release / "sqlite.sql.gz", url := f"sqlite:///{name}.db")
        if name == "stopped":
            with closing(sqlite3.connect("stopped.db")) as connection, connection:
                reopen = "UPDATE search_studies SET verdict = NULL, is_open = 1 WHERE name = ?"
                connection.execute(reopen, ["finished"])
        with Database(url) as db:
            rows.append(read_results(db, "finished").history.rows)
    assert rows[1] == rows[0]
    verdict = search.best("finished", storage="sqlite:///finished.db").verdict
    assert {row.role: row.trials for row in rows[1][1:]} == {
        c.role: c.trials for c in verdict.contenders
    }
    assert "Nothing has been scored" not in cli("best", "finished", "--storage", url).out


def upgrade_until_killed(url, statements):
    """Die after so many of the statements that write."""
    written = []

    def count(connection, cursor, statement, *_):
        written.extend([statement] if "UPDATE search_" in statement else [])
        if len(written) == statements:
            os.kill(os.getpid(), signal.SIGKILL)

    with Database(url) as db:
        event.listen(db.engine, "after_cursor_execute", count)
        db.set_up()


@each(EACH_SCHEMA[:-1])
def test_an_upgrade_that_is_killed_half_way_loses_nothing(cli, url, release):
    shown = restored(release, url)
    upgrade = multiprocessing.get_context("fork").Process(
        target=upgrade_until_killed, args=(url, 40)
    )
    upgrade.start()
    upgrade.join()
    assert upgrade.exitcode == -signal.SIGKILL
    with Database(url) as db:
        assert db._version() == release.name[:4]
    assert_shows(cli, url, release, shown)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("trainers.run.job.run_job", lambda *_: pytest.fail("It trained again."))


@pytest.mark.parametrize("dump", DUMPS_WITH_WEIGHTS, ids=lambda dump: str(dump.relative_to(KEPT)))
def test_kept_weights_give_the_model_that_they_gave(request, dump, no_training):
    restore(dump, url := request.getfixturevalue(f"{dump.name.partition('.')[0]}_url"))
    write_numbered_folders("numbered")
    for row, scores in json.loads(dump.with_name("saved.json").read_text()).items():
        model = search.save_model("weights", f"{row}.model", row=row, data_root=".", storage=url)
        (found,) = search.predict(model, dump.with_name("image.png"), top=10)
        assert dict(found.top) == pytest.approx(scores, abs=1e-4)


def test_kept_weights_are_saved_though_their_folder_is_split_otherwise_now(cli, no_training):
    restore(KEPT / "0002-weights/sqlite.sql.gz", None)
    (write_numbered_folders("numbered") / "2/19.png").unlink()
    saving = cli("best", "weights", "--row", "teen", "--save", "model", "--data-root", ".")
    assert "is now split otherwise" in saving.err
    assert search.load_model("model").class_names == ("1", "10", "2", "11", "4")


@pytest.mark.parametrize(("reading", "order"), [(1, ["10", "7", "9"]), (2, ["7", "9", "10"])])
def test_a_released_study_without_test_runs_has_its_classes_in_the_datasets_order(reading, order):
    stored = {"dataset": "photos", "precision": "mixed", "task_sizes": [4, 2, 1]}
    stored |= {"reading": reading, "new_classes": ["9,10, 7"]}
    assert Speller([], []).experiment(stored)["new_classes"] == order


def test_a_released_study_keeps_its_order_of_classes_and_its_subfolders():
    restore(KEPT / "0002-weights/sqlite.sql.gz", None)  # it was given --new-classes 4,11
    recipe = search.save_recipe("weights", "teen.toml", row="teen")
    assert tomllib.loads(recipe.read_text())["new_classes"] == ["11", "4"]
    root = write_numbered_folders("numbered")
    before = search.save_model("weights", "before", row="teen", data_root=".")
    for number, file in enumerate(sorted((root / "2").iterdir())):
        os.renames(file, file.parent / f"day {number % 2}" / file.name)
    after = search.save_model("weights", "after", row="teen", data_root=".")
    assert after.read_bytes() == before.read_bytes()


@pytest.mark.parametrize("reads_folder_otherwise", [False, True])
def test_a_sealed_study_saves_the_same_model_and_knows_changed_images(
    folder, reads_folder_otherwise
):
    shutil.rmtree(folder / "index_list")
    small = {"seeds": 1, "epochs": 1, "backbone": "resnet8", "workers": 1}
    search.benchmark("class-mean", name="b", dataset=folder, base_classes=5, **small)
    before = search.save_model("b", "before").read_bytes()
    with Database() as db, db.transaction() as connection:
        definition = find_study(db, "b").definition | {
            "reads_folder_otherwise": reads_folder_otherwise
        }
        connection.execute(update(studies).values(sealed=True, definition=definition))
    assert search.save_model("b", "after").read_bytes() == before
    (folder / "train/one/00.png").unlink()
    refusal = pytest.raises(search.InputError, match="other training images")
    with nullcontext() if reads_folder_otherwise else refusal:
        search.save_model("b", "changed")


@each([release for release in WITH_WEIGHTS if release.name >= "0003"])
def test_a_released_recipe_still_trains_what_its_study_did(release, monkeypatch):
    restore(release / "sqlite.sql.gz", None)
    monkeypatch.setattr("search.api.run._train", lambda request, job, *_: job)
    for file in release.glob("*.toml"):
        now = search.save_recipe("weights", file.name, row=file.stem)
        # The release left this line out where a recipe had all of its defaults.
        Path("usual.toml").write_text(file.read_text().replace("as_published = true\n", ""))
        jobs = [search.run(config=each, precision="float32") for each in (file, "usual.toml", now)]
        assert jobs[0] == jobs[1] == jobs[2]


@each([folder.parent for folder in sorted(KEPT.glob("*/scores.json"))])
def test_a_released_model_gives_the_scores_that_it_gave(release):
    for name, scores in json.loads((release / "scores.json").read_text()).items():
        (found,) = search.predict(release / name, release / "image.png", top=10)
        assert dict(found.top) == pytest.approx(scores, abs=1e-4)


def test_a_released_model_keeps_its_decoder_and_its_precision_on_a_processor():
    first, second = (
        TrainedModel.load(KEPT / file, "cpu").card
        for file in ("0002/teen.safetensors", "0003/fit.safetensors")
    )
    assert (first.experiment.loader, first.experiment.precision) == ("plain", "float32")
    assert (second.experiment.loader, second.params["solver"]) == ("drafting", "sgd")
