"""Search for the best joint-training benchmark in few-shot class-incremental learning.

The names in `__all__` are the public API. Everything else, here and in the packages `spaces`,
`storage` and `trainers`, is internal.
"""

from search.api import baseline, best, start, status, trials
from search.errors import WorkerError
from search.records import Best, StudyStatus, Trial
from spaces.errors import InputError
from storage.errors import StorageError

__all__ = [
    "Best",
    "InputError",
    "StorageError",
    "StudyStatus",
    "Trial",
    "WorkerError",
    "baseline",
    "best",
    "start",
    "status",
    "trials",
]
