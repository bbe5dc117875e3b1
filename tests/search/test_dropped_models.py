"""An earlier session's model is stored only if some job builds on it."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest
import safetensors.numpy

import search
from storage import creation
from storage.creation import add_stages, create_search
from storage.database import Database
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.schema import REPEAT
from storage.studies import find_study, list_jobs, read_artifact
from tests.support.studies import jobs_of

BODY = NewJob(REPEAT, {"objective": "body"}, takes_twin=True)
NEED = NewJob("support", BODY.spec, takes_twin=True)
HEAD = NewJob(REPEAT, {"objective": "head"}, needs=[NEED])


def finish(job):
    return job.complete(1, {"metrics": {}}, [], artifact=b"model", without_model=b"features")


def work_off(db):
    """Return what each job was, or for a head what it was given."""
    done = []
    while job := claim(db, "worker", Scope()):
        done.append(job.needed_artifact(0) if job.spec == HEAD.spec else "body")
        finish(job)
    return done


def test_a_model_stays_only_if_it_is_needed(db):
    alone = create_search(db, "alone", {}, {None: [BODY]})
    assert work_off(db) == ["body"]
    assert read_artifact(db, list_jobs(db, alone)[0].id) == b"features"


@pytest.mark.parametrize("rows", [[BODY, HEAD], [HEAD, BODY]])
@pytest.mark.parametrize("was_dropped", [False, True])
def test_a_search_with_a_head_trains_its_body_once(db, rows, was_dropped):
    if was_dropped:
        create_search(db, "earlier", {}, {None: [BODY]})
        work_off(db)
    create_search(db, "both", {}, {None: rows})
    assert work_off(db) == ["body", b"model"]
    create_search(db, "later", {}, {None: [HEAD]})
    assert work_off(db) == [b"model"]


def test_a_head_is_not_put_on_a_model_that_a_fresh_training_has_replaced(db):
    create_search(db, "old", {}, {None: [BODY, HEAD]})
    work_off(db)
    time.sleep(0.01)  # SQLite's clock counts milliseconds
    create_search(db, "fresh", {}, {None: [replace(BODY, fresh=True)]})
    work_off(db)
    create_search(db, "later", {}, {None: [BODY, HEAD]})
    assert work_off(db) == ["body", b"model"]


def test_a_head_that_is_added_as_its_body_finishes_gets_the_model(postgres_url, monkeypatch):
    with Database(postgres_url) as db, ThreadPoolExecutor(1) as thread:
        db.set_up()
        root = create_search(db, "s", {}, {None: [BODY]})
        running, meet, finishing = claim(db, "worker", Scope()), creation._Writer._meet, []

        def finish_meanwhile(writer, need):
            found = meet(writer, need)
            finishing.append(thread.submit(finish_elsewhere))
            wait(finishing, timeout=0.5)  # in vain, while the body is locked
            return found

        def finish_elsewhere():
            with Database(postgres_url) as own:
                return finish(replace(running, db=own))

        monkeypatch.setattr(creation._Writer, "_meet", finish_meanwhile)
        add_stages(db, root, {None: [HEAD]}, list_jobs(db, root))
        assert finishing[0].result()
        assert work_off(db) == [b"model"]


def stored_models(name):
    with Database() as db:
        blobs = (read_artifact(db, job.id) for job in list_jobs(db, find_study(db, name)))
        tensors = [safetensors.numpy.load(blob) for blob in blobs if blob]
    return sorted(
        name[:8]
        for own in tensors
        for name in own
        if name.endswith("conv1.weight") and "layer" not in name
    )


@pytest.mark.slow
def test_a_row_with_a_head_trains_the_dropped_models_again(monkeypatch, folder):
    monkeypatch.setattr("trainers.run.probe._time", lambda steps: 1.0)
    options = {"seeds": [1], "epochs": 1, "workers": 1, "dataset": folder, "backbone": "resnet8"}
    options["validation"] = "spare"  # so that only test runs are stored
    rows = ["joint", "joint+class-mean"]
    search.benchmark(rows[:1], name="grown", **options)
    assert stored_models("grown") == ["session2"]
    before = search.best("grown").benchmark[0]
    search.save_model("grown", "model.safetensors")

    for name in ("grown", "other"):
        assert search.benchmark(rows, name=name, dry_run=True, **options).trainings == 2
    grown = search.benchmark(rows, name="grown", **options)
    assert stored_models("grown") == ["session0", "session1", "session2"]
    assert grown[0] == before  # with its times
    assert {job.state for job in jobs_of("grown")} == {"COMPLETE"}
    assert search.benchmark(rows, name="other", dry_run=True, **options).trainings == 0

    at_once = search.benchmark(rows, name="at once", fresh=True, **options)
    assert [row.metrics for row in at_once] == [row.metrics for row in grown]
    assert stored_models("at once") == ["session0", "session1", "session2"]
