from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from spaces.resampling import DeepSmoteSettings
from tests.support import reference
from tests.support.jobs import CPU, Serving, digits, joint_training, make_job
from trainers.data.dataset import Images
from trainers.engine.artifacts import pack
from trainers.engine.loop import run_epoch
from trainers.run.job import LocalContext
from trainers.runtime.results import JobFailed
from trainers.samplers.autoencoder import Autoencoder
from trainers.samplers.balanced_batch import WeightedDraws
from trainers.samplers.deepsmote import GeneratorTraining, interpolate
from trainers.samplers.mixing import cut_box
from trainers.validation.session_data import SessionData

pytestmark = pytest.mark.slow

BASE, IMAGES = 6, 805  # of digits' last session


def parts(method, params=(), artifact=None, **options):
    context = Serving(digits(), "cpu", memo={"artifact": artifact})
    return (
        joint_training(CPU, context=context, method=method, params=params, **options)
        .set_up(2)[1]
        .parts
    )


def epoch(method, params=(), number=0, **options):
    return list(
        parts(method, params, **options).resampler.batches(number, np.random.default_rng(1))
    )


def labels_of(batches):
    return torch.cat([batch.targets.labels for batch in batches])


@pytest.mark.parametrize(("size", "sizes"), [(300, [300, 300, 205]), (402, [402, 202, 201])])
def test_an_epoch_shows_each_image_once_and_has_no_small_batch(size, sizes):
    batches = epoch("joint", {"batch_size": size})
    assert [len(batch.images) for batch in batches] == sizes
    assert (labels_of(batches) >= BASE).sum() == 20


@pytest.mark.parametrize("method", ["joint", "cmo", "balanced-batch"])
def test_the_host_knows_which_batches_have_a_tail_sample(method):
    batches = epoch(method, {"batch_size": 2})
    assert [b.has_tail for b in batches] == [b.targets.at_least(BASE).any() for b in batches]
    assert {batch.has_tail for batch in batches} == {False, True}


@reference("cmo_sampling")
def test_weighted_draws_match_cmos_code(inputs, outputs):
    labels = np.repeat(range(6), inputs["class_counts"])
    draws = WeightedDraws(labels, inputs["power"])
    assert draws.expected_counts / len(labels) == pytest.approx(outputs["class_probability"])
    weights = draws.chances[np.unique(labels, return_index=True)[1]]
    assert 6 * weights / weights.sum() == pytest.approx(outputs["sample_weight_by_class"])


def test_balanced_batches_draw_each_class_equally_often():
    counts = labels_of(epoch("balanced-batch")).bincount()
    assert counts.sum() == IMAGES
    assert 55 < counts.min() <= counts.max() < 105


@reference("cutmix_box")
def test_the_box_matches_cmos_code(inputs, outputs):
    for case, expected in zip(inputs["cases"], outputs["cases"], strict=True):
        box = cut_box([case["size"]] * 2, case["lam_drawn"], case["centre"])
        wanted = np.zeros_like(box)
        wanted[slice(*expected["rows"]), slice(*expected["cols"])] = True
        assert np.array_equal(box, wanted)
        assert 1 - box.mean() == pytest.approx(expected["lam"])


@pytest.mark.parametrize("mode", ["cutmix", "mixup"])
def test_cmo_mixes_in_the_second_stream_by_the_share_that_lambda_says(mode):
    train = digits().train
    flat = replace(
        digits(),
        train=Images.of(
            np.broadcast_to(train.labels[:, None, None, None] * 20, train.pixels.shape).astype(
                np.uint8
            ),
            train.labels,
        ),
    )
    joint = joint_training(
        CPU, flat, method="cmo", params={"cmo.mix_prob": 1, "cmo.mode": mode}, pad=0
    )
    batches = list(joint.set_up(2)[1].parts.resampler.batches(0, np.random.default_rng(1)))
    for batch in batches:
        shown = (
            batch.images.mean(dim=(1, 2, 3)) * joint.work.preprocessing.deviation[0]
            + joint.work.preprocessing.mean[0]
        )
        a, b, lam = batch.targets.labels, batch.targets.mixed_in, batch.targets.lam
        torch.testing.assert_close(shown / 20, lam * a + (1 - lam) * b, atol=1e-4, rtol=0)
    assert min(batch.targets.lam for batch in batches) < 0.7
    second = torch.cat([batch.targets.mixed_in for batch in batches])
    assert (second >= BASE).float().mean() == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize(
    ("epochs", "number", "share"),
    [
        (100, 3, 0),
        (100, 4, 0.5),
        (100, 98, 0.5),
        (100, 99, 0),
        (50, 1, 0),
        (50, 2, 0.5),
        (50, 49, 0.5),
    ],
)
def test_cmo_flips_one_coin_a_batch_between_its_scaled_warmup_and_cooldown(epochs, number, share):
    batches = epoch("cmo", {"batch_size": 8}, number, epochs=epochs)
    mixed = np.mean([batch.targets.mixed_in is not None for batch in batches])
    assert mixed == pytest.approx(share, abs=share / 3)


def test_a_loss_sees_real_counts_unless_effective_ones_are_asked_for():
    def new_class_count(method, **params):
        return parts(method, params).objective.session.counts[-1].item()

    assert new_class_count("balanced-batch+ldam") == 5
    assert new_class_count("balanced-batch+ldam", class_counts="effective") == pytest.approx(80.5)
    assert new_class_count("cmo+ldam", class_counts="effective") == pytest.approx(
        5 * 5 / 6 + 80.5 / 6
    )


SMALL_GENERATOR = {
    "deepsmote.latent_dim": 32,
    "deepsmote.gen_lr": 5e-3,
    "deepsmote.gen_epochs": 400,
}


@cache
def trained_generator():
    generator = make_job(digits(), "deepsmote", SMALL_GENERATOR).needs()[0]
    return LocalContext(digits(), "cpu").run(generator).artifact


def test_deepsmote_fills_small_classes_with_images_that_look_like_them():
    def recognised(artifact):
        images = parts("deepsmote", SMALL_GENERATOR, artifact).resampler.view.images
        assert np.bincount(images.labels).tolist() == [np.bincount(images.labels).max()] * 10
        pixels = images.pixels.reshape(len(images), -1).astype(float)
        means = np.stack(
            [pixels[:IMAGES][images.labels[:IMAGES] == c].mean(axis=0) for c in range(10)]
        )
        nearest = ((pixels[IMAGES:, None] - means) ** 2).sum(axis=2).argmin(axis=1)
        return np.mean(nearest == images.labels[IMAGES:])

    untrained = pack({"generator": Autoencoder(32, "resnet8", 1, CPU.device)})
    assert recognised(trained_generator()) > 0.65  # chance is 0.1
    assert recognised(untrained) < 0.4


@pytest.mark.parametrize("augment", [False, True])
def test_synthetic_images_are_augmented_only_on_request(augment):
    params = SMALL_GENERATOR | {"deepsmote.fill": 0.25, "deepsmote.augment_synthetic": augment}
    view = parts("deepsmote", params, trained_generator()).resampler.view
    assert np.bincount(view.images.labels)[BASE:].tolist() == [33] * 4
    offsets = view.plan(np.arange(len(view.images)), np.random.default_rng(1))[:, 2:]
    assert len(offsets[:IMAGES].unique()) == 3
    assert len(offsets[IMAGES:].unique()) == (3 if augment else 1)


def test_new_codes_lie_between_a_code_and_one_of_its_nearest_neighbours():
    codes = torch.tensor([[0.0], [1.0], [100.0], [101.0]])
    near, far = (interpolate(codes, 200, k, np.random.default_rng(1)) for k in (1, 9))
    assert not ((near > 1) & (near < 100)).any()
    assert len(near.unique()) == 200
    assert ((far > 1) & (far < 100)).any()
    assert interpolate(codes[2:3], 2, 2, np.random.default_rng(1)).tolist() == [[100], [100]]


def test_the_shifted_penalty_trains_another_generator():
    experiment = make_job(digits()).experiment
    images = (
        SessionData(digits(), experiment, "validation")
        .training_images(2)
        .take(np.arange(0, IMAGES, 40))
    )
    losses = {
        run_epoch(
            GeneratorTraining(
                DeepSmoteSettings(penalty=penalty), images, experiment, 1, CPU.device
            ).steps(0),
            0,
        )
        for penalty in ("aligned", "aligned", "shifted")
    }
    assert len(losses) == 2


def test_the_autoencoder_has_its_published_size_beside_the_papers_backbones():
    model = Autoencoder(600, "resnet20", 1, CPU.device)
    assert [layer.out_channels for layer in model.encoder if hasattr(layer, "stride")] == [
        64,
        128,
        256,
        512,
    ]
    assert model.decoder[0].weight.shape == (512 * 7 * 7, 600)


def test_each_session_has_its_own_generator_and_trials_share_theirs():
    def needs(params=(), **options):
        return make_job(digits(), "deepsmote", params, **options).needs()

    assert [need.session for need in needs(sessions="all", split="test")] == [1, 2]
    assert needs({"deepsmote.k": 4, "deepsmote.fill": 0.2, "lr": 1}) == needs() != needs(seed=2)


def test_a_trial_whose_generator_failed_says_so():
    with pytest.raises(JobFailed, match="generator job that it builds on"):
        parts("deepsmote", artifact=None)
