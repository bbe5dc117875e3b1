"""The errors that users see. The command line prints each as one message."""

from spaces.errors import InputError
from storage.errors import StorageError
from trainers.runtime.results import JobFailed

__all__ = ["InputError", "JobFailed", "StorageError", "WorkerError"]


class WorkerError(RuntimeError):
    """This machine cannot train. The unfinished jobs stay queued for others."""
