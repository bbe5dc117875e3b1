"""The cache of a frozen backbone's features."""

import multiprocessing
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.jobs import CPU, make_job
from trainers.data.dataset import Images
from trainers.encoders.features import BATCH, FeatureCache
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.hub import HubBackbone
from trainers.encoders.kernels import QuickKernels
from trainers.encoders.published import find_published
from trainers.engine.checkpoints import CheckpointedRun
from trainers.run.conformance import tiny_digits
from trainers.run.job import LocalContext

PIXELS = np.random.default_rng(0).integers(0, 256, (5 * BATCH, 2, 2, 3), np.uint8)
IMAGES = Images.of(PIXELS, np.zeros(len(PIXELS), np.int64))


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SEARCH_CACHE", str(tmp_path / "cache"))


def flattened(images):
    return images.pixels.reshape(len(images), -1).astype(np.float32)


def recorded(images):
    with Path("computed").open("a") as file:
        file.writelines(f"{row}\n" for row in set(images.rows))
    time.sleep(0.05)  # so that racing processes meet
    return flattened(images)


def computed():
    return sorted(map(int, Path("computed").read_text().split()))


def test_only_what_is_asked_for_is_computed_and_only_once():
    cache, some = FeatureCache("a", 12, recorded), IMAGES.take(np.array([70, 3, 3, 41]))
    assert np.array_equal(cache.read(some), flattened(some))
    assert computed() == [3, 41, 70]
    assert len(cache.missing(IMAGES)) == len(IMAGES) - 3
    assert np.array_equal(cache.read(IMAGES), flattened(IMAGES))
    assert computed() == [*range(len(IMAGES))]


def test_an_interrupted_extraction_goes_on_where_it_stopped():
    def failing(images):
        if images.rows[0] == 2 * BATCH:
            raise KeyboardInterrupt
        return recorded(images)

    with pytest.raises(KeyboardInterrupt):
        FeatureCache("a", 12, failing).read(IMAGES)
    assert np.array_equal(FeatureCache("a", 12, recorded).read(IMAGES), flattened(IMAGES))
    assert computed() == [*range(len(IMAGES))]


def test_racing_processes_share_the_work():
    def read():
        assert np.array_equal(FeatureCache("a", 12, recorded).read(IMAGES), flattened(IMAGES))

    processes = [multiprocessing.get_context("fork").Process(target=read) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert computed() == [*range(len(IMAGES))]


def test_other_pixels_or_proportions_have_features_of_their_own():
    cache = FeatureCache("a", 12, flattened)
    cache.read(IMAGES)
    wider = replace(IMAGES.store, aspects=np.full(len(IMAGES), 2.0))
    for store in (replace(IMAGES.store, pixels=255 - PIXELS), wider):
        assert len(cache.missing(replace(IMAGES, store=store))) == len(IMAGES)
    assert not len(cache.missing(IMAGES.copied()))


def test_an_image_keeps_its_features_among_any_others():
    FeatureCache("a", 12, flattened).read(IMAGES.take(np.arange(1, len(IMAGES))))
    grown = Images.of(PIXELS[::-1], IMAGES.labels)
    assert np.array_equal(FeatureCache("a", 12, recorded).read(grown), flattened(grown))
    assert computed() == [len(IMAGES) - 1]


def test_a_feature_that_is_computed_again_alone_is_the_same_to_the_last_digit(published):
    data = tiny_digits()
    experiment = make_job(data, backbone=published("resnet")).experiment
    run = CheckpointedRun(LocalContext(data, "cpu"))
    extract = preprocessing_for(experiment, data.train, CPU, run).features.caches[0].extract
    together = FeatureCache("together", 48, extract).read(data.train)
    alone = FeatureCache("alone", 48, extract).read(data.train.take(np.array([5])))
    assert np.array_equal(alone[0], together[5])


def test_features_are_cached_by_weights_and_view_and_not_by_the_budget(published):
    data = tiny_digits()

    def key(kind="dinov2", **choices):
        experiment = make_job(data, backbone=published(kind), **choices).experiment
        run = CheckpointedRun(LocalContext(data, "cpu"))
        return preprocessing_for(experiment, data.train, CPU, run).features.caches[0].key

    assert key() == key(epochs=7, validation="rehearsal")
    assert len({key(), key("vit"), key(image_size=24), key(crop_side=8)}) == 4
    crops = ({}, {"squash": True}, {"crop_share": 0.5})
    cropped = {key(crop_side=8, centre_crop=True, **crop) for crop in crops}
    assert len({key(crop_side=8), *cropped}) == 4


def test_a_trial_on_cached_features_reads_no_weights(published):
    class Bare(LocalContext):
        def artifact(self, need):
            raise AssertionError(need)

    data = tiny_digits()
    job = make_job(data, "ldam", backbone=published("dinov2"))
    assert LocalContext(data, "cpu").run(job).predictions == Bare(data, "cpu").run(job).predictions


def test_photos_are_resized_in_float32_whatever_the_backbone_runs_in(published, monkeypatch):
    data, seen = tiny_digits(), []
    job = make_job(data, "teen", backbone=published("resnet"), finetune="none")
    experiment = job.experiment.model_copy(update={"crop_side": 5, "crop_share": 0.7})

    def pooled_patches(batch):
        seen.append(batch)
        return [batch.flatten(1)]

    network = SimpleNamespace(pooled_patches=pooled_patches)
    monkeypatch.setattr("trainers.encoders.frozen.frozen_network", lambda *_: network)
    for hardware in (CPU, replace(CPU, dtype=torch.bfloat16)):
        run = CheckpointedRun(LocalContext(data, "cpu"))
        features = preprocessing_for(experiment, data.train, hardware, run).features
        features.caches[0].extract(data.train.take(np.arange(4)))
    assert torch.equal(*seen)


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="needs bfloat16")
@pytest.mark.parametrize("kind", ["timm-vit", "dinov2", "siglip"])
def test_the_quick_kernels_give_a_networks_own_features(published, kind):
    found = find_published(published(kind))
    architecture, model = found.load(found.view.side, with_weights=True)
    network = HubBackbone(model, architecture, found.view.side).requires_grad_(False).eval()
    for weight in network.parameters():  # so that attention is far from even
        weight *= 5 if weight.dim() == 2 and kind != "siglip" else 1
    images, kernels = torch.randn(4, 3, 16, 16, generator=torch.manual_seed(0)), QuickKernels()
    with kernels:
        quick = replace(CPU, dtype=torch.bfloat16).run(network, images)
    assert kernels.packed
    assert (quick - network(images)).norm() < 0.02 * quick.norm()
