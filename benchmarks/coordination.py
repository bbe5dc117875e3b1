"""What the queue costs when jobs take no time: python -m benchmarks.coordination

Real workers, without torch, on a Postgres server of its own with the default connection limit.
"""

import multiprocessing
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import optuna
from sqlalchemy import text

import search
from search.execution.attempt import RunningAttempt
from search.execution.worker import Worker, WorkerConfig
from storage.database import Database
from storage.mirror import Mirror
from tests.support.postgres import throwaway_postgres
from trainers.runtime.results import Progress, Result

SIZES, TIMED_TRIALS, WORKERS, CURVE_POINTS = (30, 10_000), 25, 64, 20
METRICS = ("gacc_last", "acc_last", "base_acc", "inc_acc", "harmonic", "acc_s2")


class InstantWorker(Worker):
    def _train(self, attempt: RunningAttempt) -> Result:
        self._report(attempt)
        for epoch in range(1, CURVE_POINTS + 1):
            attempt.note(Progress(epoch, CURVE_POINTS, 0.0, float(epoch)))
        return Result(
            method=attempt.claim.spec["method"],
            params=attempt.claim.spec["params"],
            split="validation",
            metrics=dict.fromkeys(METRICS, 50.0),
            train_seconds=0,
            hardware={},
        )


def seconds_per_trial(url: str) -> float:
    """A worker's whole round: look for stages to plan, claim, publish, store, publish again."""
    stored_at = []

    class Timed(InstantWorker):
        def _work_on(self, attempt: RunningAttempt) -> None:
            super()._work_on(attempt)
            stored_at.append(time.perf_counter())
            if len(stored_at) > TIMED_TRIALS:
                self.stop.set()

    with Database(url) as db:
        Timed("timed", "cpu", Mirror(db), WorkerConfig(), threading.Event()).run()
    return median(after - before for before, after in pairwise(stored_at))


def work(url: str, name: str) -> None:
    with Database(url) as db:
        InstantWorker(name, "cpu", Mirror(db), WorkerConfig(), threading.Event()).run()


def serve_many(url: str) -> None:
    fork, started = multiprocessing.get_context("fork"), time.monotonic()
    crowd = [fork.Process(target=work, args=(url, f"worker-{n}")) for n in range(WORKERS)]
    for process in crowd:
        process.start()
    clients = text("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()")
    peak = 0
    with Database(url) as db:
        while any(process.is_alive() for process in crowd):
            with db.transaction() as connection:
                peak = max(peak, connection.scalar(clients))
                limit = connection.scalar(text("SHOW max_connections"))
            time.sleep(0.5)
    trials = search.trials("timed", storage=url)
    print(
        f"{len({trial.worker for trial in trials} - {'timed'})} of {WORKERS} worker processes were "
        f"served and {sum(bool(p.exitcode) for p in crowd)} failed, on at most {peak} of {limit} "
        f"connections. {sum(t.state == 'COMPLETE' for t in trials)} trials are complete after "
        f"{sum(t.attempts for t in trials)} attempts and {time.monotonic() - started:.0f} s."
    )


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with throwaway_postgres(durable=True) as server:
        for size in SIZES:
            url, started = server.new_database(), time.monotonic()
            search.start("reweighting", name="timed", trials=size, workers=0, storage=url)
            queued = time.monotonic() - started
            print(
                f"{size} trials: queued in {queued:.1f} s; {seconds_per_trial(url):.3f} s a trial"
            )
        serve_many(url)
        for command in (["status"], ["trials", "timed", "--json"]):
            started = time.monotonic()
            program = Path(sys.executable).with_name("search")
            subprocess.run([program, *command, "--storage", url], capture_output=True, check=True)
            print(f"search {' '.join(command)}: {time.monotonic() - started:.1f} s")
    assert "torch" not in sys.modules


if __name__ == "__main__":
    main()
