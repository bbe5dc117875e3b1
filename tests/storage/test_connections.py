"""What we ask of a Postgres connection, beside its user's own settings and behind a pooler."""

from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
from optuna_dashboard import get_note
from sqlalchemy import text

import search
from search.render.dashboard_storage import ShownStudies
from storage import postgres as backend
from storage.creation import create_search
from storage.database import Database
from storage.errors import Unreachable
from storage.mirror import Mirror
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.schema import TRIAL
from tests.support import wait_until
from tests.support.postgres import pgbouncer
from tests.support.scripted import work_off


@pytest.fixture
def pooled_url(postgres, postgres_url):
    with pgbouncer(postgres, postgres_url) as url:
        yield url


def in_force(url, setting):
    with Database(url) as db, db.transaction() as connection:
        driver = connection.connection.driver_connection
        return driver.get_dsn_parameters().get(setting) or connection.scalar(
            text(f"SHOW {setting}")
        )


def test_a_search_goes_from_start_to_delete_through_pgbouncer(pooled_url):
    options = {"name": "s", "halving": True, "epochs": 27, "workers": 0, "storage": pooled_url}
    for trials in (2, 3):
        search.start("reweighting", trials=trials, **options)
    work_off(lambda job, recipe: 50, pooled_url)
    assert search.best("s", storage=pooled_url).study == "s/rung-3"
    with Database(pooled_url) as db, (mirror := Mirror(db)).optuna_storage() as storage:
        study = optuna.load_study(study_name="s/rung-1", storage=ShownStudies(mirror, storage))
        assert [trial.value for trial in study.trials] == [pytest.approx(50)] * 3
        assert "50.0" in get_note(study)
    search.delete("s", storage=pooled_url)
    assert search.status(storage=pooled_url) == []


def test_racing_first_uses_share_one_pooled_connection_and_leave_it_as_it_was(pooled_url):
    def first_use(worker):
        with Database(pooled_url) as db:
            db.set_up()
            mirror = Mirror(db)
            create_search(db, "same", {"objective": "x"}, {None: [NewJob(TRIAL, {})] * 4})
            mirror.publish_pending()
            return claim(db, str(worker), Scope()).number

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(first_use, range(4))) == [0, 1, 2, 3]
    with Database(pooled_url) as db:
        assert db.read(text(f"SHOW {backend.IDLE_SETTING}")) == [("0",)]


def test_a_frozen_process_loses_its_lock_behind_a_pooler_too(postgres_url, pooled_url, monkeypatch):
    monkeypatch.setattr(backend, "IDLE_SECONDS", 0.2)
    locks = text(
        "SELECT pid FROM pg_locks JOIN pg_database ON database = oid"
        " WHERE locktype = 'advisory' AND datname = current_database()"
    )
    with (
        Database(postgres_url) as direct,
        Database(pooled_url) as db,
        pytest.raises(Unreachable),
        db.lock("studies"),
    ):
        wait_until(lambda: not direct.read(locks))


def test_the_settings_of_the_users_connection_stand(postgres_url, monkeypatch, tmp_path):
    assert in_force(postgres_url, backend.IDLE_SETTING) == "20s"
    assert in_force(postgres_url, "connect_timeout") == "10"
    monkeypatch.setenv("PGOPTIONS", f"-c search_path=mine -c {backend.IDLE_SETTING}=7s")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "33")
    (tmp_path / "services").write_text("[lab]\nkeepalives_idle=44\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    url = f"{postgres_url}?service=lab&keepalives_count=9"
    given = {"search_path": "mine", backend.IDLE_SETTING: "7s", "connect_timeout": "33"}
    given |= {"keepalives_idle": "44", "keepalives_count": "9"}
    assert {setting: in_force(url, setting) for setting in given} == given


def test_locks_keep_the_isolation_level_that_they_need(postgres_url, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_isolation=serializable")
    assert in_force(postgres_url, "transaction_isolation") == "read committed"
