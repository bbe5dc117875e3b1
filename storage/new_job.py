"""A job before it is stored, and the key by which equal jobs are recognised."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from storage.studies import Json


@dataclass(frozen=True)
class NewJob:
    role: str
    spec: Json
    searched: Json = field(default_factory=dict)  # for Optuna: name → {"value", "distribution"}
    needs: Sequence["NewJob"] = ()
    artifact: Callable[[], bytes] | None = None  # of a job that is complete from the start
    aliases: Sequence[str] = ()  # the keys of other jobs that train and score the same model
    takes_twin: bool = False  # whether it copies the result of an equal job, if there is one
    fresh: bool = False  # it takes nothing from other searches

    @cached_property
    def key(self) -> str:
        return job_key(self.spec)


def job_key(spec: Json) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()
