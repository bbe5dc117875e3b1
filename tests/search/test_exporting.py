"""The ONNX file: it takes any picture, answers as `predict` does, and is checked."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image
from sklearn.datasets import load_sample_image

import search
from spaces.fit import HEADS
from tests.support import ROOT
from tests.support.manual import blocks
from tests.support.models import frozen_fit
from trainers.encoders.dinov2 import Dinov2
from trainers.model import exported
from trainers.model.exported import OnnxFile, read_picture


@pytest.fixture
def fit(published, monkeypatch):
    """Fit on photos of many shapes, wide and tall."""
    monkeypatch.setattr("spaces.fit.HEADS", HEADS[1:2])
    random = np.random.default_rng(0)
    for name in ("china", "flower"):
        (folder := Path("photos") / name).mkdir(parents=True)
        photo = load_sample_image(f"{name}.jpg")
        for number, (top, left, tall, wide) in enumerate(random.integers(160, size=(12, 4))):
            pixels = photo[top : top + 100 + tall, left : left + 100 + wide]
            Image.fromarray(pixels).save(folder / f"{number}.png", compress_level=1)

    def call(kind, **options):
        return frozen_fit("photos", published(kind), "model", side=32, groups="none", **options)

    return call


def metadata(onnx):
    return {k: json.loads(v) for k, v in onnx.session.get_modelmeta().custom_metadata_map.items()}


@pytest.mark.slow
def test_a_model_with_few_shot_classes_flags_nothing_by_default(cli, folder):
    search.run("prototype", dataset=folder, epochs=1, save="model")
    assert "unknown, which is always false" in cli("export", "model", "--onnx", "model.onnx").err
    onnx = OnnxFile(Path("model.onnx"))
    assert not any(onnx.run(read_picture(file)[None])[2] for file in folder.glob("test/*/*"))


@pytest.mark.slow
def test_the_file_crops_pictures_of_any_shape_as_predict_does(cli, fit):
    fit("timm-cnn", centre_crop=True)
    archive = shutil.make_archive("photos", "zip", "photos")
    said = cli("export", "model", "--onnx", "model.onnx", "--check", archive, "--unknown=0.4").err
    assert "On 24 images, it agrees with predict on 100.0% of the labels" in said
    onnx, model = OnnxFile(Path("model.onnx")), search.load_model("model")
    facts = metadata(onnx)
    assert facts.pop("draft_size")
    assert facts == {"class_names": ["china", "flower"], "rule": None, "unknown_rate": 0.4}
    files = sorted(Path("photos").glob("*/*"))
    outputs = (onnx.run(read_picture(file)[None]) for file in files)
    shares, _, unknown = map(np.concatenate, zip(*outputs, strict=True))
    np.testing.assert_allclose(shares, model.probabilities(files), atol=0.01)
    assert unknown.tolist() == [found.unknown for found in model.predict(files, unknown=0.4)]
    assert 0 < unknown.sum() < len(files)

    Image.fromarray(load_sample_image("china.jpg")).save("photo.jpg")  # so large that it is reduced
    (program,) = blocks("models.md", "py")
    exec(program, variables := {})
    assert facts["class_names"][variables["label"][0]] == model.predict("photo.jpg")[0].label
    picture = np.asarray(variables["picture"])
    assert picture.shape[1] < 640
    assert np.array_equal(picture, read_picture("photo.jpg", metadata(onnx)["draft_size"]))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "layer"), [("dinov2", "MatMulInteger"), ("resnet", "Quantize")])
def test_a_file_in_8_bits_reports_its_loss_and_promises_no_recall(cli, fit, kind, layer):
    assert fit(kind, positive="china", recall=50).rule.is_promised
    assert "Give --check" in cli("export", "model", "--onnx", "small.onnx", "--int8").err
    said = cli("export", "model", "--onnx", "small.onnx", "--int8", "--check", "photos").err
    for part in ("In 8 bits it takes", "This file is right on", "this file promises none"):
        assert part in said
    content = Path("small.onnx").read_bytes()
    assert (layer.encode() in content, str(Path.cwd()).encode() in content) == (True, False)
    assert metadata(OnnxFile(Path("small.onnx")))["rule"]["assured_recall"] is None
    assert not list(Path().glob(".search-*"))


def node(name, op_type, *inputs, **attributes):
    return make_node(op_type, inputs, [name], name, **attributes)


def test_the_early_and_the_depthwise_layers_of_a_mobile_network_stay_exact():
    nodes = [node(name, "Conv", "x", "w", group=8 if name in "bd" else 1) for name in "abcde"]
    assert exported._convolutional([*nodes, node("f", "Relu", "e")]) == ["c", "e"]


def test_only_the_backbones_sums_are_rounded_to_8_bits():
    cropping, pooling = node("place", "Add", "row", "top"), node("cells", "Add", "mean", "mean")
    backbone = [node("a", "Conv", "x", "w"), node("b", "Relu", "a"), node("c", "Add", "a", "b")]
    nodes = [cropping, *backbone, node("mean", "ReduceMean", "c"), pooling]
    assert exported._convolutional(nodes) == ["a", "b", "c"]


@pytest.mark.slow
def test_a_file_that_8_bits_ruin_is_not_written(cli, fit, monkeypatch):
    fit("resnet")
    every_sum = lambda nodes: [node.name for node in nodes]  # noqa: E731
    monkeypatch.setattr(exported, "_convolutional", every_sum)
    ended = cli("export", "model", "--onnx", "small.onnx", "--int8", "--check", "photos")
    assert (ended.code, "Leave out --int8" in ended.err) == (1, True)
    assert not Path("small.onnx").exists()


@pytest.mark.slow
def test_a_graph_that_computes_something_else_is_not_written(cli, fit, monkeypatch):
    from trainers.model import exporting

    fit("resnet")
    resized = exporting._resized
    monkeypatch.setattr(exporting, "_resized", lambda *given: resized(*given).flip(3))
    ended = cli("export", "model", "--onnx", "model.onnx")
    assert (ended.code, "no file was written" in ended.err) == (1, True)
    assert not Path("model.onnx").exists()


@pytest.mark.slow
def test_a_fit_on_dinov2_predicts_as_transformers_does_without_the_slow_imports(fit, monkeypatch):
    fit("dinov2")
    files, ours = sorted(Path("photos").glob("*/*")), search.load_model("model")
    assert any(isinstance(module, Dinov2) for module in ours.module.modules())
    monkeypatch.setattr("trainers.encoders.hub.is_plain_dinov2", lambda _: False)
    theirs = search.load_model("model")
    np.testing.assert_array_equal(ours.features(files), theirs.features(files))

    script = (
        "import sys; from search.cli.commands import execute;"
        "assert execute(['predict', 'model', 'photos']) == 0;"
        "assert not {'transformers', 'torchvision', 'scipy', 'torch._dynamo'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
