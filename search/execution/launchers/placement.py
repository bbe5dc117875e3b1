"""The command that Slurm or Ray runs on another machine."""

from search.requests.studies import LocalWorkerRequest


def worker_arguments(request: LocalWorkerRequest) -> list[str]:
    """Return Python's arguments. The database's address is not one: it goes by the environment."""
    return [
        "-P",
        "-m",
        "search.cli.tethered",
        "worker",
        *LocalWorkerRequest.as_words(vars(request)),
    ]
