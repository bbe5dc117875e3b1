"""Every method passes the conformance check, and its saved model does what the run did."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import search
from spaces.errors import InputError
from spaces.registry import BUILT_IN, Registration
from tests.support.jobs import METHODS, make_job
from trainers.fscil.prototype import Prototype
from trainers.model.exporting import save_onnx
from trainers.model.file import TrainedModel
from trainers.model.learning import learn_classes
from trainers.run import conformance
from trainers.run.job import train_model

pytestmark = pytest.mark.slow

QUICKER = {"s3c": {"s3c.session_steps": 5}, "warp": {"warp.session_steps": 3}}
QUICKER["yourself"] = {"yourself.rectifier_epochs": 20}
QUICKER["incremental-ridge"] = {
    "incremental-ridge.random_features": 50,
    "incremental-ridge.calibrate": True,
}
JOINT = ["etf+logit-adjust", "ldam+class-mean", "joint", "joint-strong", "best-head+offset", "crt"]


@pytest.fixture(scope="module")
def data():
    return conformance.tiny_digits()


@pytest.fixture(scope="module", autouse=True)
def _one_table_of_onnx_operators():
    """Each export would build it again, which takes a quarter of its time."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib))
        )
        yield


@pytest.mark.parametrize(
    "method", [*METHODS, "cmo+ldam+imbsam+tau-norm", "joint-strong", "teen+offset"]
)
def test_a_method_conforms(method):
    assert [
        c for c, holds in conformance.check_method(method, QUICKER.get(method, {})) if not holds
    ] == []


def test_the_check_fails_a_method_with_hidden_state_that_looks_across_its_batch(monkeypatch):
    class Sloppy(Prototype):
        shift = 0

        def learn(self, session):
            self.shift = torch.tensor(np.random.default_rng().random(64), dtype=torch.float32)
            super().learn(session)

        def features(self, images):
            features = super().features(images)
            return features - features.mean(dim=0) + self.shift

    monkeypatch.setitem(BUILT_IN, "prototype", Registration(BUILT_IN["prototype"].settings, Sloppy))
    assert not any(holds for _, holds in conformance.check_method("prototype", {}))


def as_files(images, names):
    files = {}
    for number, (pixels, label) in enumerate(zip(images.pixels, images.labels, strict=True)):
        Image.fromarray(pixels).save(file := f"{names[label]}-{number:03}.png")
        files.setdefault(names[label], []).append(file)
    return files


def saved_and_loaded(model):
    Path("model.safetensors").write_bytes(model.to_bytes())
    return TrainedModel.load(Path("model.safetensors"), "cpu")


@pytest.mark.parametrize("method", [*METHODS, *JOINT])
def test_a_saved_model_predicts_learns_and_exports_as_the_run_did(data, method):
    context = conformance.RecordingContext(data, "cpu")
    job = make_job(data, method, QUICKER.get(method, {}), split="test", epochs=1)
    result, whole = train_model(job, data, "cpu", context)
    model, test = saved_and_loaded(whole), data.read_test()
    files = sorted(
        (f for own in as_files(test, data.class_names).values() for f in own), key=lambda f: f[2:]
    )
    ours = search.load_model("model.safetensors", device="cpu").probabilities(files)
    assert ours.argmax(axis=1).tolist() == result.predictions

    shots = as_files(data.train.take(data.listed & (data.train.labels >= 8)), data.class_names)
    if method in JOINT:
        with pytest.raises(InputError, match="need retraining"):
            learn_classes(model, shots)
    else:
        earlier = train_model(job.model_copy(update={"sessions": 1}), data, "cpu", context)[1]
        grown = learn_classes(saved_and_loaded(earlier), shots).model
        assert grown.card.calibration == earlier.card.calibration
        card = grown.card.model_copy(update={"calibration": whole.card.calibration})
        is_same_file = TrainedModel(card, grown.network).to_bytes() == whole.to_bytes()
        assert is_same_file

    save_onnx(model, Path("model.onnx"))
    runtime = onnxruntime.InferenceSession("model.onnx")
    theirs, _, _ = runtime.run(None, {"images": test.pixels})
    np.testing.assert_allclose(theirs, ours, atol=1e-3, rtol=0)


def test_a_small_yourself_centres_its_features_so_that_new_rows_share_no_common_direction(data):
    job = make_job(data, "yourself", QUICKER["yourself"], sessions=0, epochs=1)
    network = train_model(job, data, "cpu", conformance.RecordingContext(data, "cpu"))[1].network
    assert network.centre.norm(dim=1).min() > 1
    assert network.means.mean(dim=0).norm(dim=1).max() < 1e-3
