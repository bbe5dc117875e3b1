from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import optuna
import pytest

from storage import optuna_tables
from storage.mirror import Mirror
from storage.queue import Scope, claim

RESULT = {"method": "ldam", "metrics": {"base_acc": 70.004, "inc_acc": 30.0}}


@pytest.fixture
def mirror(db):
    return Mirror(db)


def shown(mirror):
    with mirror.optuna_storage() as storage:
        return optuna.load_study(study_name="study", storage=storage).trials


def test_waiting_trials_show_their_parameters(mirror, add_study):
    add_study()
    mirror.publish_pending()
    assert [(t.number, t.state.name, t.params) for t in shown(mirror)] == [
        (n, "WAITING", {"x": n}) for n in range(3)
    ]


def test_a_trial_follows_its_job_through_every_state(db, mirror, add_study):
    add_study(trials=1)
    first = claim(db, "first", Scope())
    first.renew(1, 2, [(1, 11.0)])
    mirror.publish(first.job_id)
    assert (shown(mirror)[0].state.name, shown(mirror)[0].intermediate_values) == (
        "RUNNING",
        {1: 11},
    )

    first.release()
    mirror.publish_pending()
    assert shown(mirror)[0].state.name == "WAITING"

    claim(db, "second", Scope()).complete(50.0, RESULT, [(1, 10.0), (2, 50.0)])
    mirror.publish_pending()
    (trial,) = shown(mirror)
    assert (trial.state.name, trial.value) == ("COMPLETE", 50)
    assert trial.intermediate_values == {1: 10, 2: 50}
    assert trial.user_attrs == {"base_acc": 70, "inc_acc": 30, "recipe": "ldam", "worker": "second"}
    assert abs(trial.datetime_complete - datetime.now()) < timedelta(minutes=5)
    assert trial.duration >= timedelta(0)


def test_a_failed_trial_shows_its_reason(db, mirror, add_study):
    add_study(trials=1)
    claim(db, "worker", Scope()).fail("diverged", [])
    mirror.publish_pending()
    (trial,) = shown(mirror)
    assert (trial.state.name, trial.user_attrs["error"]) == ("FAIL", "diverged")


@pytest.mark.parametrize("step", ["add_study", "add_trials", "write_trial"])
def test_an_interrupted_copy_is_completed_by_the_next(db, mirror, add_study, monkeypatch, step):
    add_study()
    claim(db, "worker", Scope()).complete(50.0, RESULT, [(1, 50.0)])
    real = getattr(optuna_tables, step)

    def then_die(*arguments, **named):
        real(*arguments, **named)
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(optuna_tables, step, then_die)
        with pytest.raises(SystemExit):
            mirror.publish_pending()
    mirror.publish_pending()
    assert [(t.params["x"], t.value) for t in shown(mirror)] == [(0, 50), (1, None), (2, None)]
    assert shown(mirror)[0].user_attrs.keys() == {"base_acc", "inc_acc", "recipe", "worker"}


def test_racing_publishers_make_each_trial_once_and_in_order(db, mirror, add_study):
    add_study(trials=12)
    jobs = list(iter(lambda: claim(db, "worker", Scope()), None))
    for job in jobs:
        job.complete(job.number, RESULT, [])
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(mirror.publish, [job.job_id for job in jobs[::-1] for _ in range(2)]))
    assert [(t.number, t.params["x"], t.value) for t in shown(mirror)] == [
        (n,) * 3 for n in range(12)
    ]
