import numpy as np
import pytest
import torch
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as vision

from tests.support.jobs import digits, train
from trainers.data.dataset import Images
from trainers.encoders import source
from trainers.encoders.crops import random_boxes
from trainers.encoders.views import EvaluationView, Preprocessing, TrainingView, measure_channels


def fitted(images, **view):
    return Preprocessing(*torch.tensor(measure_channels(images), dtype=torch.float32), **view)


def unscaled(**view):
    return Preprocessing(torch.zeros(3), torch.ones(3), **view)


def make_view(flip=True):
    count, pad = 9, 2
    pixels = np.random.default_rng(0).integers(256, size=(count, 6, 10, 3), dtype=np.uint8)
    images = Images.of(pixels, np.arange(count))
    return TrainingView(images, fitted(images, pad=pad, flip=flip)), pixels


def test_a_batch_equals_torchvisions_pad_crop_flip_and_normalise():
    view, pixels = make_view()
    plan = view.plan(np.arange(40) % 9, np.random.default_rng(1))
    batch, labels = view(plan)
    mean, deviation = pixels.mean(axis=(0, 1, 2)), pixels.std(axis=(0, 1, 2))
    for ours, (index, flipped, top, left) in zip(batch, plan.tolist(), strict=True):
        image = torch.tensor(pixels[index]).permute(2, 0, 1).float()
        image = vision.crop(vision.pad(image, [2]), top, left, 6, 10)
        image = vision.horizontal_flip(image) if flipped else image
        torch.testing.assert_close(ours, vision.normalize(image, list(mean), list(deviation)))
    assert labels.tolist() == [i % 9 for i in range(40)]
    assert batch.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0)])
def test_every_offset_occurs_and_flips_follow_the_dataset(flip, share):
    plan = make_view(flip=flip)[0].plan(np.zeros(4000, int), np.random.default_rng(1))
    assert {tuple(row) for row in plan[:, 2:].tolist()} == set(np.ndindex(5, 5))
    assert plan[:, 1].float().mean() == pytest.approx(share, abs=share / 10)


def test_a_constant_channel_does_not_divide_by_zero():
    black = np.zeros((2, 4, 4, 3), np.uint8)
    assert fitted(Images.of(black, np.arange(2))).standardise(torch.tensor(black)).eq(0).all()


def noise(count, *shape):
    pixels = np.random.default_rng(0).integers(256, size=(count, *shape, 3), dtype=np.uint8)
    return Images.of(pixels, np.arange(count)), torch.tensor(pixels).permute(0, 3, 1, 2).float()


def test_a_batch_of_random_resized_crops_equals_torchvisions_with_antialiasing():
    images, originals = noise(5, 60, 45)
    view = TrainingView(images, unscaled(flip=True, crop_side=20, centre_crop=True))
    plan = view.plan(np.arange(40) % 5, np.random.default_rng(1))
    for ours, (index, flipped, *box) in zip(view(plan)[0], plan.tolist(), strict=True):
        crop = vision.resized_crop(originals[index], *box, [20, 20], antialias=True)
        torch.testing.assert_close(ours, crop.flip(-1) if flipped else crop, atol=0.01, rtol=0)
    assert plan[:, 4].min() < 20 < plan[:, 4].max()  # both enlarged and reduced


@pytest.mark.parametrize("shape", [(300, 400), (400, 300), (40, 900)])
def test_boxes_are_drawn_as_torchvision_draws_them_in_the_originals_proportions(shape):
    torch.manual_seed(0)
    original = torch.empty(1, *shape)
    draw = RandomResizedCrop.get_params
    theirs = np.array([draw(original, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(2000)]) / (
        shape * 2
    )
    aspects = np.full(2000, shape[1] / shape[0])
    ours = random_boxes(aspects, (336, 336), (0.08, 1), np.random.default_rng(0)) / 336
    for statistic in (np.mean, np.std):
        assert statistic(ours, axis=0) == pytest.approx(statistic(theirs, axis=0), abs=0.015)


@pytest.mark.parametrize("shape", [(150, 211), (333, 130)])
@pytest.mark.parametrize(("side", "resized", "squash"), [(224, [256], False), (84, [92, 92], True)])
def test_evaluation_views_equal_torchvisions_resize_and_centre_crop(shape, side, resized, squash):
    images, originals = noise(2, *shape)
    (ours,) = EvaluationView(images, unscaled(crop_side=side, centre_crop=True, squash=squash))
    theirs = vision.center_crop(vision.resize(originals, resized, antialias=True), [side])
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0)


@pytest.mark.parametrize("shape", [(40, 400), (333, 130)])
def test_a_photo_is_scored_whole_whatever_its_models_makers_crop(shape):
    images, originals = noise(2, *shape)
    (ours,) = EvaluationView(images, unscaled(crop_side=32, crop_share=0.875))
    theirs = vision.resize(originals, [32, 32], vision.InterpolationMode.BICUBIC, antialias=True)
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0)


def test_training_moves_a_photo_about_and_keeps_all_its_corners():
    pixels = np.zeros((1, 48, 48, 3), np.uint8)
    pixels[0, :3, :3, 0] = pixels[0, -3:, -3:, 1] = pixels[0, :3, -3:, 2] = 255
    view = TrainingView(Images.of(pixels, np.arange(1)), unscaled(crop_side=32))
    batch, _ = view(view.plan(np.zeros(200, np.int64), np.random.default_rng(0)))
    brightest, places = batch.flatten(2).max(dim=2)
    assert brightest.min() > 128
    assert len(places.unique(dim=0)) > 100


def test_streamed_data_trains_the_same_model_as_data_on_the_device(monkeypatch):
    options = {"method": "cmo", "epochs": 1}
    resident = train(digits(), **options)
    monkeypatch.setattr(source, "CPU_BYTES", 0)
    assert source.PixelSource(digits().train, torch.device("cpu")).streams
    streamed = train(digits(), **options)
    assert (streamed[0].predictions, streamed[1]) == (resident[0].predictions, resident[1])
