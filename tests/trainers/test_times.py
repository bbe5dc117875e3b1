"""What a job's times count. Each piece of work in turn is made to take an hour."""

import pkgutil
import time

import pytest

from tests.support.jobs import make_job, train
from tests.support.whole_jobs import few_digits
from trainers.run import block_reader
from trainers.run.job import LocalContext

HOUR = 3600


@pytest.mark.parametrize(
    ("work", "method", "is_counted"),
    [
        ("trainers.run.scoring.top_classes", "joint+whitened", False),
        ("trainers.run.fscil.new_method", "teen", False),
        ("trainers.run.joint._new_model", "joint+whitened", False),
        ("trainers.samplers.deepsmote.interpolate", "deepsmote", True),
    ],
)
def test_only_training_counts_as_training(monkeypatch, work, method, is_counted):
    real, now, skipped = pkgutil.resolve_name(work), time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: now() + HOUR * len(skipped))
    monkeypatch.setattr(work, lambda *arguments: skipped.append(1) or real(*arguments))
    result, _ = train(few_digits(), method=method, split="test", epochs=1)
    assert skipped
    assert [result.train_seconds > HOUR, result.update_seconds > HOUR] == [is_counted] * 2


def test_a_base_only_job_pays_for_reading_images_whatever_its_worker_has_read_before(monkeypatch):
    real, now, read = block_reader._read, time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: now() + HOUR * len(read))
    monkeypatch.setattr(block_reader, "_read", lambda *it: read.extend(it[-1].keys) or real(*it))
    data = few_digits()
    context, hours, counts = LocalContext(data, "cpu"), [], []
    for shrinkage in (0.1, 0.2):
        params = {"base_only": True, "whitened.shrinkage": shrinkage}
        job = make_job(data, "joint+whitened", params, split="test", epochs=1)
        hours.append(round(context.run(job).train_seconds / HOUR))
        counts.append(len(read))
    assert counts[0] == counts[1]
    assert hours[0] == hours[1] > 0
