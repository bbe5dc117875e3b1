"""The images of one session, as a method gets them. Nothing else is within its reach."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from spaces.recipe import Recipe
from spaces.shared import ADDITIONS, SharedSettings
from trainers.data.dataset import Images, Indices
from trainers.encoders.crops import Floats, random_boxes, resample
from trainers.encoders.shortcuts import take_shortcuts
from trainers.encoders.views import EVALUATION_BATCH, EvaluationView, Preprocessing, TrainingView
from trainers.engine.batches import batch_slices
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import seed_torch, upload
from trainers.engine.loop import Loop, gradient_of, predict, run_epoch, scheduled_rates
from trainers.engine.solvers import new_optimizer
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.randomness import Chance, generator
from trainers.runtime.results import JobFailed
from trainers.samplers.resampler import TrainingSet
from trainers.steps.training import Training, build_parts

B = TypeVar("B")
Rng = np.random.Generator
Labelled = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class SessionContext:
    preprocessing: Preprocessing
    shared: SharedSettings
    seed: int
    run: CheckpointedRun
    scales_loss: bool = False
    draws_ahead: bool = False  # whether another thread may make the next batches


class Session:
    """One session's images. Their labels go on from those of all earlier sessions."""

    def __init__(self, images: Images, number: int, context: SessionContext) -> None:
        self._images, self._context, self.number = images, context, number
        self.device = context.preprocessing.device
        self.batch_size = context.shared.batch_size
        self.label_smoothing = context.shared.label_smoothing
        self.labels = torch.tensor(images.labels, device=self.device)
        self.classes = range(int(images.labels.min()), int(images.labels.max()) + 1)
        self.members = [np.flatnonzero(images.labels == label) for label in self.classes]
        self.rng = generator(context.seed, Chance.SESSION, number)

    def __len__(self) -> int:
        return len(self._images)

    def in_order(self, size: int = EVALUATION_BATCH) -> Iterator[Labelled]:
        """Yield batches in the evaluation view."""
        return zip(self._evaluation.batches(size), self.labels.split(size), strict=True)

    @torch.no_grad()
    def extract(self, network: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the network's output for every image, in the evaluation view."""
        return torch.cat([network(images) for images in self._evaluation])

    def class_means(self, network: Callable[[Tensor], Tensor]) -> Tensor:
        return self.mean_by_class(self.extract(network))

    def mean_by_class(self, outputs: Tensor) -> Tensor:
        return torch.stack([outputs[members].mean(dim=0) for members in self.members])

    def shuffled(self, rng: Rng, size: int | None = None) -> list[Indices]:
        """Return an epoch's batches as indices."""
        order = rng.permutation(len(self))
        return [order[part] for part in batch_slices(len(order), size or self.batch_size)]

    def sample(self, classes: Iterable[int], count: int, rng: Rng) -> Indices:
        """Choose `count` images of each class, as indices. A class with fewer repeats some."""
        groups = (self.members[c] for c in classes)
        return np.concatenate([rng.choice(g, count, replace=len(g) < count) for g in groups])

    def draw(self, indices: Indices, rng: Rng) -> Labelled:
        """Return these images in the training view."""
        heartbeat.beat()  # for a method's own loop
        return self._training(self._training.plan(indices, rng))

    def batches(self, rng: Rng) -> Iterator[Labelled]:
        """Yield one shuffled epoch in the training view."""
        return (batch for batch, _ in self.batches_and_host_labels(rng))

    def batches_and_host_labels(self, rng: Rng) -> Iterator[tuple[Labelled, Indices]]:
        """Yield `batches` with their labels on the host too, where reading them never waits."""
        order = rng.permutation(len(self))
        rows, labels = self._training.plan(order, rng), self._images.labels[order]
        parts = heartbeat.over(batch_slices(len(order), self.batch_size))
        return ((self._training(rows[part]), labels[part]) for part in parts)

    def boxes(self, indices: Indices, area: tuple[float, float], rng: Rng) -> Floats:
        """Draw (top, left, height, width) for `crop`, each with this share of its image."""
        # An image that is shown whole fills the view, so its proportions count as square.
        is_cropped = self._context.preprocessing.centre_crop
        aspects = self._images.aspects[indices] if is_cropped else np.ones(len(indices))
        return random_boxes(aspects, self._images.shape, area, rng)

    def crop(self, indices: Indices, boxes: Floats, size: Sequence[int], rng: Rng) -> Tensor:
        """Return resized crops [image, row, column, RGB] in 0…255, flipped at random."""
        heartbeat.beat()
        source = self._training.source
        flipped = (rng.random(len(indices)) < 0.5) & self._context.preprocessing.flip
        pixels = source[upload(indices, source.index_device)]
        return resample(pixels, self.tensor(boxes), size, self.tensor(flipped), cut_first=True)

    def standardise(self, pixels: Tensor) -> Tensor:
        return self._context.preprocessing.standardise(pixels)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Send an array to the device, with floats in float32."""
        return upload(array, self.device)

    def optimizer(
        self, groups: Iterable[Tensor] | Iterable[dict[str, object]]
    ) -> torch.optim.Optimizer:
        """Build the shared solver in `pretrain`, and Nesterov SGD later. Groups may set an lr."""
        return new_optimizer(groups, self._context.shared)

    def train(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        epochs: int,
        batches: Callable[[int, Rng], Iterator[B]],
        loss: Callable[[B], Tensor],
        *,
        schedule: Callable[[int, int], float] | None = None,
        accuracy: Callable[[], float] | None = None,
        evaluation_mode: bool = False,
    ) -> None:
        """Minimise `loss` over `batches(epoch, rng)`, with checkpoints and progress.

        `model` must hold all that changes. `accuracy` is called after each epoch, and picks the
        one that is kept if the shared setting `best_epoch` allows it. `schedule(epoch, epochs)`
        gives a share of the peak learning rate, in place of the shared decay.
        """
        source, seed = self._training.source, int(self.rng.integers(2**32))
        shared, scales_loss = self._context.shared, self._context.scales_loss

        def begin(epoch: int) -> Iterator[B]:
            model.train(not evaluation_mode)
            take_shortcuts(model, shared, epoch, epochs)
            rng = generator(seed, Chance.EPOCH, epoch)
            seed_torch(int(rng.integers(2**63)), self.device)  # for dropout
            drawn = batches(epoch, rng)
            return source.ahead(drawn) if self._context.draws_ahead else drawn

        usual = scheduled_rates(shared, len(self), epochs)
        rates = (lambda epoch, step: schedule(epoch, epochs)) if schedule else usual
        gradient = gradient_of(loss)
        loop = Loop(model, optimizer, epochs, begin, gradient, rates, scales_loss, shared.averaging)
        if self.number and epochs == 1:  # cheaper to repeat than to keep
            run_epoch(loop.steps(0), 0)
        else:
            self._context.run.train(loop, accuracy, keeps_best=shared.best_epoch)
        model.eval()

    @cached_property
    def _evaluation(self) -> EvaluationView:
        return EvaluationView(self._images, self._context.preprocessing)

    @cached_property
    def _training(self) -> TrainingView:
        return TrainingView(self._images, self._context.preprocessing)


class BaseSession(Session):
    """Nine tenths of the base images to train on, and the other tenth to choose by."""

    def __init__(
        self,
        training_set: TrainingSet,
        held_out: Images,
        context: SessionContext,
        teacher: nn.Module | None,
    ) -> None:
        super().__init__(training_set.view.images, 0, context)
        self._training, self._training_set = training_set.view, training_set
        self.held_out, self.teacher = Session(held_out, 0, context), teacher
        self.has_projector = bool(context.shared.projector)
        self._unused_additions = context.shared.in_use(ADDITIONS)

    def accuracy(self, model: nn.Module) -> float:
        held_out = self.held_out._evaluation
        return float(100 * (predict(model, held_out) == held_out.host_labels).mean())

    def expect(self, epochs: int) -> None:
        """Announce the epochs of all sessions together, for progress, if later ones train too."""
        self._context.run.epochs = epochs

    def refuse_additions(self) -> None:
        """Fail if the settings ask for something that only `train_classifier` could still add."""
        for name in self._unused_additions:
            raise JobFailed(f"This method has a loss of its own, so it takes no {name}.")

    def train_classifier(self, model: nn.Module) -> None:
        """Train with plain cross-entropy on the model's logits."""
        data, shared = self._training_set, self._context.shared
        parts = build_parts(Recipe(shared), data, len(self.classes))
        epochs, scales_loss = data.experiment.epochs, self._context.scales_loss
        training = Training(model, parts, shared, epochs, data.seed, scales_loss)
        accuracy = partial(self.accuracy, training.model) if shared.best_epoch else None
        self._context.run.train(training, accuracy)
        self._unused_additions = []
        model.eval()


def damped_sgd(parameters: Iterable[Tensor], lr: float) -> torch.optim.SGD:
    """Build SGD that moves about a tenth as far as plain momentum, as published rates expect."""
    return torch.optim.SGD(parameters, lr, momentum=0.9, dampening=0.9)
