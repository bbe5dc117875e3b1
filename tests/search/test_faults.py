"""The short form of benchmarks/faults.py."""

from contextlib import nullcontext

import pytest

import search
from benchmarks.faults import Storm, outcomes
from spaces.jobs import parse_job
from storage.database import Database
from storage.schema import TRIAL
from storage.studies import find_study, list_jobs
from tests.support.jobs import digits
from tests.support.postgres import throwaway_postgres
from trainers.run.job import LocalContext

pytestmark = pytest.mark.slow

_undisturbed = {}


def undisturbed(spec):
    job, curve = parse_job(spec), {}

    def note(_, progress):
        if progress.objective is not None:
            curve[progress.epochs_done] = progress.objective

    if (key := job.model_dump_json()) not in _undisturbed:
        metrics = LocalContext(digits(), "cpu", note).run(job).metrics
        _undisturbed[key] = ("COMPLETE", metrics["harmonic"], curve, metrics)
    return _undisturbed[key]


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_faults_change_no_value_and_no_curve(kind, tmp_path):
    faults = ["kill worker", "kill child", "freeze worker"]
    with throwaway_postgres() if kind == "postgres" else nullcontext() as server:
        faults += ["restart database"] if server else []
        for epochs in (12, 48, 192):  # longer, if the study is over before the faults have landed
            url = server.new_database() if server else f"sqlite:///{tmp_path}/{epochs}.db"
            options = {"name": "faults", "trials": 3, "epochs": epochs, "storage": url}
            search.start("reweighting", workers=0, **options)
            storm = Storm(
                url, tmp_path, workers=2, lease=2, seed=1, server=server, outage_seconds=3
            )
            storm.run(faults)
            with Database(url) as db:
                jobs = list_jobs(db, find_study(db, "faults"))
            expected = [undisturbed(job.spec) for job in jobs if job.role == TRIAL]
            assert (outcomes(url), len(expected)) == (expected, 3)
            endings = search.status(storage=url)[0].endings
            if storm.dealt.total() >= 2 and endings.keys() & {"lost", "crashed"}:
                break
        else:
            pytest.fail("No fault disturbed a trial.")
    assert not any("Traceback" in log.read_text() for log in tmp_path.glob("*.log"))
