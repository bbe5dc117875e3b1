"""Joined backbones, and a fit that climbs to them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import search
from spaces.errors import InputError
from spaces.fit import HEADS, Rung
from tests.support.folders import write_class_folders
from tests.support.jobs import CPU, make_job
from trainers.encoders.building import frozen_network
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView, Preprocessing
from trainers.engine.checkpoints import CheckpointedRun
from trainers.run.conformance import tiny_digits
from trainers.run.job import LocalContext

SIZES = {0: 25, 1: 25, 2: 25, 3: 25}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("cache").absolute()))


@pytest.fixture
def join(published):
    """Its members differ in their libraries, sizes and normalisations."""
    return f"{published('timm-vit')}+{published('siglip')}"


def test_a_join_reads_its_members_caches_and_its_network_gives_the_same(published, join):
    data = tiny_digits()
    run = CheckpointedRun(LocalContext(data, "cpu"))

    def on(backbone):
        experiment = make_job(data, backbone=backbone).experiment
        return experiment, preprocessing_for(experiment, data.train, CPU, run).features

    alone = [on(published(kind))[1].read(data.train, False) for kind in ("siglip", "timm-vit")]
    experiment, features = on(join)
    assert not any(len(cache.missing(data.train)) for cache in features.caches)
    np.testing.assert_allclose(features.read(data.train, False), np.hstack(alone) / 2**0.5, 1e-6)

    (images,) = EvaluationView(data.train, Preprocessing.of(experiment, data.train, CPU.device))
    computed = torch.cat(frozen_network(experiment, run.context, CPU).pooled_patches(images), 1)
    np.testing.assert_allclose(computed, features.read(data.train, True), atol=1e-4)


def test_an_image_size_scales_every_member(join):
    def sides(**choices):
        experiment = make_job(tiny_digits(), backbone=join, **choices).experiment
        return [member.image_size for member in experiment.members()]

    assert (sides(), sides(image_size=24), sides(image_size=12)) == ([24, 16], [24, 16], [12, 8])


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        ("dinov2", {"finetune": "lora"}, "stay frozen"),
        ("dinov2", {"weights": "none"}, "Leave out --weights"),
        ("vit", {}, "with itself"),
        (None, {}, "built-in network"),
    ],
)
def test_a_join_that_cannot_be_is_refused(published, second, options, cause):
    backbone = f"{published('vit')}+{published(second) if second else 'resnet18'}"
    with pytest.raises(InputError, match=cause):
        search.run("prototype", backbone=backbone, **options)


def test_a_folder_with_a_plus_in_its_name_is_one_backbone(published):
    shutil.copytree(published("vit"), "vit+more")
    assert not make_job(tiny_digits(), backbone="vit+more").experiment.joined


@pytest.mark.slow
def test_a_fit_on_a_join_predicts_learns_and_exports_without_its_paths(
    join, published, seconds_per_image
):
    import onnxruntime

    seconds_per_image(1e-4)
    photos = write_class_folders("photos", SIZES)
    found = search.fit(photos, backbone=join, workers=1)
    assert (found.backbone, found.finetune) == (join, "none")
    assert any("joined backbones stay frozen" in sentence for sentence in found.answer)
    assert str(Path(published("siglip")).parent).encode() not in found.file.read_bytes()

    search.learn(found.file, write_class_folders("more", {7: 8}), "grown.safetensors")
    search.export("grown.safetensors", "grown.onnx")
    model, files = search.load_model("grown.safetensors"), sorted(Path("more").glob("*/*"))
    assert {one.label for one in model.predict(files)} == {"digit 7"}
    session = onnxruntime.InferenceSession("grown.onnx")
    pixels = np.stack([Image.open(file).convert("RGB") for file in files])
    exported, _, _ = session.run(None, {"images": pixels})
    np.testing.assert_allclose(exported, model.probabilities(files), atol=2e-3)


@pytest.fixture
def downloads(published, monkeypatch, seconds_per_image):
    """Give a fit tiny rungs, and list what it downloads. Each rung's features take 100 s."""
    first, second, third = map(published, ("resnet", "dinov2", "vit"))
    rungs = [Rung(second, second, 100, 1, 24), Rung(f"{second}+{third}", third, 6000, 1, 48)]
    fetched = []
    monkeypatch.setattr("search.planning.fits.DEFAULT_BACKBONE", first)
    monkeypatch.setattr("search.planning.climbing.RUNGS", rungs)
    monkeypatch.setattr("search.planning.climbing.is_downloaded", fetched.__contains__)
    monkeypatch.setattr("search.planning.climbing.download", fetched.append)
    write_class_folders("photos", SIZES)
    seconds_per_image(1)
    return fetched


def planned(time):
    return search.fit("photos", time=time, workers=1, dry_run=True)


def test_a_fit_climbs_as_far_as_its_time_allows(published, downloads):
    downloads += map(published, ("dinov2", "vit"))
    plans = [planned(time) for time in ("3m", "5m", "8m")]
    assert [len(plan.image_sizes) for plan in plans] == [1, 2, 3]
    assert plans[2].stages[1].seconds == pytest.approx(300, abs=20)  # each member's features once
    assert plans[0].notes[0].endswith(f"would also try the larger {published('dinov2')}.")
    assert plans[2].notes == ()


def test_a_fit_downloads_only_what_it_has_time_to_fetch_and_use(published, downloads):
    search.fit("photos", time="3m", workers=0)
    assert downloads == []
    downloads.append(published("dinov2"))
    search.fit("photos", time="8m", workers=0)  # time for the last rung, but not for 6 GB
    assert len(downloads) == 1
    assert len(planned("20m").image_sizes) == 2  # a dry run downloads no rung
    search.fit("photos", time="20m", workers=0)
    assert downloads[1:] == [published("vit")]


def test_a_fit_goes_on_without_a_rung_that_cannot_be_fetched(
    published, downloads, monkeypatch, caplog
):
    def failing(name):
        raise InputError("There is no network.")

    downloads.append(published("dinov2"))
    monkeypatch.setattr("search.planning.climbing.download", failing)
    monkeypatch.setattr("search.planning.fit_plan._affordable_epochs", lambda *_: None)
    found = search.fit("photos", time="20m", workers=1)
    assert f"going on without {published('dinov2')}+" in caplog.text
    assert len(search.trials(found.study)) == 2 * len(HEADS)
    assert search.fit("photos", time="20m", save="again").study == found.study


def test_a_worker_keeps_one_network_for_each_size_of_the_same_weights(published):
    data = tiny_digits()
    context = LocalContext(data, "cpu")
    jobs = (make_job(data, backbone=published("resnet"), image_size=side) for side in (32, 64))
    assert [frozen_network(job.experiment, context, CPU).side for job in jobs] == [32, 64]
