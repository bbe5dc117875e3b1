"""cancel, retry and delete, on the real queue with scripted scores in place of training."""

import optuna
import pytest
from sqlalchemy import MetaData, func, select

import search
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import Scope, claim
from tests.support.scripted import finish, merit, run_all, work_off

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _storage(url, monkeypatch):
    monkeypatch.setenv("SEARCH_STORAGE", url)


def always(job, recipe):
    return 50


def in_optuna(name):
    with Database() as db, Mirror(db).optuna_storage() as storage:
        return optuna.load_study(study_name=name, storage=storage).trials


def test_a_cancelled_study_is_handed_to_nobody_and_loses_nothing(cli):
    search.start("reweighting", name="s", trials=3, workers=0)
    with Database() as db:
        done, running = (claim(db, "worker", Scope()) for _ in range(2))
        finish(done, always)
        assert cli("cancel", "s").code == 0
        assert not running.renew(1, 4, [])
        assert running.save(b"its last state", 2, 4, [])
        assert claim(db, "worker", Scope()) is None
        (study,) = cli("status", "--json").json
        assert (study["cancelled"], study["waiting"], study["running"]) == (True, 3, 0)
        assert study["endings"] == {"cancelled": 1, "complete": 1}
        assert "cancelled" in cli("status", "--watch").out

        cli("retry", "s")
        assert claim(db, "heir", Scope()).checkpoint() == b"its last state"


def test_retry_gives_each_failed_trial_one_linked_successor_and_rebuilds_what_it_needs(cli):
    search.start(method="deepsmote", name="s", trials=1, workers=0)
    with Database() as db:
        for job in iter(lambda: claim(db, "worker", Scope()), None):
            job.fail("=out of memory", [])
    work_off(always)
    assert "queued again: 3" in cli("retry", "s").err  # with the generator and the baseline
    assert "queued again: 0" in cli("retry", "s").err
    assert not search.status()[0].finished

    work_off(always)
    failed, again = search.trials("s")
    assert (failed.state, again.state, again.retry_of) == ("FAIL", "COMPLETE", 0)
    assert again.params == failed.params
    assert search.baseline("s").state == "COMPLETE"
    assert [t.user_attrs.get("retry_of") for t in in_optuna("s")] == [None, 0]
    assert "=out of memory" in cli("status", "s").out


def test_retry_completes_a_verdict_but_does_not_reopen_the_choices_behind_it(cli):
    def flaky(job, recipe):
        is_lost = recipe.method == "ldam" or (job.split == "test" and job.seed == 5)
        return None if is_lost else merit(recipe)

    before = run_all(flaky, trials=2, head=False).winning()
    assert "later stages were chosen without them: 1" in cli("retry", "s").err
    work_off(lambda job, recipe: merit(recipe))
    verdict = cli("best", "s", "--json").json["verdict"]
    after = next(row for row in verdict["contenders"] if row["role"] == verdict["winner"])
    assert after["method"] == before.method
    assert (before.metrics["gacc_last"].seeds, after["metrics"]["gacc_last"]["seeds"]) == (2, 3)
    assert "is a stage" in cli("delete", "s/test").err


def test_delete_leaves_no_row_behind_but_keeps_what_another_search_builds_on(cli):
    search.start(method="deepsmote", name="first", trials=1, workers=0)
    with Database() as db:
        baseline, generator = (claim(db, "worker", Scope()) for _ in range(2))
        generator.complete(None, {"metrics": {}}, [], artifact=b"weights")
        baseline.save(b"state", 1, 2, [])
        baseline.release()
        search.start(method="deepsmote", name="second", trials=1, workers=0)
        assert cli("delete", "first").code == 0
        assert [study.name for study in search.status()] == ["second"]
        baseline, trial = (claim(db, "worker", Scope()) for _ in range(2))
        assert trial.needed_artifact(0) == b"weights"

        cli("cancel", "second")
        assert cli("delete", "second").code == 0
        assert not trial.complete(1, {}, [])
        Mirror(db).publish(trial.job_id)
        tables = MetaData()
        tables.reflect(db.engine)
        with db.transaction() as connection:
            count = select(func.count())
            used = [t for t in tables.tables.values() if connection.scalar(count.select_from(t))]
        assert all("version" in table.name for table in used)
    assert search.start("reweighting", name="first", trials=1, workers=0).waiting == 1


def test_retry_rebuilds_what_a_waiting_trial_needs(cli):
    search.start("head", name="s", trials=1, workers=0)
    with Database() as db:
        finish(claim(db, "worker", Scope()), always)  # the baseline
        claim(db, "worker", Scope()).fail("a finalist's model", [])
    assert "queued again: 1" in cli("retry", "s").err


def test_a_halving_study_whose_first_rung_failed_can_be_retried(cli):
    search.start("reweighting", name="s", halving=True, epochs=27, trials=3, workers=0)
    work_off(lambda job, recipe: None)
    cli("retry", "s")
    work_off(always)
    assert search.best("s").study == "s/rung-3"
    assert len(search.trials("s/rung-2")) == 1
