import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from storage.activity import list_attempts
from storage.blobs import PART_BYTES
from storage.creation import conclude, create_search
from storage.database import Database
from storage.new_job import NewJob
from storage.queue import Scope, claim, has_unfinished_jobs, open_searches, planning
from storage.schema import TRIAL
from storage.studies import list_jobs, tally

ANY = Scope()
EXPIRED = -1  # a lease that has run out as soon as it is taken


def complete(job, value=1.0):
    return job.complete(value, {"metrics": {}}, [])


def test_racing_workers_claim_each_job_once(db, url, add_study):
    add_study(trials=60)

    def drain(worker):
        with Database(url) as own:
            return [job.number for job in iter(lambda: claim(own, str(worker), ANY), None)]

    with ThreadPoolExecutor(8) as pool:
        claimed = [number for numbers in pool.map(drain, range(8)) for number in numbers]
    assert sorted(claimed) == list(range(60))


def test_a_replaced_worker_cannot_store_anything(db, add_study):
    study = add_study(trials=1)
    lost = claim(db, "lost", ANY, EXPIRED)
    heir = claim(db, "heir", ANY, EXPIRED)
    assert not complete(lost, 99)
    assert not any([lost.renew(1, 2, []), lost.fail("x", []), lost.crashed("x"), lost.release()])
    assert not lost.save(b"stale", 1, 2, [])
    assert heir.checkpoint() is None
    assert complete(heir, 42)
    (job,) = list_jobs(db, study)
    assert (job.state, job.value, job.worker, job.attempt) == ("COMPLETE", 42, "heir", 2)
    assert [(a.worker, a.ending) for a in list_attempts(db, study)] == [
        ("lost", "lost"),
        ("heir", "complete"),
    ]


def test_a_live_lease_is_not_taken_over(db, add_study):
    add_study(trials=1)
    assert claim(db, "first", ANY)
    assert claim(db, "second", ANY, EXPIRED) is None


def test_an_expired_lease_can_be_renewed_until_someone_takes_it(db, add_study):
    add_study(trials=1)
    late = claim(db, "late", ANY, EXPIRED)
    assert replace(late, lease_seconds=60).renew(1, 2, [])
    assert claim(db, "second", ANY, EXPIRED) is None


def test_no_lease_is_taken_over_just_after_postgres_has_started(postgres_url):
    with Database(postgres_url) as db:
        db.set_up()
        create_search(db, "study", {}, {None: [NewJob(TRIAL, {})]})
        claim(db, "cut off", ANY, EXPIRED)
        assert claim(db, "eager", ANY, lease_seconds=10**6) is None
        assert claim(db, "later", ANY, lease_seconds=0.001)


def test_a_finished_job_cannot_be_changed(db, add_study):
    study = add_study(trials=1)
    job = claim(db, "worker", ANY, EXPIRED)
    complete(job, 1)
    assert not complete(job, 2)
    assert claim(db, "other", ANY, EXPIRED) is None
    assert list_jobs(db, study)[0].value == 1


def test_crashes_are_bounded_and_handing_back_is_free(db, add_study):
    study = add_study(trials=1)
    for _ in range(5):
        claim(db, "worker", ANY).release()
    for state in ("WAITING", "WAITING", "FAIL"):
        claim(db, "worker", ANY).crashed("out of memory")
        (job,) = list_jobs(db, study)
        assert job.state == state
    assert job.error == "Crashed 3 times: out of memory"


def test_a_worker_keeps_to_its_scope(db, add_study):
    a, b, c = (add_study(name, trials=1) for name in "abc")
    complete(claim(db, "worker", Scope(only=b.id)))
    assert claim(db, "worker", Scope(avoided=[a.id])).study_name == "c"
    assert [has_unfinished_jobs(db, root) for root in (a, b, c)] == [True, False, True]
    conclude(db, b, None)
    assert open_searches(db, Scope(avoided=[a.id])) == [c]


def test_the_tally_counts_states_and_partial_progress(db, add_study):
    study = add_study(trials=4)
    complete(claim(db, "worker", ANY))
    claim(db, "worker", ANY).fail("diverged", [])
    claim(db, "worker", ANY).renew(1, 4, [])
    counts = tally(db, study)
    assert counts.trials == {"COMPLETE": 1, "FAIL": 1, "RUNNING": 1, "WAITING": 1}
    assert (counts.jobs, counts.unfinished, counts.progress) == (4, 2, pytest.approx(2.25))


def test_the_latest_checkpoint_passes_to_the_next_worker_and_goes_with_the_result(db, add_study):
    study, long = add_study(trials=1), os.urandom(PART_BYTES + 1)
    first = claim(db, "first", ANY)
    assert first.save(long, 2, 10, [(2, 20.0)])
    assert first.checkpoint() == long
    first.save(b"later", 3, 10, [(2, 20.0), (3, 30.0)])
    first.renew(5, 10, [(2, 20.0), (3, 30.0), (5, 50.0)])
    first.release()
    assert tally(db, study).progress == pytest.approx(0.3)

    second = claim(db, "second", ANY)
    assert (second.checkpoint(), second.saved_epoch) == (b"later", 3)
    complete(second)
    assert second.checkpoint() is None
    assert not second.save(b"too late", 4, 10, [])


def test_a_job_that_gets_further_between_crashes_has_more_chances_but_not_endless(db, add_study):
    study = add_study(trials=1)
    for epoch, job in enumerate(iter(lambda: claim(db, "worker", ANY), None), start=1):
        job.save(b"state", epoch, 100, [])
        job.crashed("a leak")
    assert list_jobs(db, study)[0].error == "Crashed 10 times: a leak"


def test_a_job_that_takes_every_worker_with_it_fails_in_the_end(db, add_study):
    study = add_study(trials=2)
    assert [claim(db, "doomed", ANY, EXPIRED).number for _ in range(11)] == [0] * 10 + [1]
    assert "10 workers vanished" in list_jobs(db, study)[0].error


def test_one_worker_plans_at_a_time_and_a_dead_one_does_not_keep_the_turn(db, add_study):
    study = add_study()
    with planning(db, study, 60) as first, planning(db, study, 60) as second:
        assert (first, second) == (True, False)
    with planning(db, study, EXPIRED) as dead, planning(db, study, 60) as heir:
        assert (dead, heir) == (True, True)
