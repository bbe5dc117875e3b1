"""What can be done with a saved model: label images, learn classes, export."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spaces.errors import InputError
from spaces.jobs import Need
from trainers.data.dataset import Images, Store
from trainers.data.decoding import Unreadable, decode
from trainers.data.views import EvaluationView
from trainers.engine.checkpoints import CheckpointedRun
from trainers.fscil.method import FscilMethod
from trainers.fscil.protocol import learn_session
from trainers.fscil.session import SessionContext
from trainers.model_file import TrainedModel
from trainers.results import Progress
from trainers.tuning.offset import unshifted


def read_for(model: TrainedModel, files: Sequence[str]) -> tuple[Images, dict[str, str]]:
    """Decode files as training did. Return the readable images, and what ails the others."""
    decoded, unreadable = {}, {}
    for file in files:
        try:
            decoded[file] = decode(file, model.card.stored_shape)
        except Unreadable as cause:
            unreadable[file] = f"Cannot read the image {file}: {cause}."
    pixels = np.array([own for own, _ in decoded.values()], np.uint8).reshape(
        -1, *model.card.stored_shape, 3
    )
    aspects = np.array([width / height for _, (height, width) in decoded.values()])
    rows = np.arange(len(decoded))
    return Images(Store(pixels, aspects, list(decoded)), rows, np.zeros_like(rows)), unreadable


@torch.no_grad()
def probabilities(model: TrainedModel, images: Images) -> Tensor:
    view = EvaluationView(images, model.preprocessing)
    return torch.cat([model.network(batch) for batch in view]).softmax(dim=1).cpu()


def learn_classes(model: TrainedModel, files: Mapping[str, Sequence[str]]) -> TrainedModel:
    """Learn one more session. The network is changed in place."""
    card, names = model.card, sorted(files)
    if not isinstance(method := unshifted(model.network), FscilMethod):
        raise InputError(
            f"This model was trained jointly ({card.method}), so new classes need retraining with "
            "the old images: add their folders to the dataset and run `search run --save` again. "
            "A model of an FSCIL method, such as teen, learns without them."
        )
    if known := [name for name in names if name in card.class_names]:
        raise InputError(f"The model already knows: {', '.join(known)}. Give only new classes.")
    shots, unreadable = read_for(model, [file for name in names for file in files[name]])
    if unreadable:
        raise InputError("\n".join(unreadable.values()))
    labels = len(card.class_names) + np.repeat(
        np.arange(len(names)), [len(files[n]) for n in names]
    )
    shared = card.recipe().shared.as_in_the_paper()
    context = SessionContext(model.preprocessing, shared, card.seed, CheckpointedRun(_Unwatched()))
    learn_session(method, shots.labelled(labels), card.sessions, context)
    grown = {"class_names": (*card.class_names, *names), "sessions": card.sessions + 1}
    return TrainedModel(card.model_copy(update=grown), model.network)


def to_onnx(model: TrainedModel) -> bytes:
    """Export a graph from `images`, float32 [image, RGB, row, column], to `probabilities`."""
    program = torch.onnx.export(
        _Standalone(model).eval(),
        (torch.rand(2, 3, *model.card.input_shape),),
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props["class_names"] = json.dumps(model.card.class_names)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    serialised: bytes = program.model_proto.SerializeToString()
    return serialised


class _Standalone(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.network = model.network.to(memory_format=torch.contiguous_format)
        self.mean, self.deviation = (
            nn.Buffer(torch.tensor(c)[:, None, None] / 255) for c in model.card.channels
        )

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network((images - self.mean) / self.deviation)
        return logits.softmax(dim=1)


@dataclass
class _Unwatched:
    memo: dict[str, Any] = field(default_factory=dict)
    checkpoint: bytes | None = None

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        pass

    def artifact(self, need: Need) -> bytes | None:
        return None
