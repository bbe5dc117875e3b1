"""`search worker --ray ADDRESS`: an actor for each free GPU, for as long as this command runs."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import chdir
from types import ModuleType
from typing import Any

from search.errors import WorkerError
from search.execution.launchers.placement import GB_PER_TRIAL, on_reserved_device, worker_arguments
from search.extras import import_extra
from search.requests.studies import WorkerRequest
from spaces.errors import InputError

log = logging.getLogger(__name__)
STOP_SECONDS = 30
POLL_SECONDS = 0.5


def run_on_ray(address: str, request: WorkerRequest, secrets: Mapping[str, str]) -> None:
    ray = import_extra("ray", "ray")

    # Nested, so that Ray sends it by value and imports none of our packages beside the user's.
    class Placed:
        def __init__(self, arguments: list[str], environment: dict[str, str]) -> None:
            command, everything = [sys.executable, *arguments], os.environ | environment
            self.worker = subprocess.Popen(command, stdin=subprocess.PIPE, env=everything)

        def exit_code(self) -> int | None:
            return self.worker.poll()

        def stop(self) -> None:
            self.worker.communicate()  # closes its input, so it hands its trial back

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with chdir("/"):  # Ray's actors import from the current folder, which may be a download
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot reach Ray at {address}: {error}") from None
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would abort
    actors = []
    try:
        on_cpu = request.device == "cpu" or (
            request.device == "auto" and not ray.cluster_resources().get("GPU")
        )
        kind = "CPU" if on_cpu else "GPU"
        count = int(ray.available_resources().get(kind, 0))
        if not count:
            raise InputError(f"The Ray cluster at {address} has no free {kind}.")
        request = on_reserved_device(request, has_gpu=not on_cpu)
        if on_cpu:
            count = min(count, workers_in_memory(ray.nodes(), request.slots or 1))
        # Ray starts an actor again elsewhere when its node is lost.
        resources = {"num_cpus": int(on_cpu), "num_gpus": int(not on_cpu)}
        restarts = {"max_restarts": -1, "max_task_retries": -1}
        placed = ray.remote(**resources, **restarts, scheduling_strategy="SPREAD")(Placed)
        actors = [placed.remote(worker_arguments(request), dict(secrets)) for _ in range(count)]
        log.info("Placed a worker on each of %d free %ss. Ctrl-C stops them.", count, kind)
        failed = sum(_wait_for_exit(ray, actor) != 0 for actor in actors)
    finally:
        if actors:
            stopping = [actor.stop.remote() for actor in actors]
            ray.wait(stopping, num_returns=len(stopping), timeout=STOP_SECONDS)
        ray.shutdown()
    if failed:
        raise WorkerError(f"{failed} of {count} workers ended with an error, which is shown above.")


def workers_in_memory(nodes: Iterable[Mapping[str, Any]], slots: int) -> int:
    """Count the workers that the nodes have cores and memory for, and at least one on each."""
    resources = (node["Resources"] for node in nodes if node["Alive"])
    each = slots * GB_PER_TRIAL * 10**9
    return int(sum(min(r.get("CPU", 0), max(1, r.get("memory", 0) // each)) for r in resources))


def _wait_for_exit(ray: ModuleType, actor: Any) -> int:
    """Return the exit code of an actor's worker."""
    code: int | None = None
    while code is None:
        answer = actor.exit_code.remote()
        while not ray.wait([answer], timeout=0)[0]:
            time.sleep(POLL_SECONDS)  # and not within Ray, which would swallow a signal's exit code
        code = ray.get(answer)
        time.sleep(POLL_SECONDS)
    return code
