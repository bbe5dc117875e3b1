"""A database that also holds other people's Optuna studies, or another program's tables."""

import optuna
import pytest
from sqlalchemy import inspect, text

import search
from search.render.dashboard_storage import ShownStudies
from storage.control import delete_search
from storage.database import Database
from storage.migrations.to_0004.optuna_marks import mark_optuna_copies
from storage.mirror import Mirror
from storage.studies import find_study
from tests.support import ROOT
from tests.support.releases import restore
from tests.support.scripted import work_off
from tests.support.studies import queue_study


def execute(url, *statements):
    with Database(url) as db, db.transaction() as connection:
        results = [connection.execute(text(statement)) for statement in statements]
        return results[-1].scalars().all() if results[-1].returns_rows else None


@pytest.fixture
def theirs(sqlite_url):
    """Optuna's own storage."""
    storage = optuna.storages.RDBStorage(sqlite_url)
    yield storage
    storage.engine.dispose()


def add_foreign(storage, name):
    study = optuna.create_study(study_name=name, storage=storage)
    study.set_user_attr("experiment", "mine")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)
    return study


def contents(storage):
    return [
        (own.study_name, own.user_attrs, own.system_attrs, storage.get_all_trials(own._study_id))
        for own in storage.get_all_studies()
    ]


@pytest.mark.parametrize("taken", ["team", "team/control", "team/head"])
def test_a_search_is_refused_if_it_would_need_the_name_of_a_foreign_study(
    sqlite_url, theirs, taken
):
    add_foreign(theirs, taken)
    with pytest.raises(search.InputError, match=f"'{taken}' that is not ours"):
        search.start("all", name="team", trials=4, workers=0, storage=sqlite_url)
    assert search.status(storage=sqlite_url) == []


def test_foreign_studies_that_take_our_names_later_are_left_alone(sqlite_url, theirs):
    options = {"name": "s", "halving": True, "epochs": 27, "trials": 3, "workers": 0}
    search.start("reweighting", storage=sqlite_url, **options)
    for name in ("s", "s/rung-2"):
        add_foreign(theirs, name)
    optuna.copy_study(
        from_study_name="s/rung-1", from_storage=theirs, to_storage=theirs, to_study_name="s/rung-3"
    )
    before = [own for own in contents(theirs) if own[0] != "s/rung-1"]

    search.start("reweighting", storage=sqlite_url, **options)
    work_off(lambda job, recipe: 50, sqlite_url)
    assert search.best("s", storage=sqlite_url).study == "s/rung-3"
    with Database(sqlite_url) as db:
        shown = ShownStudies(Mirror(db), theirs).shown.values()
        assert [own.name for own in shown if own.row] == ["s/rung-1"]
    search.delete("s", storage=sqlite_url)
    assert contents(theirs) == before


@pytest.mark.parametrize("release", ["0001", "0002", "0002-2"])
def test_the_studies_of_earlier_releases_are_still_ours(url, release):
    kind = "sqlite" if url.startswith("sqlite") else "postgres"
    restore(ROOT / f"tests/releases/{release}/{kind}.sql.gz", url)
    with Database(url) as db:
        with db.transaction() as connection:
            mark_optuna_copies(connection)
        db.set_up()
        assert Mirror(db).displaced() == set()
        delete_search(Mirror(db), find_study(db, "finished"))
    names = execute(url, "SELECT study_name FROM studies")
    assert {name.partition("/")[0] for name in names} & {"finished", "unfinished"} == {"unfinished"}


@pytest.mark.parametrize(
    "experiment", ["mine", {"fingerprint": "of other images"}], ids=["text", "table"]
)
def test_an_upgrade_takes_no_foreign_study_for_an_unmarked_copy(sqlite_url, theirs, experiment):
    for name in ("s", "kept"):
        queue_study(sqlite_url, name=name)
    optuna.delete_study(study_name="s", storage=theirs)
    add_foreign(theirs, "s").set_user_attr("experiment", experiment)
    before = contents(theirs)
    with Database(sqlite_url) as db:
        with db.transaction() as connection:
            mark_optuna_copies(connection)
        assert (Mirror(db).displaced(), contents(theirs)) == ({"s"}, before)


@pytest.mark.parametrize("revisions", [[], ["0123abc"], ["one head", "another"]], ids=len)
def test_another_programs_alembic_version_is_no_obstacle_and_stays_as_it_is(url, revisions):
    rows = [f"INSERT INTO alembic_version VALUES ('{own}')" for own in revisions]
    execute(url, "CREATE TABLE alembic_version (version_num VARCHAR(32))", *rows)
    queue_study(url)
    with Database(url) as db, Mirror(db).optuna_storage() as storage:
        assert len(optuna.load_study(study_name="s", storage=storage).trials) == 1
    assert execute(url, "SELECT * FROM alembic_version") == revisions


def test_optunas_own_tools_open_the_tables_that_we_make(url):
    queue_study(url)
    assert execute(url, "SELECT count(*) FROM alembic_version") == [1]
    storage = optuna.storages.RDBStorage(url.replace("postgresql:", "postgresql+psycopg2:"))
    assert optuna.get_all_study_names(storage) == ["s"]
    storage.engine.dispose()


def test_a_foreign_table_with_one_of_optunas_names_is_named_and_nothing_is_created(url):
    execute(url, "CREATE TABLE trials (patient TEXT)")
    with pytest.raises(search.StorageError, match=r"has a table 'trials'.*database of its own"):
        queue_study(url)
    with Database(url) as db:
        assert inspect(db.engine).get_table_names() == ["trials"]


def test_the_tables_of_an_old_optuna_are_named_as_such(sqlite_url, theirs):
    older = "UPDATE version_info SET library_version = '2.10.0'"
    execute(sqlite_url, older, "ALTER TABLE trial_values DROP COLUMN value_type")
    with pytest.raises(search.StorageError, match=r"Optuna 2\.10\.0.*optuna storage upgrade"):
        queue_study(sqlite_url)
    assert "search_jobs" not in inspect(theirs.engine).get_table_names()
