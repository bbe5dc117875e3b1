"""A fit without --backbone adds larger and joined backbones, for as long as its time allows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from search.planning.capacity import count_fitting
from search.planning.fit_plan import PLANNED_SHARE, least_seconds
from spaces.errors import InputError
from spaces.fit import RUNGS, FitBackbone, FitDefinition, Rung
from trainers.data.dataset import Dataset
from trainers.encoders.published import download, is_downloaded
from trainers.run.footprint import FROZEN_JOB_BYTES, HUB_BYTES
from trainers.run.stopwatch import Stopwatch
from trainers.runtime.progress import log

MEGABYTES_A_SECOND = 10.0  # until a download has been timed
LOADING_SECONDS = 30.0  # to check, time and store a rung, and for a worker to load it


@dataclass(frozen=True)
class Timed:
    """A backbone of a fit, with what it costs on this machine."""

    dataset: Dataset
    stopwatch: Stopwatch
    backbone: FitBackbone
    reading_seconds: float
    # With all workers, for the features that each cache lacks. A join shares its members' caches.
    feature_seconds: dict[str, float]


@dataclass
class Climb:
    plan: Callable[[Sequence[Timed]], FitDefinition]  # counts the time that has passed, too
    time_backbone: Callable[[str], Timed]
    free_bytes: Callable[[], int | None]
    may_download: bool
    download_rate: float = MEGABYTES_A_SECOND

    def up_from(self, first: Timed) -> tuple[FitDefinition, list[Timed]]:
        """Judge each rung by a guess before it is downloaded, and by its timing afterwards."""
        reached = [first]
        for rung in RUNGS:
            fit = self.plan(reached)
            allowed = PLANNED_SHARE * fit.order.seconds
            megabytes = 0 if is_downloaded(rung.adds) else rung.megabytes
            needed = least_seconds(self.plan([*reached, _guessed(rung, first, fit.workers)]))
            needed += LOADING_SECONDS + megabytes / self.download_rate
            if needed <= allowed:
                try:
                    self._check_memory(fit)
                    timed = self._fetched(rung, megabytes)
                except InputError as error:
                    log.warning("Warning: going on without %s. %s", rung.backbone, error)
                    break  # each rung builds on those before it
                needed = least_seconds(self.plan([*reached, timed]))
            if needed > allowed:
                unreached = {"next_rung": (rung.backbone, needed / PLANNED_SHARE)}
                return self.plan(reached).model_copy(update=unreached), reached
            reached.append(timed)
        return self.plan(reached), reached

    def _check_memory(self, fit: FitDefinition) -> None:
        """A worker keeps every network that it has run."""
        needed = FROZEN_JOB_BYTES + (len(fit.backbones) - 1) * HUB_BYTES
        if count_fitting(fit.workers, needed, self.free_bytes()) < fit.workers:
            raise InputError(
                "The free memory does not hold it for each worker. Give fewer --workers."
            )

    def _fetched(self, rung: Rung, megabytes: int) -> Timed:
        if megabytes and not self.may_download:
            raise InputError(f"A dry run does not download its {megabytes} MB, but the fit will.")
        if megabytes:
            log.info("There is time for %s. Downloading %d MB.", rung.backbone, megabytes)
            started = time.monotonic()
            download(rung.adds)
            self.download_rate = megabytes / max(1, time.monotonic() - started)
        return self.time_backbone(rung.backbone)


def _guessed(rung: Rung, first: Timed, workers: int) -> Timed:
    """Return the first backbone at the rung's width and cost, with no feature cached."""
    experiment, speeds = first.backbone.experiment, first.backbone.speeds
    assert experiment.architecture
    wider = experiment.architecture.model_copy(update={"width": rung.width})
    experiment = experiment.model_copy(update={"architecture": wider})
    seconds = rung.cost * speeds.per_image * len(first.dataset.train) / workers
    return replace(
        first,
        backbone=first.backbone.model_copy(update={"experiment": experiment}),
        feature_seconds={rung.adds: seconds},
    )
