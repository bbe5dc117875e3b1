"""Checkpoints as other people's code saves them."""

import argparse
import os
import pickle
import zipfile
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from spaces.errors import InputError
from tests.support.published import KINDS
from trainers.data.cached_weights import cached_weights
from trainers.encoders.backbones import new_backbone
from trainers.encoders.pretrained import fitting, skeleton_of
from trainers.run.conformance import tiny_digits
from trainers.run.preparation import define_experiment

OURS, OTHER = (new_backbone("resnet8").state_dict() for _ in range(2))
HEAD = {"fc.weight": torch.ones(3, 64)}


class Hyperparameters(dict):
    """As Lightning and EasyDict have them."""


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def under(prefix, tensors=OURS):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def loaded(saved=None, backbone="resnet8", **options):
    if saved is not None:
        torch.save(saved, "weights.pth", **options)
    return fitting(str(Path("weights.pth").absolute()), backbone, skeleton_of(backbone))


def assert_ours(tensors):
    assert {*tensors} == {name for name in OURS if not name.endswith("tracked")}
    assert all(tensor.equal(OURS[name]) for name, tensor in tensors.items())


LAYOUTS = {
    "bare": OURS | HEAD,
    "Lightning": {"state_dict": under("net.") | {"criterion.weight": torch.ones(3)}},
    "compiled": {"model": under("module._orig_mod.")},
    "one block compiled": {k.replace("layer2.", "layer2._orig_mod."): t for k, t in OURS.items()},
    "MoCo": {"state_dict": under("module.encoder_k.", OTHER) | under("module.encoder_q.")},
    "MoCo v3": under("momentum_encoder.", OTHER) | under("base_encoder."),
    "CEC": {"params": under("module.encoder.") | under("module.", HEAD)},
    "averaged": {"model_ema": OTHER, "model_state_dict": OURS, "optimizer": {0: HEAD}},
    "twice the same": {"net": OURS, "best": dict(OURS)},
    "two under usual prefixes": {"state_dict": under("model.", OTHER) | under("encoder.")},
    "distilled": {"big": new_backbone("resnet20-narrow").state_dict(), "small": OURS},
    "a list": [OURS, 7],
    "profiled": OURS | {"layer1.0.total_ops": torch.ones(1)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_are_found_under_any_key_and_prefix(layout):
    assert_ours(loaded(LAYOUTS[layout]))


def test_what_is_not_loaded_is_said_and_two_equal_claims_are_refused(caplog):
    caplog.set_level("INFO", "search")
    loaded(under("encoder_q.", OURS | HEAD) | under("encoder_k.", OTHER))
    assert "under 'encoder_q.' and 'encoder_k.'. The first are used" in caplog.text
    assert "not loaded: fc." in caplog.text
    with pytest.raises(InputError, match=r"different weights .* under 'left\.' and 'right\.'"):
        loaded({"left": OURS, "right": OTHER})


@pytest.mark.parametrize("is_zip", [True, False])
def test_extras_are_skipped_and_their_code_is_not_run(is_zip):
    extras = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), ids=range(2)),
        "hyper_parameters": Hyperparameters(lr=0.1),
        "best": [np.float64(0.5), np.arange(3), defaultdict(list, a=[1]), {1}],
        "callbacks": {Hyperparameters: {}},
        "code": [Calls(open, "ran", "w"), Calls(exec, "open('ran', 'w')")],
    }
    extras["itself"] = extras
    trusted = {*torch.serialization.get_safe_globals()}
    assert_ours(loaded({"state_dict": OURS} | extras, _use_new_zipfile_serialization=is_zip))
    assert not Path("ran").exists()
    assert {*torch.serialization.get_safe_globals()} == trusted


def test_a_deeper_resnet_is_refused_by_its_name():
    with torch.device("meta"):
        shapes = torchvision.models.resnet34().state_dict()
    deep = {name: torch.zeros(()).expand(tensor.shape) for name, tensor in shapes.items()}
    with pytest.raises(InputError, match=r"no place for layer1\.2\.conv1.*--backbone resnet34"):
        loaded(deep, "resnet18")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (new_backbone("resnet20-narrow").state_dict(), "fit --backbone resnet20-narrow"),
        (OURS | {"layer4.0.conv1.weight": torch.ones(1)}, "no place for layer4.0.conv1.weight"),
        (OURS | {"conv1.bias": torch.ones(16)}, "no place for conv1.bias"),
        (OURS | {"conv1.weight": torch.ones(16, 1, 3, 3)}, r"\[16, 1, 3, 3\], and it needs"),
        (under("net.", dict([*OURS.items()][1:])), "they lack conv1.weight"),
        (OURS | {"bn1.bias": torch.full([16], torch.nan)}, "NaN in bn1.bias"),
        (skeleton_of("resnet8").state_dict(), "without values"),
        ({"features.0.weight": torch.ones(1)}, "they begin with features.0.weight"),
        ({"epoch": 3}, "holds no torch tensors"),
        (new_backbone("resnet8"), "whole pickled model"),
        ({"model": OURS, "code": Calls(os.mkdir, "ran")}, r"asks to run \w+\.mkdir"),
        ({"model": OURS, "losses": deque([1])}, r"running their code \(collections.deque\)"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_a_refusal_says_what_is_wrong_with_the_contents(saved, cause):
    with pytest.raises(InputError, match=cause):
        loaded(saved)
    assert not Path("ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_refusal_says_what_kind_of_file_it_is():
    def refusal(*saved, **options):
        with pytest.raises(InputError) as refused:
            loaded(*saved, **options)
        return str(refused.value)

    file = Path("weights.pth")
    assert "pickle_protocol" in refusal(OURS, pickle_protocol=4)
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(file)
    assert "TorchScript" in refusal()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner.pth", "")
    assert "Unpack it" in refusal()
    torch.save(OURS, "new")
    torch.save(OURS, "old", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(OURS, "safe")
    cut = [Path(name).read_bytes()[:end] for name in ("new", "old", "safe") for end in (500, -99)]
    for content, cause in [
        *((own, "damaged or cut off") for own in cut),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (pickle.dumps({"a": 1}), "not one that torch.save wrote"),
    ]:
        file.write_bytes(content)
        assert cause in refusal()


def weights_in(backbone, **choices):
    experiment = define_experiment("anywhere", tiny_digits(), backbone=backbone, **choices)
    return safetensors.torch.load_file(cached_weights(experiment.weights_fingerprint))


@pytest.mark.parametrize("kind", KINDS)
def test_a_published_backbone_takes_a_wrapped_checkpoint_in_either_naming(published, kind):
    own = weights_in(published(kind))
    for tensors in (own, safetensors.torch.load_file(f"{published(kind)}/model.safetensors")):
        torch.save({"state_dict": under("net.", tensors), "args": argparse.Namespace()}, "a.ckpt")
        found = weights_in(published(kind), weights="a.ckpt")
        assert {*found} == {name for name in own if not name.endswith("tracked")}
        assert all(tensor.equal(own[name]) for name, tensor in found.items())


@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("timm-vit", "blocks.1.norm1.weight"),
        ("timm-vit", "reg_token"),
        ("dinov2", "embeddings.register_tokens"),
        ("vit", "vit.encoder.layer.1.output.dense.bias"),
    ],
)
def test_a_published_backbone_leaves_no_tensor_over(published, kind, extra):
    tensors = safetensors.torch.load_file(f"{published(kind)}/model.safetensors")
    torch.save(tensors | {extra: torch.ones(24)}, "a.pth")
    with pytest.raises(InputError, match=f"no place for {extra.removeprefix('vit.')}"):
        weights_in(published(kind), weights="a.pth")
