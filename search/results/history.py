"""A stored search or benchmark in memory: its definition, its plan and all its jobs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from statistics import fmean, mode

from search.results.backlog import seconds_worked
from search.results.stage import Purpose, Stage
from spaces.experiment import Experiment
from spaces.method import Method
from spaces.recipe import Recipe
from spaces.study import SearchDefinition, StudyDefinition
from storage.activity import AttemptRow
from storage.reuse import has_model
from storage.schema import SUPPORT, UNFINISHED
from storage.studies import JobRow, Json, StudyRow

ROUNDING = 1e-9
_run_of = itemgetter("method", "sessions", "seed", "split")


@dataclass(frozen=True)
class History:
    definition: StudyDefinition
    plan: Sequence[Stage]
    studies: Sequence[StudyRow] = ()  # the root, then its stages; none before it is stored
    jobs: Sequence[JobRow] = ()
    attempts: Mapping[int, list[AttemptRow]] = field(default_factory=dict)  # by job

    @property
    def root(self) -> StudyRow:
        return self.studies[0]

    def is_settled(self) -> bool:
        return all(job.state not in UNFINISHED for job in self.jobs)

    def stages(self, *purposes: Purpose) -> list[Stage]:
        return [stage for stage in self.plan if stage.purpose in purposes]

    def has(self, stage: Stage) -> bool:
        return any(study.stage == stage.name for study in self.studies)

    def has_finished(self, stage: Stage) -> bool:
        return self.has(stage) and all(job.state not in UNFINISHED for job in self.listed([stage]))

    def is_frozen(self, stage: Stage) -> bool:
        """Return whether a later stage was chosen from its results, which must then not change."""
        return any(
            stage in later.after and not later.replans and self.has(later) for later in self.plan
        )

    def listed(self, stages: Iterable[Stage]) -> list[JobRow]:
        """List the trials or repeats of these stages, in the order in which they were queued."""
        names = {stage.name for stage in stages}
        wanted = {study.id for study in self.studies if study.stage in names}
        return [job for job in self.jobs if job.study_id in wanted and job.role != SUPPORT]

    def competing(self, *purposes: Purpose) -> list[JobRow]:
        """List the trials that can win, of all stages or of those with these purposes."""
        stages = self.stages(*purposes) if purposes else self.plan
        return self.listed(stage for stage in stages if stage.competes)

    def count_settings(self, stages: Iterable[Stage]) -> int:
        """Count the settings that these stages tried. Retries and later rungs try no new ones."""
        return sum(job.retry_of is None for job in self.listed(s for s in stages if s.samples))

    def count_unqueued(self, stage: Stage) -> int:
        """Count the trials that a paced stage has yet to queue, or had no time for."""
        sizes = self.definition.sizes if isinstance(self.definition, SearchDefinition) else {}
        size = sizes.get(stage.name or "", 0) if stage.pace else 0
        return max(0, size - self.count_settings([stage]))

    def seconds_left(self) -> float:
        """Return what is left of a search's --time."""
        if not (isinstance(self.definition, SearchDefinition) and self.definition.seconds):
            return math.inf
        worked = seconds_worked(own for attempts in self.attempts.values() for own in attempts)
        return max(0, self.definition.seconds - worked)

    def cut_short(self) -> list[Stage]:
        """List the stages that --time has left with fewer trials than were asked for."""
        stages = () if self.seconds_left() else self.plan
        return [stage for stage in stages if self.has(stage) and self.count_unqueued(stage)]

    def find(self, spec: Json) -> JobRow | None:
        """Find the latest job that trains this recipe in this whole experiment.

        Not by its key, which also covers versions of code that may have changed since.
        """
        rest = itemgetter("params", "experiment")
        equal = [row for row in self._by_run.get(_run_of(spec), []) if rest(row.spec) == rest(spec)]
        # Scores stand even if their model was dropped, and is trained again for a head.
        dropped = [row for row in equal if not has_model(row.result)]
        return next(reversed(dropped or equal), None)

    def keeps_limit(self, jobs: Sequence[JobRow]) -> bool:
        """Return whether these jobs' mean base accuracy is known to be within --max-base-drop."""
        if not (limit := self.definition.base_limit):
            return True
        drops = [drop for drop in map(self._base_drop, jobs) if drop is not None]
        return bool(drops) and fmean(drops) <= limit.points + ROUNDING

    def _base_drop(self, job: JobRow) -> float | None:
        limit, result = self.definition.base_limit, job.result
        if not (limit and result):
            return None
        if (start := result.get("base_session_acc")) is None:
            experiment = Experiment.from_stored(job.spec["experiment"])
            reference = limit.reference(experiment, self.definition.objective)
            found = self.find(reference.model_dump(mode="json"))
            start = found and found.result and found.result["metrics"]["base_acc"]
        own = result["metrics"] if job.spec["split"] == "validation" else None
        # Where it chose a head, the model is that head's, whichever one each half preferred.
        own = next((head["metrics"] for head in result.get("heads", [])), None) or own
        own = own or result.get("validation_metrics")
        return None if start is None or not own else float(start - own["base_acc"])

    @cached_property
    def on_another_test_set(self) -> set[int]:
        """The jobs that saw other test images than most did, as on a host with a partial copy."""
        seen = {
            job.id: job.result["scored_on"]
            for job in self.jobs
            if job.spec.get("split") == "test" and job.result and job.result["metrics"]
        }
        usual = mode(seen.values()) if seen else None
        return {job_id for job_id, images in seen.items() if images != usual}

    @cached_property
    def _by_run(self) -> dict[object, list[JobRow]]:
        found: dict[object, list[JobRow]] = defaultdict(list)
        for job in self.jobs:
            if job.spec["kind"] == "joint":
                found[_run_of(job.spec)].append(job)
        return found


def recipe_of(job: JobRow) -> Recipe:
    """Return the recipe that a job scored. For a head trial that includes the finalist it chose."""
    scored, plugins = job.result or job.spec, dict[str, Json]()
    for part in [job.spec, *job.spec.get("finalists", [])]:
        own = part.get("plugins", {})
        plugins |= {name: own[name] for name in scored["method"].split("+") if name in own}
    stored = {"method": scored["method"], "params": scored["params"], "plugins": plugins}
    return Method.from_stored(stored).recipe()
