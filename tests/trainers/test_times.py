"""What a job's times count. Each piece of work in turn is made to take an hour."""

import pkgutil
import time

import pytest

from tests.support.jobs import train
from tests.support.whole_jobs import few_digits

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
