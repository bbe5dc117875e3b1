"""A file that is shipped gives nothing away."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch

import search
from spaces.fit import HEADS
from tests.support import ROOT
from tests.support.folders import write_class_folders
from tests.support.models import frozen_fit
from trainers.encoders.backbones import new_backbone

SECRET = "client-17"


def assert_names_nothing(file, *more):
    content = Path(file).read_bytes()
    for secret in (SECRET, Path.cwd().parent, ROOT, "site-packages", *more):
        assert str(secret).encode() not in content, secret


@pytest.mark.parametrize("kind", ["clip", "timm-cnn"])
def test_no_file_of_a_fit_names_a_folder_or_a_user(published, monkeypatch, kind):
    monkeypatch.setattr("spaces.fit.HEADS", [HEADS[2]])
    backbone = shutil.copytree(published(kind), Path(SECRET, "backbone")).absolute()
    config = json.loads((backbone / "config.json").read_text())
    remarks = {"_name_or_path": SECRET, "run": {"host": SECRET}, "id2label": {"0": SECRET}}
    config |= remarks | {"trained_by": SECRET}
    if kind == "clip":
        config["vision_config"] |= remarks
    (backbone / "config.json").write_text(json.dumps(config))

    found = frozen_fit(write_class_folders(f"{SECRET}/photos", {0: 4, 1: 4}), backbone, "model")
    experiment = search.best(found.study).experiment
    again = search.save_model(found.study, "again")
    grown = search.learn("model", write_class_folders(f"{SECRET}/more", {2: 2}), "grown")
    assert again.read_bytes() == found.file.read_bytes()
    assert len(list(Path().glob("again.*.private"))) == 1
    for file in (found.file, grown, search.export(grown, "grown.onnx")):
        assert_names_nothing(file, experiment["fingerprint"], experiment["weights_fingerprint"])


def test_the_model_of_a_run_names_neither_its_dataset_nor_its_weights(folder):
    dataset, weights = folder.rename(SECRET), f"{SECRET}.safetensors"
    safetensors.torch.save_model(new_backbone("resnet8"), weights)
    search.run("teen", dataset=dataset, backbone="resnet8", weights=weights, epochs=0, save="model")
    assert_names_nothing("model")
    assert search.evaluate("model", dataset / "test").images == 80


@pytest.mark.parametrize("head", [HEADS[2], HEADS[5]], ids=lambda head: head.name)
def test_a_model_holds_no_row_of_any_image(published, monkeypatch, head):
    monkeypatch.setattr("spaces.fit.HEADS", [head])
    photos = write_class_folders("photos", {0: 20, 1: 16, 2: 1})
    found = frozen_fit(photos, published("resnet"), "model")
    grown = search.learn("model", write_class_folders("more", {0: 2}, start=30), "grown")
    private = safetensors.numpy.load_file(found.private_file)
    features = private["features"].astype(np.float32)
    for file in (found.file, grown):
        assert not any(key.tobytes() in file.read_bytes() for key in private["keys"])
        tensors = safetensors.numpy.load_file(file)
        assert (np.diff(tensors["known_labels"]) >= 0).all()
        for name, tensor in tensors.items():
            if tensor.shape[-1:] == features.shape[1:]:
                rows = tensor.reshape(-1, 1, features.shape[1])
                assert np.abs(rows - features).max(axis=2).min() > 1e-3, name
