"""The command that Slurm or Ray runs on another machine."""

from dataclasses import replace

from search.requests.studies import LocalWorkerRequest, WorkerRequest

GB_PER_TRIAL = 8


def on_reserved_device(request: WorkerRequest, has_gpu: bool) -> WorkerRequest:
    """Settle `auto`. With a wrong driver it would hold the GPU and train on the CPU."""
    if request.device == "auto":
        request = replace(request, device="cuda" if has_gpu else "cpu")
    # By default it would take all of the node's cores, reserved or not.
    return replace(request, slots=request.slots or 1)


def worker_arguments(request: LocalWorkerRequest) -> list[str]:
    """Return Python's arguments. The database's address is not one: it goes by the environment."""
    flags = LocalWorkerRequest.as_words(vars(request))
    return ["-P", "-m", "search.cli.tethered", "worker", *flags]
