"""Run an ONNX file as a program that deploys it would, and shrink it to 8 bits."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from trainers.data.dataset import Pixels
from trainers.data.decoding import JPEGS
from trainers.model.exporting import INPUT

WITH_CONVOLUTIONS = ("Conv", "Relu", "Add", "MaxPool")  # so that a map stays in 8 bits throughout


def read_picture(file: str | Path, draft_size: tuple[int, int] | None = None) -> Pixels:
    """Read an image as the manual tells programs to, which is not always as predicting does."""
    with Image.open(file) as image:
        if image.format in JPEGS:
            image.draft(None, draft_size)
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


class OnnxFile:
    def __init__(self, file: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3  # errors
        self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def run(self, pictures: Pixels) -> Any:
        """Return the probabilities, labels and unknown flags of pictures of one size."""
        return self.session.run(None, {INPUT: pictures})


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser advises through the root logger, which prints unless it has a handler."""
    logging.root.addHandler(silent := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(silent)


def _is_grouped(convolution: Any) -> bool:
    return any(each.name == "group" and each.i > 1 for each in convolution.attribute)


def _convolutional(nodes: Sequence[Any]) -> list[str]:
    """Name the convolutions and what follows on them. The sums of cropping must stay exact."""
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    if any(map(_is_grouped, convolutions)):
        # As in MobileNet and EfficientNet, whose early and depthwise layers 8 bits would ruin.
        later = convolutions[len(convolutions) // 5 :]
        return [node.name for node in later if not _is_grouped(node)]
    names, maps = [], set[str]()
    for node in nodes:
        if node.op_type == "Conv" or (node.op_type in WITH_CONVOLUTIONS and maps >= {*node.input}):
            names.append(node.name)
            maps.update(node.output)
    return names


@_without_advice()
def quantise(exact: Path, file: Path, pictures: Iterable[Pixels]) -> None:
    """Write the backbone's layers in 8 bits. Resizing and the head stay exact.

    As onnxruntime advises, a transformer measures the range of its activations as it runs, and a
    convolutional network has it measured beforehand, on these pictures.
    """
    import onnx
    from onnxruntime import quantization

    model = onnx.load(exact, load_external_data=False)
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in model.graph.value_info}
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    on_maps = [node for node in model.graph.node if ranks.get(node.output[0], 0) > 2]

    def weights_of(kind: str) -> int:
        return sum(sizes.get(node.input[1], 0) for node in on_maps if node.op_type == kind)

    is_split = any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer))
    # Without the eighth bit, sums cannot overflow on processors that lack VNNI.
    options = {"per_channel": True, "reduce_range": True, "use_external_data_format": is_split}
    if weights_of("MatMul") > weights_of("Conv"):
        names = [node.name for node in on_maps if node.op_type == "MatMul"]
        quantization.quantize_dynamic(exact, file, ["MatMul"], nodes_to_quantize=names, **options)
    else:
        names = _convolutional(on_maps)
        inputs = ({INPUT: picture[None]} for picture in pictures)
        quantization.quantize_static(
            exact,
            file,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=list(WITH_CONVOLUTIONS),
            nodes_to_quantize=names,
            activation_type=quantization.QuantType.QUInt8,
            **options,
        )
    small = onnx.load(file, load_external_data=False)
    # The quantiser adds entries that are not JSON.
    onnx.helper.set_model_props(small, {entry.key: entry.value for entry in model.metadata_props})
    file.write_bytes(small.SerializeToString())
