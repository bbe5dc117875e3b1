"""`search worker --slurm N`: a job array, through submitit."""

import math
import operator
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from search.execution.launchers.placement import GB_PER_TRIAL, on_reserved_device, worker_arguments
from search.extras import import_extra
from search.requests.studies import WorkerRequest
from search.text import printable
from spaces.errors import InputError

LOGS = Path("slurm-logs")
DEFAULT_TIME = "4:00:00"
CPUS_PER_GPU = 4
MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")
WARNING_SECONDS = 60  # before the time limit


class SlurmWorker:
    """What submitit pickles into the log folder, so it holds no secret."""

    def __init__(self, request: WorkerRequest) -> None:
        self.arguments = worker_arguments(request)

    def __call__(self) -> None:
        self.process = subprocess.Popen([sys.executable, *self.arguments], stdin=subprocess.PIPE)
        code = self.process.wait()
        if code == 128 + signal.SIGTERM:
            # Pre-empted or cancelled. A job that ends by itself now would not be requeued.
            while True:
                signal.pause()
        if code:
            sys.exit(code)

    def checkpoint(self) -> Any:
        """Hand the trial back and requeue. submitit calls this when time is nearly up."""
        process = vars(self).pop("process")
        process.stdin.close()
        with suppress(ChildProcessError):
            os.waitpid(process.pid, 0)  # process.wait() is under way, and not re-entrant
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


def submit_to_slurm(request: WorkerRequest, secrets: Mapping[str, str]) -> str:
    """Return the array's job id."""
    submitit = import_extra("submitit", "slurm")
    _require_one_line("--partition", request.partition or "")
    _require_one_line("The folder of the logs", str(LOGS.resolve()))
    count, gpus, minutes = request.slurm or 1, request.gpus, _minutes(request.time or DEFAULT_TIME)
    if gpus is None:
        gpus = 0 if request.device == "cpu" else 1
    request = on_reserved_device(request, has_gpu=gpus > 0)
    trials = max(1, gpus) * (request.slots or 1)
    cores = CPUS_PER_GPU * gpus or trials
    is_memory_given = any(name in os.environ for name in MEMORY_VARIABLES)
    try:
        executor = submitit.SlurmExecutor(
            LOGS, max_num_timeout=10**6, python=shlex.join([sys.executable, "-P"])
        )
        executor.update_parameters(
            job_name="fscil-search",
            partition=request.partition,
            time=minutes,  # submitit calculates with it
            gres=f"gpu:{gpus}" if gpus else None,
            cpus_per_task=cores,
            srun_args=[f"--cpus-per-task={cores}"],  # some releases of srun do not inherit it
            mem=None if is_memory_given else f"{GB_PER_TRIAL * trials}G",
            wckey=None,  # submitit's own is refused where a site enforces these keys
            signal_delay_s=WARNING_SECONDS,
            array_parallelism=count,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True, "export": "ALL"},
        )
        with patch.dict(os.environ, secrets):  # sbatch passes them on, outside the job script
            first, *_ = executor.submit_array([SlurmWorker(request) for _ in range(count)])
    except (RuntimeError, OSError) as error:
        raise InputError("Slurm did not take the job:", *str(error).strip().splitlines()) from None
    return str(first.job_id).partition("_")[0]


def _require_one_line(what: str, text: str) -> None:
    """No quoting keeps a line break within an #SBATCH line, which is a comment to the shell."""
    if printable(text) != text:
        raise InputError(f"{what} cannot be {text!r}: Slurm takes no control characters.")


def _minutes(time: str) -> int:
    """Read one of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    minutes = 0.0
    form = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", time)
    if form:
        parts = [int(part) for part in form[2].split(":")]
        units = (60, 1, 1 / 60) if form[1] or len(parts) == 3 else (1, 1 / 60)
        minutes = 1440 * int(form[1] or 0) + sum(map(operator.mul, parts, units))
    if minutes < 2:
        raise InputError(
            f"--time cannot be {time!r}: give 2 or more minutes, H:MM:SS or DAYS-HOURS."
        )
    return math.ceil(minutes)
