import os
from concurrent.futures import ThreadPoolExecutor

from storage.blobs import PART_BYTES
from storage.creation import add_stages, conclude, create_search
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.schema import REPEAT, SUPPORT, TRIAL
from storage.studies import find_study, list_jobs, studies_of_search, tally

GENERATOR = NewJob(SUPPORT, {"name": "generator"})


def search_with_needs(db, name="search"):
    trials = [NewJob(TRIAL, {"name": n}, needs=[GENERATOR]) for n in ("a", "b")]
    return create_search(db, name, {}, {None: [*trials, NewJob(TRIAL, {"name": "free"})]})


def claim_all(db):
    return {job.spec["name"]: job for job in iter(lambda: claim(db, "worker", Scope()), None)}


def test_a_shared_need_runs_once_and_its_dependants_wait_without_holding_a_worker(db):
    search_with_needs(db)
    first = claim_all(db)
    assert list(first) == ["generator", "free"]

    weights = os.urandom(2 * PART_BYTES + 1)
    first["generator"].complete(None, {}, [], artifact=weights)
    assert not first["generator"].complete(None, {}, [], artifact=b"again")
    second = claim_all(db)
    assert [(name, job.number) for name, job in second.items()] == [("a", 0), ("b", 1)]
    assert second["b"].needed_artifact(0) == weights


def test_a_failed_need_releases_its_dependants_with_nothing(db):
    search_with_needs(db)
    claim_all(db)["generator"].fail("diverged", [])
    assert claim_all(db)["a"].needed_artifact(0) is None


def test_another_search_reuses_a_need_only_once_it_is_complete(db):
    search_with_needs(db, "first")
    generator = claim_all(db)["generator"]
    assert len(list_jobs(db, search_with_needs(db, "too early"))) == 4
    generator.complete(None, {}, [], artifact=b"weights")
    later = search_with_needs(db, "later")
    assert len(list_jobs(db, later)) == 3
    assert claim(db, "worker", Scope(only=later.id)).needed_artifact(0) == b"weights"


def test_a_repeat_that_is_listed_twice_or_also_needed_is_one_job_in_its_first_listing(db):
    root = create_search(db, "search", {}, {})
    body = {"name": "body"}
    head = NewJob(REPEAT, {"name": "head"}, needs=[NewJob(SUPPORT, body)])
    add_stages(db, root, {"test": [head], "ablation": [NewJob(REPEAT, body), head]})
    _, test, ablation = studies_of_search(db, root.id)
    assert [[job.spec["name"] for job in list_jobs(db, s)] for s in (test, ablation)] == [
        ["head"],
        ["body"],
    ]
    assert tally(db, root).trials["WAITING"] == 2


def test_racing_workers_add_a_stage_once(db):
    root = create_search(db, "search", {}, {})
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: add_stages(db, root, {"next": [NewJob(TRIAL, {})]}), range(6)))
    assert [study.name for study in studies_of_search(db, root.id)] == ["search", "search/next"]
    assert len(list_jobs(db, root)) == 1


def test_the_first_verdict_stands(db):
    root = create_search(db, "search", {}, {})
    for winner in ("first", "second"):
        conclude(db, root, {"winner": winner})
    assert find_study(db, "search").verdict == {"winner": "first"}
