"""A model sees all of a user's photo, and can pick out a small part of it."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from PIL import Image

import search
from spaces.fit import HEADS
from trainers.data.decoding import decode
from trainers.model.file import METADATA_KEY, TrainedModel

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
BRIEF = {"time": "0.001s", "image_size": 16, "precision": "float32", "workers": 1}


def write_marked(root, shape=(90, 270), colours=COLOURS, count=10):
    """Grey noise, with the class's colour over a fifth at one end or the other."""
    rng, end = np.random.default_rng(list(root.encode())), max(shape) // 5
    for name, colour in colours.items():
        (folder := Path(root, name)).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(100, 150, (*shape, 3), np.uint8)
            lengthwise = pixels if shape[0] > shape[1] else pixels.swapaxes(0, 1)
            lengthwise[slice(end) if number % 2 else slice(-end, None)] = colour
            Image.fromarray(pixels).save(folder / f"{number}.bmp")
    return root


@pytest.fixture
def fit(published, seconds_per_image):
    seconds_per_image(1e-4)

    def call(photos, kind="resnet", **options):
        return search.fit(photos, backbone=published(kind), groups="none", **BRIEF | options).file

    return call


@pytest.mark.parametrize("shape", [(90, 270), (270, 90), (10, 40)], ids=["wide", "tall", "tiles"])
def test_a_fit_sees_the_ends_of_a_long_image(fit, shape):
    model = fit(write_marked("photos", shape))
    assert search.evaluate(model, write_marked("unseen", shape)).accuracy >= 90


def test_a_model_keeps_the_centre_crop_that_it_was_made_with(fit):
    model, unseen = fit(write_marked("photos"), centre_crop=True), write_marked("unseen")
    assert search.evaluate(model, unseen).accuracy < 70


def test_a_photo_model_of_an_older_format_crops_the_centre():
    with safetensors.safe_open(
        Path(__file__).parent / "../releases/0003/fit.safetensors", "pt"
    ) as old:
        card = json.loads(old.metadata()[METADATA_KEY])
        tensors = {name: old.get_tensor(name) for name in old.keys()}  # noqa: SIM118
    card.pop("sha256", None)
    card["experiment"]["crop_side"] = 16
    safetensors.torch.save_file(tensors, "photos", {METADATA_KEY: json.dumps(card)})
    assert TrainedModel.load(Path("photos"), "cpu").preprocessing.centre_crop


def test_a_run_on_own_photos_trains_and_scores_on_the_whole_picture():
    photos = write_marked("photos", colours=COLOURS | {"white": (255,) * 3}, count=20)
    small = {"backbone": "resnet8", "image_size": 16, "epochs": 5, "base_classes": 3}
    found = search.run("prototype", dataset=photos, groups="none", **small)
    assert found.metrics["acc_last"] >= 90


def test_tiles_have_no_centre_crop():
    with pytest.raises(search.InputError, match="--centre-crop is for photos"):
        search.run("prototype", centre_crop=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dinov2", "timm-cnn"])
def test_a_head_on_patches_is_saved_learns_and_is_exported(fit, monkeypatch, kind):
    import onnxruntime

    monkeypatch.setattr("spaces.fit.HEADS", [HEADS[1]])
    first = fit(write_marked("photos"), kind, image_size=64)
    search.learn(first, write_marked("more", colours={"white": (255,) * 3}), "grown")
    unseen = write_marked("unseen", colours=COLOURS | {"white": (255,) * 3})
    assert search.evaluate("grown", unseen).accuracy >= 90
    trained = TrainedModel.load(Path("grown"), "cpu")
    assert trained.network.head.rows.shape == (4, 2 * trained.network.backbone.width)

    session = onnxruntime.InferenceSession(search.export("grown", "model.onnx"))
    files, model = sorted(Path(unseen).glob("*/*")), search.load_model("grown")
    # Already at the stored size, since the graph's resizing rounds a few pixels the other way.
    pixels = np.stack([decode(file, trained.card.stored_shape).pixels for file in files])
    exported, _, _ = session.run(None, {"images": pixels})
    np.testing.assert_allclose(exported, model.probabilities(files), atol=1e-3)


@pytest.mark.parametrize("method", ["whitened", "teen+whitened"])
@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_search_can_read_patches_too(folder, published, method, is_frozen):
    asked = {"backbone": published("resnet") if is_frozen else "resnet8", "epochs": 1}
    settings = {"whitened.blocks": "patches"}
    found = search.run(method, dataset=folder, settings=settings, save="model", **asked)
    assert TrainedModel.load(Path("model"), "cpu").network.pooling.patches
    accuracy = search.evaluate("model", folder / "test").accuracy
    assert accuracy == pytest.approx(found.metrics["acc_last"], abs=2)
