"""A saved model as one module from RGB to logits, and as ONNX."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from trainers.encoders.crops import resized_side
from trainers.model.file import Card, TrainedModel
from trainers.model.shipping import drop_class_means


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


def image_steps(card: Card) -> dict[str, object]:
    """Say how an image becomes the model's input. Sizes are [height, width]."""
    experiment = card.experiment
    steps: dict[str, object] = {"resize": card.input_shape, "crop": None, "filter": "bilinear"}
    if experiment.centre_crop:
        side = card.input_shape[0]
        resized = resized_side(side, experiment.squash, experiment.crop_share)
        steps |= {"resize": (resized,) * 2 if experiment.squash else resized, "crop": (side,) * 2}
    return steps


def describe_steps(card: Card) -> str:
    steps = image_steps(card)
    size = steps["resize"]
    if isinstance(size, tuple):
        text = f"Resize each image to a height of {size[0]} and a width of {size[1]}"
    else:
        text = f"Resize each image's shorter side to {size}"
    crop = ", and crop the centre" if steps["crop"] else ""
    return f"{text}, with Pillow's BILINEAR filter (not its default){crop}."


def save_onnx(model: TrainedModel, file: Path) -> None:
    """Write a graph from `images`, as `Standalone` takes them, to `probabilities`.

    An ONNX file holds 2 GB at most, so torch puts large weights into a second one beside it.
    """
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    drop_class_means(model.network)
    graph = nn.Sequential(Standalone(model), nn.Softmax(dim=1))
    program = torch.onnx.export(
        graph.to(memory_format=torch.contiguous_format).eval(),
        (torch.rand(2, 3, *model.card.input_shape),),
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
        verbose=False,
    )
    assert program is not None
    facts = {"class_names": model.card.class_names, **image_steps(model.card)}
    program.model.metadata_props.update({name: json.dumps(fact) for name, fact in facts.items()})
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    program.save(file)
