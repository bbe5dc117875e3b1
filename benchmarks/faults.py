"""Disturb a real search, and compare it with an undisturbed one: python -m benchmarks.faults

It starts a Postgres server of its own. Every signal goes to a process that it started.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
from sqlalchemy import select

import search
from storage.database import Database
from storage.errors import Unreachable
from storage.mirror import Mirror
from storage.schema import RUNNING, jobs
from storage.studies import list_studies, tally
from tests.support.postgres import throwaway_postgres

SIGNALS = ("kill worker", "kill child", "freeze worker", "terminate worker")
LAST_FAULT_AT = 0.85  # of the study's progress


class Cable:
    """Forwards a port on loopback. While it is cut, nothing passes and nobody is told."""

    def __init__(self, port: int) -> None:
        self.target, self.whole = ("127.0.0.1", port), threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            near, _ = self.listener.accept()
            try:
                far = socket.create_connection(self.target)
            except OSError:
                near.close()
                continue
            for ends in ((near, far), (far, near)):
                threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(2**16):
                self.whole.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@dataclass
class Storm:
    """Faults are paced by the study's progress, so all of them land on a machine of any speed."""

    url: str
    logs: Path
    workers: int
    lease: float
    seed: int
    server: Any = None  # of tests.support.postgres
    outage_seconds: float = 10
    dealt: Counter[str] = field(default_factory=Counter)

    def run(self, faults: Sequence[str]) -> None:
        self.rng, self.undo = random.Random(self.seed), list[threading.Timer]()
        self.cable = Cable(self.server.port) if self.server else None
        self.processes = [self._launch(slot) for slot in range(self.workers)]
        pending = self.rng.sample(faults, len(faults))
        try:
            with Database(self.url) as db:
                while True:
                    time.sleep(0.2)
                    self._replace_ended()
                    with suppress(Unreachable):
                        (study,) = list_studies(db)
                        if not study.is_open:
                            break
                        counts = tally(db, study)
                        due = len(faults) * counts.progress / counts.jobs / LAST_FAULT_AT
                        if pending and self.dealt.total() < due and self._deal(db, pending[-1]):
                            self.dealt[pending.pop()] += 1
        finally:
            for timer in self.undo:
                timer.join()
            for process in self.processes:
                process.kill()
                process.wait()

    def _launch(self, slot: int) -> subprocess.Popen[bytes]:
        url = self.url
        if slot == 0 and self.cable:
            url = url.replace(f":{self.server.port}/", f":{self.cable.port}/")
        command = [str(Path(sys.executable).with_name("search")), "worker", "--device=cpu"]
        with (self.logs / f"worker-{slot}.log").open("a") as log:
            return subprocess.Popen(
                [*command, "--slots=1", f"--lease={self.lease}"],
                env=os.environ | {"SEARCH_STORAGE": url},
                stderr=log,
            )

    def _replace_ended(self) -> None:
        for slot, process in enumerate(self.processes):
            if process.poll() is not None:
                self.processes[slot] = self._launch(slot)

    def _deal(self, db: Database, fault: str) -> bool:
        if fault == "restart database":
            self.server.stop()
            time.sleep(self.outage_seconds)
            self.server.start()
            return True
        busy = select(jobs.c.worker).where(
            jobs.c.state == RUNNING, jobs.c.lease_expires_at > db.backend.now
        )
        if fault == "kill child":  # a third crash on the spot is meant to fail the trial
            busy = busy.where(jobs.c.crashes < 2)
        with db.transaction() as connection:
            names = " ".join(connection.scalars(busy))
        candidates = self.processes[:1] if fault == "cut connection" else self.processes
        if not (victims := [p for p in candidates if f"/{p.pid}." in names and p.poll() is None]):
            return False
        victim = self.rng.choice(victims)
        if fault == "cut connection" and self.cable:
            self.cable.whole.clear()
            self._later(4 * self.lease, self.cable.whole.set)
        elif fault == "freeze worker":
            victim.send_signal(signal.SIGSTOP)
            self._later(1.5 * self.lease, lambda: victim.send_signal(signal.SIGCONT))
        elif fault == "kill child":
            ps = subprocess.run(
                ["ps", "-o", "pid=", "--ppid", str(victim.pid)], capture_output=True
            )
            if not ps.stdout:
                return False
            with suppress(ProcessLookupError):
                os.kill(int(ps.stdout), signal.SIGKILL)
        else:
            victim.send_signal(signal.SIGKILL if fault == "kill worker" else signal.SIGTERM)
        return True

    def _later(self, seconds: float, action: Callable[[], object]) -> None:
        self.undo.append(threading.Timer(seconds, action))
        self.undo[-1].start()


def outcomes(url: str) -> list[object]:
    """Each trial's state, value and curve as Optuna has them, and all its metrics."""
    with Database(url) as db, Mirror(db).optuna_storage() as storage:
        shown = optuna.load_study(study_name="faults", storage=storage).trials
    ours = search.trials("faults", storage=url)
    return [
        (trial.state.name, trial.value, trial.intermediate_values, stored.metrics)
        for trial, stored in zip(shown, ours, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"faults": 200, "workers": 8, "epochs": 20, "lease": 5, "seed": 1}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    faults = [*SIGNALS * (args.faults // len(SIGNALS)), *["restart database", "cut connection"] * 2]

    with throwaway_postgres() as server, tempfile.TemporaryDirectory() as logs:
        calm, url, started = server.new_database(), server.new_database(), time.monotonic()
        search.start("reweighting", name="faults", epochs=args.epochs, workers=0, storage=url)
        storm = Storm(url, Path(logs), args.workers, args.lease, args.seed, server)
        storm.run(faults)
        seconds = time.monotonic() - started
        print(f"{storm.dealt.total()} faults in {seconds:.0f} s: {dict(storm.dealt)}")
        print(f"Attempts: {search.status(storage=url)[0].endings}")
        history = [a for trial in search.trials("faults", storage=url) for a in trial.history]
        print(f"{sum(attempt.from_epoch > 0 for attempt in history)} resumed from a checkpoint.")
        written = "".join(log.read_text() for log in Path(logs).iterdir())
        print(f"{written.count('dropped')} stale attempts were refused.")

        search.start("reweighting", name="faults", epochs=args.epochs, device="cpu", storage=calm)
        ours, expected = outcomes(url), outcomes(calm)
        same = sum(a == b for a, b in zip(ours, expected, strict=True))
        complete = search.status(storage=url)[0].complete
    print(f"{complete} of {len(ours)} trials are COMPLETE, and {same} equal the undisturbed run's.")
    if "Traceback" in written:
        sys.exit(f"A worker raised:\n{written[written.index('Traceback') :][:4000]}")
    if not complete == same == len(ours) or storm.dealt.total() < len(faults):
        sys.exit("FAILED")


if __name__ == "__main__":
    main()
