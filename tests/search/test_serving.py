"""A saved model in use: loaded once, scored, calibrated, taught more and exported."""

import io
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import search
from spaces.fit import HEADS
from tests.support import ROOT
from tests.support.folders import write_class_folders
from tests.support.models import frozen_fit
from trainers.validation.calibration import calibrate, fit_scale

SIZES = {0: 60, 1: 60, 2: 40, 3: 20, 4: 6}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, published):
    with chdir(folder := tmp_path_factory.mktemp("fitted")):
        frozen_fit(write_class_folders("photos", SIZES), published("resnet"), "model.safetensors")
        write_class_folders("unseen", dict.fromkeys(SIZES, 60), start=60)
    return folder


@pytest.fixture
def file(fitted):
    return Path(shutil.copy(fitted / "model.safetensors", "model.safetensors"))


def test_a_loaded_model_gives_one_answer_for_a_path_bytes_an_image_and_an_array(fitted, file):
    model, path = search.load_model(file), fitted / "unseen/digit 2/070.png"
    (expected,) = search.predict(file, path, top=5)
    file.unlink()
    image = Image.open(path)
    forms = [path, str(path), path.read_bytes(), image, np.asarray(image)]
    forms.append(np.asarray(image.convert("RGB")))
    answers = [*model.predict(forms, top=5), *(model.predict(one, top=5)[0] for one in forms)]
    for found in answers:
        assert dict(found.top) == pytest.approx(dict(expected.top), abs=1e-4)
    assert len(model.predict(np.stack([forms[-1]] * 3))) == 3
    assert model.predict([]) == []

    probabilities = model.probabilities(forms)
    assert dict(zip(model.class_names, probabilities[0], strict=True)) == pytest.approx(
        dict(expected.top), abs=1e-4
    )
    with torch.no_grad():
        logits = model.module(model.preprocess(forms))
    np.testing.assert_allclose(logits.softmax(dim=1), probabilities, atol=1e-4)
    assert model.features(forms).shape == (6, 24)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.zeros((8, 8, 3)), "must be uint8"),
        (np.zeros((3, 8, 8), np.uint8), "row, column, RGB"),
        (b"text", "number 0"),
        (torch.zeros(3, 8, 8), "cannot be a Tensor"),
        (io.BytesIO(b""), "cannot be a BytesIO"),
        ("absent.png", "absent.png"),
    ],
)
def test_what_is_no_image_is_refused_by_its_cause(file, given, cause):
    with pytest.raises(search.InputError, match=cause):
        search.load_model(file).predict(given)


def test_evaluate_counts_what_predict_says_and_names_classes_that_the_model_lacks(
    cli, fitted, file, caplog
):
    shutil.copytree(fitted / "unseen", "unseen")
    write_class_folders("unseen", {0: 30}, start=120)
    pairs = [(Path(p.path).parent.name, p.label) for p in search.predict(file, "unseen")]
    write_class_folders("unseen", {9: 3})
    scores = cli("evaluate", file, "unseen", "--json").json
    assert (scores["images"], scores["left_out"]) == (330, ["digit 9"])
    assert "no class 'digit 9'" in caplog.text
    assert scores["accuracy"] == pytest.approx(100 * np.mean([a == b for a, b in pairs]))
    recalls = {
        name: 100 * np.mean([b == name for a, b in pairs if a == name]) for name, _ in set(pairs)
    }
    assert {own["name"]: own["accuracy"] for own in scores["classes"]} == pytest.approx(recalls)
    assert scores["balanced_accuracy"] == pytest.approx(np.mean([*recalls.values()]))
    worst = scores["confusions"][0]
    assert worst["images"] == pairs.count((worst["name"], worst["taken_for"]))
    assert worst["images"] == max(pairs.count(pair) for pair in pairs if pair[0] != pair[1])
    refused = cli("evaluate", file, write_class_folders("others", {8: 2}))
    assert (refused.code, "knows none of the classes" in refused.err) == (2, True)


@pytest.mark.parametrize("head", [HEADS[1], HEADS[5]], ids=lambda head: head.name)
def test_learning_equals_fitting_the_same_head_on_all_images(
    cli, fitted, published, monkeypatch, head
):
    monkeypatch.setattr("spaces.fit.HEADS", [head])
    shutil.copytree(fitted / "photos", "all")
    frozen_fit("all", published("resnet"), "first")
    for folder in ("all", "more"):
        write_class_folders(folder, {4: 10, 5: 5}, start=120)
    search.learn("first", "more", "grown")
    search.learn("first", "all", "whole")  # with the images that it knows
    frozen_fit("all", published("resnet"), "refitted")
    images = sorted((fitted / "unseen").glob("*/*"))
    grown, whole, refitted = (
        search.load_model(name).probabilities(images) for name in ("grown", "whole", "refitted")
    )
    assert refitted.shape == (300, 6)
    np.testing.assert_allclose(grown, refitted, atol=5e-3)  # features are kept in half precision
    np.testing.assert_allclose(whole, refitted, atol=5e-3)
    refused = cli("learn", "grown", "more", "--save", "again")
    assert (refused.code, "all of these images already" in refused.err) == (2, True)


def test_unknown_flags_about_its_rate_of_known_images_and_more_of_others(published):
    for folder, start in (("known", 0), ("photos", 1)):
        write_class_folders(folder, dict.fromkeys(range(4), 85), start, step=2)
    file = frozen_fit("photos", published("resnet"), "model.safetensors").file
    known = search.predict(file, "known", unknown=0.2)
    others = search.predict(file, write_class_folders("others", {4: 50, 7: 50}), unknown=0.2)
    assert np.mean([found.unknown for found in known]) == pytest.approx(0.2, abs=0.08)
    assert np.mean([found.unknown for found in others]) > 0.4
    is_right = [Path(found.path).parent.name == found.label for found in known]
    assert np.mean([found.score for found in known]) == pytest.approx(np.mean(is_right), abs=0.05)


def test_unknown_needs_a_share_and_a_calibrated_model(cli, fitted, file):
    old = ROOT / "tests/releases/0002"
    for model, rate, cause in [
        (file, 5, "between 0 and 1"),
        (old / "teen.safetensors", 0.1, "held"),
    ]:
        refused = cli("predict", model, old / "image.png", "--unknown", rate)
        assert (refused.code, cause in refused.err) == (2, True)


def test_the_model_of_a_method_is_calibrated_too(cli, folder):
    search.run("prototype", dataset=folder, epochs=3, save="model.safetensors")
    found = search.predict("model.safetensors", folder / "test", unknown=0.5)
    assert {one.unknown for one in found} == {True, False}
    said = cli("evaluate", "model.safetensors", folder / "test").out
    assert "includes any images of scenes that the model was trained on" in " ".join(said.split())


def test_calibration_finds_the_scale_and_the_bonus_that_made_the_labels():
    random = np.random.default_rng(0)
    logits, by_class = 2 * random.normal(size=(20_000, 4)), np.array([0, 0, 1, 1.0])
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert calibrate(logits / 5, labels).scale == pytest.approx(5, rel=0.05)
    scale, bonus = fit_scale(logits / 5 - 0.3 * by_class, labels, by_class)
    assert (scale, bonus) == pytest.approx((5, 0.3), rel=0.05)


def test_a_damaged_model_is_refused(cli, fitted, file):
    whole = file.read_bytes()
    renamed = whole.replace(b"digit 1", b"digit 7")
    for damaged in (whole[: len(whole) // 2].ljust(len(whole), b"\0"), whole[:-1] + b"x", renamed):
        file.write_bytes(damaged)
        refused = cli("predict", file, fitted / "unseen/digit 0")
        assert (refused.code, "checksum" in refused.err) == (2, True)
