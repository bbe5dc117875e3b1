"""A saved model as one module from RGB to logits, and as ONNX from a picture to its answers."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from trainers.model.decision import Decision
from trainers.model.file import TrainedModel
from trainers.model.shipping import drop_class_means

INPUT, OUTPUTS = "images", ("probabilities", "label", "unknown")


class Standalone(nn.Module):
    """From float32 [image, RGB, row, column] in 0…1 to calibrated logits."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.network, self.scale = model.network, model.card.scale
        self.mean = nn.Buffer(model.preprocessing.mean[:, None, None] / 255)
        self.deviation = nn.Buffer(model.preprocessing.deviation[:, None, None] / 255)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network((images - self.mean) / self.deviation)
        return self.scale * logits


class _Exported(nn.Module):
    """From uint8 [image, row, column, RGB] of any size to the outputs, by the steps of predicting.

    It runs only while it is exported.
    """

    def __init__(self, model: TrainedModel, unknown_rate: float | None) -> None:
        super().__init__()
        self.network, self.card, self.preprocessing = model.network, model.card, model.preprocessing
        self.decision = Decision(model.card, unknown_rate)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        preprocessing, shape = self.preprocessing, self.card.stored_shape
        pixels = _resized(images, shape).float()
        if preprocessing.crop_side:
            aspect = torch.ones(1, dtype=torch.float64)
            if preprocessing.centre_crop:  # otherwise the boxes are constants
                aspect = aspect * images.shape[2] / images.shape[1]
            boxes = preprocessing.scored_boxes(aspect, shape).expand(images.shape[0], -1)
            pixels = preprocessing.cropped(pixels, boxes)
        scores = self.network(preprocessing.standardise(pixels))
        return tuple(self.decision(self.card.scale * scores))


def _resized(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize as Pillow's bilinear filter does, in 8 bits, so that a large photo stays cheap."""
    sizes = (images.shape[0], 3, *shape)  # all four, since onnxruntime's optimiser misreads `axes`
    return torch.onnx.ops.symbolic(
        "Resize",
        (images.permute(0, 3, 1, 2), None, None, torch.tensor(sizes)),
        {"mode": "linear", "antialias": 1, "exclude_outside": 1},
        dtype=torch.uint8,
        shape=sizes,
    ).permute(0, 2, 3, 1)


def save_onnx(model: TrainedModel, file: Path, unknown_rate: float | None = None) -> None:
    """Write a graph from pictures to `OUTPUTS`.

    An ONNX file holds 2 GB at most, so torch puts large weights into a second one beside it.
    """
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    drop_class_means(model.network)
    graph, card = _Exported(model, unknown_rate), model.card
    program = torch.onnx.export(
        graph.to(memory_format=torch.contiguous_format).eval(),
        (torch.zeros(2, 48, 64, 3, dtype=torch.uint8),),
        input_names=[INPUT],
        output_names=OUTPUTS,
        dynamic_shapes=[{0: "images", 1: "height", 2: "width"}],
        verbose=False,
    )
    assert program is not None
    rule = card.rule and asdict(card.rule)
    facts = {
        "class_names": card.class_names,
        "rule": rule,
        "unknown_rate": unknown_rate,
        "draft_size": card.draft_size,
    }
    program.model.metadata_props.update({name: json.dumps(fact) for name, fact in facts.items()})
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    program.save(file)
