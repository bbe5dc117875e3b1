"""Backbones from timm and transformers, and the three ways to fine-tune them."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_sample_image

from spaces.errors import InputError
from spaces.experiment import Architecture
from spaces.jobs import WeightsJob
from tests.support.jobs import CPU, joint_training, make_job
from tests.support.published import KINDS
from tests.support.whole_jobs import few_digits
from trainers.data.dataset import Images, Store
from trainers.data.decoding import Layout, decode
from trainers.encoders.building import frozen_network
from trainers.encoders.hub import HubBackbone, new_model
from trainers.encoders.views import EvaluationView, Preprocessing
from trainers.engine.loop import class_scores
from trainers.model.file import TrainedModel
from trainers.run.conformance import tiny_digits
from trainers.run.job import LocalContext, run_job, train_model
from trainers.run.preparation import define_experiment, prepare

DATA = tiny_digits()


def experiment_of(backbone, **choices):
    return define_experiment("anywhere", DATA, backbone=backbone, **choices)


def network_of(experiment):
    return frozen_network(experiment, LocalContext(DATA, "cpu"), CPU)


def library_features(name, images):
    """As the library's own documentation gets them."""
    if "timm" in name:
        import timm

        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        return timm.create_model(source, pretrained=True, num_classes=0).eval()(images)
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name).eval()
    output = getattr(model, "vision_model", model)(pixel_values=images)
    is_vit = model.config.model_type == "vit"
    return output.last_hidden_state[:, 0] if is_vit else output.pooler_output.flatten(1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rebuilt_backbone_gives_its_librarys_features(published, kind):
    experiment, images = experiment_of(published(kind)), torch.randn(3, 3, 16, 16)
    assert (experiment.image_size, experiment.finetune) == (16, "none")
    assert experiment.channels[0] == ((0.4 if "timm" in kind else 0.5),) * 3
    expected = library_features(published(kind), images)
    torch.testing.assert_close(network_of(experiment)(images), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_patches_are_pooled_without_the_class_token_and_beside_the_plain_features(published, kind):
    network, images = network_of(experiment_of(published(kind))), torch.randn(3, 3, 16, 16)
    if "timm" in kind:
        hidden = network.model.forward_features(images)
    else:
        hidden = network.model(images).last_hidden_state
    expected = hidden.amax(dim=(2, 3)) if kind in ("timm-cnn", "resnet") else hidden[:, 1:].amax(1)
    torch.testing.assert_close(network.pooled_patches(images), [expected, network(images)])


@pytest.mark.parametrize("name", ["test_mambaout", "mobilenetv3_small_050"])
def test_a_map_of_another_layout_or_width_is_pooled_too(name):
    config = json.dumps({"architecture": name, "model_args": {}})
    architecture = Architecture(library="timm", config=config, width=1, filter="bicubic")
    network = HubBackbone(new_model(architecture), architecture, 64).eval()
    images = torch.randn(2, 3, 64, 64)
    peaks, features = network.pooled_patches(images)
    expected = network.model.forward_features(images).amax((1, 2) if "mamba" in name else (2, 3))
    assert peaks.shape == features.shape
    assert peaks[:, : expected.shape[1]].equal(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_another_image_size_and_tiles_of_any(published, kind):
    experiment = experiment_of(published(kind), image_size=24)
    network, tiles = network_of(experiment), torch.randn(2, 3, 8, 8)
    enlarged = F.interpolate(tiles, 24, mode="bicubic", antialias=True)
    assert network(tiles).shape == (2, experiment.architecture.width)
    assert network(tiles).equal(network(enlarged))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "facebook/dinov2-small",
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "timm/resnet50.a1_in1k",
    ],
)
def test_a_photo_gets_the_features_that_its_makers_preprocessing_gives(name):
    try:
        experiment = experiment_of(name, crop_side=224, centre_crop=True)
    except InputError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    # 3:2, so that the crop starts on a whole pixel. The libraries round a half differently.
    photo = Image.fromarray(load_sample_image("china.jpg")[:426, :639])
    photo.save("photo.png")
    if "timm" in name:
        import timm

        view = timm.data.resolve_data_config(pretrained_cfg=vars(timm.get_pretrained_cfg(name[5:])))
        theirs = timm.data.create_transform(**view)(photo)[None]
    else:
        from transformers import AutoImageProcessor

        theirs = AutoImageProcessor.from_pretrained(name)(photo, return_tensors="pt").pixel_values
    pixels, (height, width), *_ = decode(
        "photo.png", Layout.for_photos(experiment.image_size).shape
    )
    images = Images(Store(pixels[None], np.array([width / height])), np.array([0]), np.array([0]))
    (ours,) = EvaluationView(images, Preprocessing.of(experiment, images, CPU.device))
    assert (ours - theirs).abs().mean() < 0.08  # the filters differ
    with torch.no_grad():
        torch.testing.assert_close(
            network_of(experiment)(theirs), library_features(name, theirs), atol=1e-3, rtol=1e-3
        )


def test_weights_alone_find_their_architecture(published):
    for kind in ("timm-cnn", "dinov2"):
        alone = define_experiment("anywhere", DATA, weights=published(kind))
        assert alone == experiment_of(published(kind))


def test_a_published_architecture_takes_other_weights_or_none(published):
    own = experiment_of(published("timm-cnn"))
    tensors = safetensors.torch.load_file(f"{published('timm-cnn')}/model.safetensors")
    safetensors.torch.save_file({k: 2 * t for k, t in tensors.items()}, "other.safetensors")
    other = experiment_of(published("timm-cnn"), weights="other.safetensors")
    assert other.weights_fingerprint != own.weights_fingerprint
    assert network_of(other).model.conv1[0].weight.equal(2 * tensors["conv1.0.weight"])

    job = make_job(DATA, backbone=published("timm-cnn"), weights="none", epochs=1)
    assert (job.needs(), job.experiment.finetune) == ([], None)
    first, again = (LocalContext(DATA, "cpu").run(job) for _ in range(2))
    assert first.predictions == again.predictions


@pytest.mark.parametrize(
    ("kind", "choices", "cause"),
    [
        ("dinov2", {"image_size": 18}, "multiple of 4, such as 16"),
        ("timm-vit", {"image_size": 19}, "multiple of 4, such as 20"),
        ("bert", {}, "bert model, and not an image encoder"),
        ("vit", {"flip": True}, "cannot --flip"),
        ("vit", {"weights": "none", "finetune": "lora"}, "needs pretrained weights"),
    ],
)
def test_what_a_model_cannot_do_is_refused_by_name(published, kind, choices, cause):
    with pytest.raises(InputError, match=cause):
        experiment_of(published(kind), **choices)


def test_a_name_or_folder_that_holds_no_model_is_refused(published):
    def refusal(backbone):
        with pytest.raises(InputError) as caught:
            experiment_of(backbone)
        return str(caught.value)

    assert "Did you mean resnet20-narrow?" in refusal("resnet20-narow")
    assert "no model folder" in refusal("./absent")
    folder = shutil.copytree(published("dinov2"), Path("copy"))
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    del tensors["layernorm.weight"]
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    assert "lack layernorm.weight" in refusal("copy")
    (folder / "model.safetensors").unlink()
    assert "has no model.safetensors" in refusal("copy")
    (folder / "own.py").write_text("open('ran', 'w')")
    own_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Own", "AutoModel": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(own_code))
    assert "own code is never run" in refusal("copy")
    assert not Path("ran").exists()
    (folder / "config.json").write_text("{")
    assert "Cannot read" in refusal("copy")
    (folder / "config.json").write_text("{}")
    assert "no config.json of a timm or transformers model" in refusal("copy")


@pytest.mark.parametrize("finetune", ["lora", "full"])
def test_fine_tuning_keeps_batch_norms_statistics(published, finetune):
    job = make_job(DATA, backbone=published("resnet"), finetune=finetune, epochs=1, split="test")
    trained = train_model(job, DATA, "cpu", LocalContext(DATA, "cpu"))[1].network.state_dict()
    means = [own for name, own in trained.items() if name.endswith("running_mean")]
    assert means
    assert not any(own.any() for own in means)  # as they were published


CASES = [
    ("none", "dinov2", "balanced-batch+ldam+imbsam"),
    ("none", "timm-cnn", "class-balanced+sam+best-head+offset"),
    ("none", "resnet", "teen"),
    ("none", "timm-vit", "incremental-ridge+offset"),
    ("lora", "dinov2", "joint-paper"),
    ("lora", "resnet", "sam+whitened"),
    ("lora", "timm-vit", "limit"),
    ("lora", "clip", "savc"),
    ("full", "dinov2", "class-balanced+sam"),
    ("full", "vit", "cec"),
    ("full", "timm-cnn", "s3c"),
    ("lora", "vit", "yourself"),
]


class Declared(LocalContext):
    """As a worker, it gives a job only what the job says that it needs."""

    def artifact(self, need):
        assert need in self.job.needs()
        return super().artifact(need)

    def run(self, job):
        return run_job(job, self.dataset, "cpu", Declared(self.dataset, "cpu", job=job))


@pytest.mark.parametrize(("finetune", "kind", "method"), CASES)
def test_a_saved_model_predicts_as_it_was_scored_with_no_source_and_no_network(
    published, finetune, kind, method, monkeypatch
):
    folder = shutil.copytree(published(kind), Path("source").absolute())
    choices = {"backbone": str(folder), "finetune": finetune, "epochs": 1}
    choices["validation"] = "rehearsal" if method == "yourself" else "spare"
    data = few_digits(3) if method == "yourself" else DATA  # its ViT has the full size
    job = make_job(data, method, {"lr": 0.01}, split="test", **choices)
    shutil.rmtree(folder)
    monkeypatch.setattr(socket, "socket", None)
    result, model = train_model(job, data, "cpu", Declared(data, "cpu", job=job))
    Path("model").write_bytes(model.to_bytes())

    monkeypatch.setenv("SEARCH_CACHE", "empty")
    loaded = TrainedModel.load(Path("model"), "cpu")
    view = EvaluationView(data.read_test(), loaded.preprocessing)
    scores = class_scores(loaded.network, view)
    assert scores.argmax(dim=1).tolist() == result.predictions
    assert scores.equal(class_scores(model.network, view))
    assert result.parameters > 2500  # the weights that were not trained count too


@pytest.mark.parametrize("method", ["joint", "teen"])
@pytest.mark.parametrize("finetune", ["none", "lora", "full"])
def test_training_starts_from_the_weights_and_stores_only_what_it_changes(
    published, finetune, method
):
    choices = {"backbone": published("resnet"), "finetune": finetune, "epochs": 1}
    job = make_job(DATA, method, {"lr": 1e-3}, **choices).model_copy(update={"keep_weights": True})
    context = LocalContext(DATA, "cpu")
    result, model = train_model(job, DATA, "cpu", context)
    start = safetensors.torch.load(
        context.artifact(WeightsJob(fingerprint=job.experiment.weights_fingerprint))
    )
    stored, whole = (safetensors.torch.load(own) for own in (result.artifact, model.to_bytes()))
    name = "embedder.embedder.convolution.weight"
    (kernel,) = (t for key, t in whole.items() if key.replace(".base_layer", "").endswith(name))
    assert kernel.equal(start[name]) == (finetune != "full")
    torch.testing.assert_close(kernel, start[name], atol=0.05, rtol=0)
    kinds = {"convolution.weight": "full", "base_layer": None, "lora_B": "lora"}
    for part, kept_by in kinds.items():
        assert any(part in key for key in stored) == (finetune == kept_by)
    assert any("backbone" in key for key in stored) == (finetune != "none")
    assert all(t.any() for key, t in stored.items() if "lora_B" in key)


@pytest.mark.parametrize("finetune", ["none", "lora", "full"])
def test_a_classifier_starts_as_the_class_means(published, finetune):
    choices = {"backbone": published("resnet"), "finetune": finetune, "epochs": 0}
    started, means = (
        LocalContext(DATA, "cpu").run(make_job(DATA, method, **choices))
        for method in ("joint", "class-mean")
    )
    assert started.predictions == means.predictions


@pytest.mark.parametrize("finetune", ["none", "lora", "full"])
def test_a_resumed_training_equals_an_unbroken_one_despite_dropout(published, finetune):
    class Keeping(LocalContext):
        def epoch_done(self, progress, checkpoint):
            self.memo.setdefault("first", checkpoint())

    def weights(context):
        choices = {"backbone": published("vit"), "finetune": finetune}
        joint = joint_training(CPU, DATA, context, params={"solver": "adamw"}, **choices)
        return joint.train(joint.sessions[-1]).state_dict()

    unbroken = weights(context := Keeping(DATA, "cpu"))
    resumed = weights(LocalContext(DATA, "cpu", checkpoint=context.memo["first"]))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_the_rates_suit_the_backbone(published):
    def shared(kind, finetune):
        choices = {"backbone": published(kind), "finetune": finetune}
        return prepare("digits", choices, None, scores_test=False).defaults("joint-strong")

    assert shared("resnet", "none")["solver"] == "sgd"
    cases = [("vit", "lora"), ("resnet", "lora"), ("resnet", "full"), ("vit", "full")]
    assert [shared(*case)["adamw_lr"] for case in cases] == [5e-4, 5e-4, 1e-4, 2e-5]
    assert (shared("vit", "full")["solver"], shared("vit", "full")["warmup"]) == ("adamw", 0.1)
