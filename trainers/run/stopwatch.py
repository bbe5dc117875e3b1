"""Time a fit's backbone on a device, without keeping any of a GPU's memory from the workers."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from spaces.experiment import Finetune
from spaces.fit import Speeds
from spaces.jobs import CrossValidation, FinetuneJob
from trainers.data.dataset import Dataset
from trainers.engine.hardware import training_on
from trainers.run.probe import Probe

T = TypeVar("T")


def needs_child(device: str) -> bool:
    """A process keeps its context on a GPU until it ends."""
    return device != "cpu"


class Stopwatch:
    """Its times are those of one of `sharing` workers, which slow each other down."""

    def __init__(
        self, load_dataset: Callable[[], Dataset], trial: CrossValidation, device: str, sharing: int
    ) -> None:
        self.load_dataset, self.trial = load_dataset, trial
        self.device, self.sharing = device, sharing

    def frozen(self) -> tuple[Speeds, dict[str, float]]:
        """Return the speeds but for fine-tuning, and the time for each cache's missing features."""
        return self._run(self._frozen)

    def per_trained_image(self, jobs: Mapping[Finetune, FinetuneJob]) -> dict[Finetune, float]:
        return self._run(partial(self._per_trained_image, jobs))

    def _run(self, timing: Callable[[], T]) -> T:
        if not needs_child(self.device):
            return timing()
        # Unlike multiprocessing, loky does not run the user's main script again.
        with ProcessPoolExecutor(1) as child:
            timed: T = child.submit(timing).result()
        return timed

    def _frozen(self) -> tuple[Speeds, dict[str, float]]:
        with training_on(self.device, threads=self.sharing):
            speeds = Speeds(
                per_image=self.sharing * self._probe.seconds_per_image,
                per_trained_image={},
                per_flop=self.sharing * self._probe.seconds_per_flop(),
                per_score=self._probe.seconds_per_score(),  # on one thread, as in a worker
            )
        missing = self._probe.feature_seconds(self.trial)
        return speeds, {key: self.sharing * seconds for key, seconds in missing.items()}

    def _per_trained_image(self, jobs: Mapping[Finetune, FinetuneJob]) -> dict[Finetune, float]:
        with training_on(self.device, threads=self.sharing):
            seconds = self._probe.seconds_per_trained_image
            return {how: self.sharing * seconds(job) for how, job in jobs.items()}

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.load_dataset(), self.trial, self.device)
