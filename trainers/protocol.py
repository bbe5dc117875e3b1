"""Which images a job may train on, validate on and be scored on, session by session."""

from spaces.experiment import Experiment, Sessions, Split
from trainers.data.dataset import Dataset, Images, Indices
from trainers.data.splits import partition_for_testing, partition_for_tuning
from trainers.metrics import score_session
from trainers.results import SessionScores


class SessionData:
    """It holds no test image, so whatever trains from it cannot leak one."""

    def __init__(
        self, dataset: Dataset, experiment: Experiment, split: Split, full_data: bool = False
    ) -> None:
        if split == "test":
            partition = partition_for_testing(dataset, experiment.split_seed, full_data)
        else:
            partition = partition_for_tuning(dataset, experiment.validation, experiment.split_seed)
        self.task_sizes, self.held_out = partition.task_sizes, partition.held_out
        self._train = partition.train
        self._trains_on_tenth = split == "test" and experiment.joint_data == "all"

    def sessions(self, wanted: Sessions | int) -> list[int]:
        every = list(range(len(self.task_sizes)))
        return [wanted] if isinstance(wanted, int) else {"all": every, "last": every[-1:]}[wanted]

    def training_images(self, session: int) -> Images:
        images = self.seen(self._train, session)
        # Session 0 picks its epoch on the held-out tenth, so it never trains on it.
        return images + self.held_out if session and self._trains_on_tenth else images

    def seen(self, images: Images, session: int) -> Images:
        return images.take(images.labels < sum(self.task_sizes[: session + 1]))

    def score(self, predictions: Indices, labels: Indices, session: int) -> SessionScores:
        return score_session(predictions, labels, self.task_sizes[: session + 1])
