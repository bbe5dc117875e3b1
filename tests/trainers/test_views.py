import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as vision

from trainers.data.dataset import Images
from trainers.data.views import Standardiser, TrainingView

CPU = torch.device("cpu")


def make_view(flip=True):
    count, pad = 9, 2
    pixels = np.random.default_rng(0).integers(256, size=(count, 6, 10, 3), dtype=np.uint8)
    images = Images(pixels, np.arange(count))
    return TrainingView(images, Standardiser.fit(pixels, CPU), pad, flip), pixels


def test_a_batch_equals_torchvisions_pad_crop_flip_and_normalise():
    view, pixels = make_view()
    plan = view.plan(np.arange(40) % 9, np.random.default_rng(1))
    batch, labels = view(plan)
    mean, deviation = pixels.mean(axis=(0, 1, 2)), pixels.std(axis=(0, 1, 2))
    for ours, (index, top, left, flipped) in zip(batch, plan.tolist(), strict=True):
        image = torch.tensor(pixels[index]).permute(2, 0, 1).float()
        image = vision.crop(vision.pad(image, [2]), top, left, 6, 10)
        image = vision.horizontal_flip(image) if flipped else image
        torch.testing.assert_close(ours, vision.normalize(image, list(mean), list(deviation)))
    assert labels.tolist() == [i % 9 for i in range(40)]
    assert batch.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0)])
def test_every_offset_occurs_and_flips_follow_the_dataset(flip, share):
    plan = make_view(flip=flip)[0].plan(np.zeros(4000, int), np.random.default_rng(1))
    assert {tuple(row) for row in plan[:, 1:3].tolist()} == set(np.ndindex(5, 5))
    assert plan[:, 3].float().mean() == pytest.approx(share, abs=share / 10)


def test_a_constant_channel_does_not_divide_by_zero():
    black = np.zeros((2, 4, 4, 3), np.uint8)
    assert Standardiser.fit(black, CPU)(torch.tensor(black)).eq(0).all()
