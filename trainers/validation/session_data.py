"""Which images a job may train on, validate on and be scored on, session by session."""

from collections.abc import Sequence

import numpy as np

from spaces.experiment import Experiment, Sessions, Split
from trainers.data.dataset import Dataset, Images, Indices
from trainers.data.splits import Partition, partition_for_testing, partition_for_tuning
from trainers.runtime.results import Metrics, SessionScores
from trainers.validation.metrics import base_ratio, class_balanced, score_session, summarise
from trainers.validation.rounds import Round, held_out, shots_left_out

NO_IMAGES = np.empty(0, np.int64)


class SessionData:
    """A job's images. It holds no test image, so whatever trains from it cannot leak one."""

    def __init__(
        self, dataset: Dataset, experiment: Experiment, split: Split, full_data: bool = False
    ) -> None:
        if experiment.one_task:  # its folds are cut from the training images
            partition = Partition(dataset.task_sizes, dataset.train, dataset.train.take(NO_IMAGES))
        elif split == "test":
            partition = partition_for_testing(dataset, experiment.split_seed, full_data)
        else:
            partition = partition_for_tuning(
                dataset, experiment.validation, experiment.split_seed, experiment.rehearsal_draw
            )
        self.task_sizes, self.held_out = partition.task_sizes, partition.held_out
        self.split = split
        self.validates_on_shots = split == "validation" and experiment.validation == "shots"
        self.class_names = [dataset.class_names[label] for label in partition.classes]
        self._real_sizes = dataset.task_sizes  # gAcc weighs by these, in a rehearsal too
        self._train = partition.train
        self._trains_on_tenth = split == "test" and experiment.joint_data == "all"

    def sessions(self, wanted: Sessions | int) -> list[int]:
        every = list(range(len(self.task_sizes)))
        return [wanted] if isinstance(wanted, int) else {"all": every, "last": every[-1:]}[wanted]

    def training_images(self, session: int) -> Images:
        images = self.seen(self._train, session)
        # Session 0 picks its epoch on the held-out tenth, so it never trains on it.
        return images + self.held_out if session and self._trains_on_tenth else images

    def validation_images(self, session: int) -> Images:
        return self.seen(self.held_out, session)

    def rounds(self, training: Images, scored: Images) -> list[Round]:
        """Say which of these images, taken in this order, fit a head and which are scored by it."""
        if self.validates_on_shots and (training.labels >= self.task_sizes[0]).any():
            return shots_left_out(training, scored, self.task_sizes[0])
        return held_out(len(training) + len(scored), len(training))

    def shots(self, session: int) -> Images:
        """Return the training images of this session's classes alone."""
        images = self.seen(self._train, session)
        return images.take(images.labels >= sum(self.task_sizes[:session]))

    def seen(self, images: Images, session: int) -> Images:
        return images.take(images.labels < sum(self.task_sizes[: session + 1]))

    def score(self, predictions: Indices, labels: Indices, session: int) -> SessionScores:
        scores = score_session(predictions, labels, self.task_sizes[: session + 1])
        return scores if self.split == "test" else class_balanced(scores, self.task_sizes)

    def metrics(self, sessions: Sequence[SessionScores]) -> Metrics:
        return summarise(sessions, self.task_sizes, base_ratio(self._real_sizes))

    def session_metrics(self, predictions: Indices, labels: Indices, session: int) -> Metrics:
        return self.metrics([self.score(predictions, labels, session)])
