import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from storage.activity import list_attempts
from storage.blobs import PART_BYTES
from storage.control import delete_search
from storage.creation import add_stages, conclude, create_search
from storage.database import Database
from storage.mirror import Mirror
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.schema import REPEAT, SUPPORT, TRIAL
from storage.studies import (
    find_study,
    list_jobs,
    needed_ids,
    read_artifact,
    studies_of_search,
    tally,
)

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


def chain(name, fresh=False):
    """A trial that needs a training, which needs its weights."""
    training = NewJob(SUPPORT, {"name": "training"}, needs=[GENERATOR], fresh=fresh)
    spec = {"name": name, "objective": "x"}
    return {None: [NewJob(TRIAL, spec, needs=[training], takes_twin=True, fresh=fresh)]}


def work_off(db, artifact):
    while job := claim(db, "worker", Scope()):
        job.complete(1, {"metrics": {}}, [], artifact=artifact)


def test_a_deleted_search_hands_over_what_its_training_needed_but_not_its_time(db):
    first = create_search(db, "first", {}, chain("a"))
    work_off(db, b"first")
    second = create_search(db, "second", {}, chain("b"))
    assert delete_search(Mirror(db), first)
    by_name = {job.spec["name"]: job.id for job in list_jobs(db, second)}
    assert needed_ids(db, by_name["training"]) == [by_name["generator"]]
    assert read_artifact(db, by_name["generator"]) == b"first"
    assert not list_attempts(db, second)
    assert tally(db, second).reused == tally(db, second).progress == 2


def test_a_result_is_not_copied_onto_a_later_training_than_its_own(db):
    create_search(db, "first", {}, chain("a"))
    work_off(db, b"first")
    assert not tally(db, create_search(db, "copy", {}, chain("a"))).unfinished
    create_search(db, "fresh", {}, chain("b", fresh=True))
    work_off(db, b"fresh")
    create_search(db, "later", {}, chain("a"))
    assert claim_all(db)["a"].needed_artifact(0) == b"fresh"


def test_on_sqlite_no_job_changes_while_studies_are_locked(tmp_path):
    with Database(f"sqlite:///{tmp_path}/locked.db") as db:
        db.set_up()
        other = sqlite3.connect(tmp_path / "locked.db", timeout=0)
        with db.lock("studies"), closing(other), pytest.raises(sqlite3.OperationalError):
            other.execute("BEGIN IMMEDIATE")
