"""`search worker --ray ADDRESS`: a task for each free GPU, for as long as this command runs."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from search.errors import WorkerError
from search.extras import import_extra
from search.launchers.placement import Placement
from spaces.errors import InputError

log = logging.getLogger(__name__)
STOP_SECONDS = 30


def run_on_ray(address: str, placement: Placement, secrets: Mapping[str, str]) -> None:
    ray = import_extra("ray", "ray")

    # Nested, so that Ray sends it by value and imports none of our packages beside the user's.
    def run_worker(arguments: list[str], environment: dict[str, str]) -> int:
        command, everything = [sys.executable, *arguments], os.environ | environment
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, env=everything)
        with suppress(KeyboardInterrupt):  # ray.cancel()
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return worker.wait(1)  # Ray's interrupt cannot break into a longer wait
        worker.communicate()  # closes its input, so it hands its trial back
        return 0

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot reach Ray at {address}: {error}") from None
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would abort
    tasks = []
    try:
        on_cpu = placement.device == "cpu" or (
            placement.device == "auto" and not ray.cluster_resources().get("GPU")
        )
        kind = "CPU" if on_cpu else "GPU"
        if not (count := int(ray.available_resources().get(kind, 0))):
            raise InputError(f"The Ray cluster at {address} has no free {kind}.")
        if on_cpu:
            placement = replace(placement, device="cpu", slots=placement.slots or 1)
        # Ray starts a task again elsewhere when its node is lost.
        task = ray.remote(num_cpus=int(on_cpu), num_gpus=int(not on_cpu), max_retries=-1)(
            run_worker
        )
        tasks = [task.remote(placement.python_arguments(), dict(secrets)) for _ in range(count)]
        log.info("Placed a worker on each of %d free %ss. Ctrl-C stops them.", count, kind)
        while ray.wait(tasks, num_returns=count, timeout=0)[1]:
            time.sleep(1)  # and not within Ray, which would swallow a signal's exit code
        codes = ray.get(tasks)
    finally:
        for running in tasks:
            ray.cancel(running)
        if tasks:
            ray.wait(tasks, num_returns=len(tasks), timeout=STOP_SECONDS)
        ray.shutdown()
    if failed := sum(map(bool, codes)):
        raise WorkerError(f"{failed} of {count} workers ended with an error, which is shown above.")
