"""Search for the best joint-training benchmark in few-shot class-incremental learning.

The names in `__all__`, here and in `search.plugins`, are the public API. Everything else is
internal, the packages `spaces`, `storage` and `trainers` included.
"""

from search.api.studies import baseline, best, predict, start, status, trials
from search.errors import WorkerError
from search.records import Best, Prediction, StudyStatus, Trial
from spaces.errors import InputError
from storage.errors import StorageError

__all__ = [
    "Best",
    "InputError",
    "Prediction",
    "StorageError",
    "StudyStatus",
    "Trial",
    "WorkerError",
    "baseline",
    "best",
    "predict",
    "start",
    "status",
    "trials",
]
