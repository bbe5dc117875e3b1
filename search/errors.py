"""The errors that users see. The command line prints each as one message."""

from collections.abc import Mapping
from typing import Any

from spaces.errors import InputError
from storage.errors import StorageError
from trainers.runtime.results import JobFailed

__all__ = ["InputError", "JobFailed", "StorageError", "UnreadableImages", "WorkerError"]


class UnreadableImages(InputError):
    """Some images could not be read, and all the others have been."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(problems)
        self.problems = dict(problems)  # a sentence for each path
        self.result: Any = None  # of `predict` or `evaluate`, for the other images

    def lines(self) -> list[str]:
        them = "it" if len(self.problems) == 1 else f"these {len(self.problems)}"
        return [*self.problems.values(), f"Replace {them}, or give --skip-bad."]


class WorkerError(RuntimeError):
    """This machine cannot train. The unfinished jobs stay queued for others."""
