"""A saved model in memory, for a program that serves it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from search.errors import UnreadableImages
from search.records import Prediction
from spaces.errors import InputError
from trainers.data.decoding import Source
from trainers.encoders.views import EvaluationView
from trainers.model.decision import Decision
from trainers.model.exporting import Standalone
from trainers.model.file import TrainedModel
from trainers.model.inference import Named, read_in_batches
from trainers.runtime.progress import log
from trainers.runtime.results import DecisionRule
from trainers.validation.offset import unshifted

Given = Source | Iterable[Source]


class Model:
    """A model that `load_model` has opened.

    Its methods take one image or a list of them. An image is a path, a file's bytes, a PIL image,
    or a uint8 array [row, column, RGB]. Each answer has one entry for each image.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained, self._module = trained, Standalone(trained).eval()

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, in the order of the columns of `probabilities`."""
        return self._trained.card.class_names

    @property
    def rule(self) -> DecisionRule | None:
        """The decision rule that `predict` follows, if the model was fitted with one."""
        return self._trained.card.rule

    @property
    def module(self) -> nn.Module:
        """The PyTorch network, from what `preprocess` gives to calibrated logits."""
        return self._module

    def predict(
        self, images: Given, *, top: int = 1, unknown: float | None = None, skip_bad: bool = False
    ) -> list[Prediction]:
        """Label images. The options are those of `search.predict`."""
        return collected(self.predict_batches(images, top=top, unknown=unknown, skip_bad=skip_bad))

    def predict_batches(
        self, images: Given, *, top: int = 1, unknown: float | None = None, skip_bad: bool = False
    ) -> Iterator[list[Prediction]]:
        """Yield what `predict` returns, a few images at a time, as they are computed."""
        if top < 1:
            raise InputError(f"top cannot be {top}: give 1 or more.")
        decision, asks_unknown = Decision(self._trained.card, unknown), unknown is not None
        batches = self._each_batch(_named(images), self._trained.network, skip_bad)
        return (list(self._labelled(*batch, decision, top, asks_unknown)) for batch in batches)

    def probabilities(self, images: Given) -> NDArray[np.float32]:
        """Return each class's probability, as [image, class]."""
        scores = self._joined(images, self._trained.network)
        return (self._trained.card.scale * scores).softmax(dim=1).numpy()

    def features(self, images: Given) -> NDArray[np.float32]:
        """Return the backbone's features, as [image, feature]."""
        return self._joined(images, cast(Any, unshifted(self._trained.network)).features).numpy()

    def preprocess(self, images: Given) -> Tensor:
        """Return the input of `module`: [image, RGB, row, column] in 0…1."""
        module = self._module
        pixels = self._joined(images, lambda batch: batch * module.deviation + module.mean)
        return pixels.contiguous().to(module.mean.device)

    def _labelled(
        self, names: Sequence[str], scores: Tensor, decision: Decision, top: int, asks_unknown: bool
    ) -> Iterator[Prediction]:
        card = self._trained.card
        shares, labels, unknown = decision(card.scale * scores)
        # A rule's label comes first, even where another is likelier.
        ranked = shares.scatter(1, labels[:, None], torch.inf).topk(min(top, scores.shape[1]))[1]
        shares = shares.gather(1, ranked)
        rows = zip(ranked.tolist(), shares.tolist(), unknown.tolist(), strict=True)
        for name, (classes, probabilities, is_unknown) in zip(names, rows, strict=True):
            best = tuple(zip((card.class_names[n] for n in classes), probabilities, strict=True))
            flag = is_unknown if asks_unknown else None
            yield Prediction(path=name, label=best[0][0], score=best[0][1], top=best, unknown=flag)

    def _joined(self, images: Given, function: Callable[[Tensor], Tensor]) -> Tensor:
        batches = self._each_batch(_named(images), function, skip_bad=False)
        parts = [computed for _, computed in batches]
        if not parts:
            raise InputError("There are no images in this list.")
        return torch.cat(parts)

    def _each_batch(
        self, named: Named, function: Callable[[Tensor], Tensor], skip_bad: bool
    ) -> Iterator[tuple[Sequence[str], Tensor]]:
        unread: dict[str, str] = {}
        for decoded, problems in read_in_batches(self._trained.card, named):
            unread |= set_aside(problems, skip_bad)
            if len(decoded):
                with torch.no_grad():
                    (batch,) = EvaluationView(decoded, self._trained.preprocessing)
                    computed = function(batch).cpu()
                yield decoded.store.files, computed
        if unread:
            raise UnreadableImages(unread)


def set_aside(problems: dict[str, str], skip_bad: bool) -> dict[str, str]:
    """Warn of what is skipped, or else return it for the error that follows all other images."""
    if not skip_bad:
        return problems
    for problem in problems.values():
        log.warning("Warning: %s It is skipped.", problem)
    return {}


def collected(batches: Iterable[list[Prediction]]) -> list[Prediction]:
    """Join the batches. An error about unreadable images takes them along."""
    predictions: list[Prediction] = []
    try:
        for batch in batches:
            predictions += batch
    except UnreadableImages as error:
        error.result = predictions
        raise
    return predictions


def _named(images: Given) -> list[tuple[str, Source]]:
    is_one = isinstance(images, str | os.PathLike | bytes | Image.Image)
    is_one |= isinstance(images, np.ndarray) and images.ndim < 4
    is_one |= (
        isinstance(images, Tensor) or not isinstance(images, Iterable) or hasattr(images, "read")
    )
    named: list[tuple[str, Source]] = []
    for place, image in enumerate([images] if is_one else cast(Iterable[Any], images)):
        if isinstance(image, str | os.PathLike):
            named.append((os.fspath(image), os.fspath(image)))
        elif isinstance(image, bytes | Image.Image | np.ndarray):
            named.append((f"number {place}", image))
        else:
            raise InputError(
                f"An image cannot be a {type(image).__name__}. Give a path, bytes, a PIL image or "
                "a uint8 array."
            )
    return named
