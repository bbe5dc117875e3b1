"""What the one loop can add to a training, and what it can leave out."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from spaces.defaults import fair_batch_size
from spaces.errors import InputError
from spaces.heads import WhitenedSettings
from spaces.recipe import Recipe
from spaces.shared import SharedSettings
from tests.support.jobs import CPU, digits, joint_training, make_job
from tests.support.whole_jobs import brief_job, few_digits
from trainers.encoders.backbones import resnet8, resnet18, resnet20_narrow
from trainers.encoders.pooling import Pooling
from trainers.encoders.shortcuts import take_shortcuts
from trainers.engine.artifacts import unpack_tensors
from trainers.engine.batches import Batch, Targets
from trainers.engine.loop import run_epoch, scheduled_rates
from trainers.losses.contrast import contrastive_shares
from trainers.model.costs import count_parameters
from trainers.run.job import LocalContext
from trainers.samplers.mixing import mixed_with_itself
from trainers.samplers.turning import with_turns


def test_a_turned_image_gets_a_class_of_its_own():
    images = torch.rand(4, 3, 2, 2)
    turned = with_turns(Batch(images, Targets(torch.tensor([0, 1, 0, 1])), False), 0.5)
    assert turned.targets.labels.tolist() == [1, 3, 0, 2]
    assert torch.equal(turned.images, torch.cat([images[:2].rot90(2, (2, 3)), images[2:]]))


def test_a_mixed_label_has_the_share_of_its_pixels():
    images = torch.stack([torch.ones(3, 8, 8), torch.zeros(3, 8, 8)])
    batch, rng = Batch(images, Targets(torch.tensor([5, 7])), False), np.random.default_rng(0)
    assert all(mixed_with_itself(batch, 0, rng) is batch for _ in range(20))
    for mix in (mixed_with_itself(batch, 1, rng) for _ in range(20)):
        assert mix.targets.mixed_in.tolist() == [7, 5]
        assert mix.images[0].mean().item() == pytest.approx(mix.targets.lam.item(), abs=1e-6)


def test_the_contrastive_term_follows_its_formula():
    features, labels = torch.randn(5, 4, dtype=torch.float64), [0, 0, 0, 1, 2]
    units = F.normalize(features - features.mean(dim=0))
    weights = (units @ units.T / 0.1).exp()
    expected = [
        -np.mean([(weights[i, p] / (weights[i].sum() - weights[i, i])).log() for p in others])
        for i, others in enumerate([(1, 2), (0, 2), (0, 1)])
    ]
    shares = contrastive_shares(features, Targets(torch.tensor(labels)))
    assert (5 * shares).tolist() == pytest.approx([*expected, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("build", "side", "sides"),
    [
        (resnet8, 32, [16, 16, 24, 24, 32, 32]),
        (resnet8, 8, [8] * 6),
        (resnet18, 84, [64, 64, 64, 64, 84, 84]),
    ],
)
def test_images_grow_to_their_size_and_are_scored_whole(build, side, sides):
    network, images, seen = build(), torch.rand(2, 3, side, side), []
    for epoch in range(6):
        take_shortcuts(network, SharedSettings(resizing=0.7), epoch, 6)
        seen.append(network.train().shrink(images).shape[3])
        assert network.eval().shrink(images) is images
    assert seen == sides


def test_the_first_stage_stands_still_in_the_last_epochs():
    joint = joint_training(CPU, few_digits(), params={"freezing": 0.4})
    model, training = joint.set_up(1)
    kernels = (model.backbone.layer1[0].conv1.weight, model.backbone.layer2[0].conv1.weight)
    moved, size = [], count_parameters(model)
    for epoch in range(2):
        before = [kernel.clone() for kernel in kernels]
        run_epoch(training.steps(epoch), epoch)
        moved.append([not torch.equal(*pair) for pair in zip(kernels, before, strict=True)])
    assert moved == [[True, True], [False, True]]
    assert count_parameters(model) == size


def test_averaging_keeps_the_mean_of_the_last_epochs():
    model, training = joint_training(CPU, few_digits(), epochs=4).set_up(1)
    by_epoch = []
    for epoch in range(4):
        run_epoch(training.steps(epoch), epoch)
        by_epoch.append(model.head.weight.detach().clone())
    averaged = joint_training(CPU, few_digits(), epochs=4, params={"averaging": 0.75}).train(1)
    torch.testing.assert_close(averaged.head.weight, sum(by_epoch[1:]) / 3)


def test_linear_decay_rises_to_the_peak_and_falls_evenly():
    rates = scheduled_rates(SharedSettings(decay="linear", warmup=0.2, batch_size=10), 10, 10)
    assert [rates(epoch, 0) for epoch in (0, 1, 2, 6, 8)] == pytest.approx([0.5, 1, 1, 0.5, 0.25])


@pytest.mark.parametrize("name", ["turns", "mixing", "projector", "contrast"])
@pytest.mark.parametrize("method", ["joint", "teen"])
def test_an_addition_changes_what_the_backbone_learns(method, name):
    def backbone(params):
        job = brief_job(method, params, epochs=4).model_copy(update={"keep_weights": True})
        artifact = LocalContext(few_digits(), "cpu").run(job).artifact
        return unpack_tensors(artifact, "session1")["backbone.conv1.weight"]

    value = {"projector": 8, "mixing": 1}.get(name, 0.5)
    assert not torch.allclose(backbone({name: value}), backbone({}), atol=1e-4)


def test_a_setting_without_effect_is_refused():
    experiment = make_job(digits()).experiment
    with pytest.raises(InputError, match="savc has a loss of its own, so it takes no turns"):
        Recipe.parse("savc", {"turns": 0.5}).check(experiment)
    tuned = experiment.model_copy(update={"finetune": "full"})
    with pytest.raises(InputError, match="resizing would have no effect"):
        Recipe.parse("joint", {"resizing": 0.5}).check(tuned)


def test_a_grid_tells_top_from_bottom_and_a_wider_reading_serves_each_head():
    backbone, images = resnet8().eval(), torch.rand(3, 3, 9, 9)
    heads = [
        WhitenedSettings(blocks="last", mirror=False),
        WhitenedSettings(blocks="two-stages"),
        WhitenedSettings(blocks="grid", turned=True),
    ]
    blocks, _ = Pooling.of(heads, backbone, may_flip=True).read(backbone, CPU, images)
    for head, width in zip(heads, (64, 96, 960), strict=True):
        pooling = Pooling.of([head], backbone, may_flip=True)
        features = pooling.encode(backbone, CPU, images)
        assert features.shape == (3, width)
        torch.testing.assert_close(pooling.features(blocks), features)
    upside_down = pooling.encode(backbone, CPU, images.flip(2, 3))
    torch.testing.assert_close(upside_down, features.roll(480, dims=1))
    assert not torch.allclose(features[:, :32], features[:, 32:64], atol=1e-3)


@pytest.mark.parametrize("shape", [(9, 9), (9, 14)])
@pytest.mark.parametrize("may_flip", [True, False])
def test_a_head_for_any_way_up_reads_the_same_of_each_quarter_turn(shape, may_flip):
    backbone, images = resnet8().eval(), torch.rand(3, 3, *shape)

    def read(images, any_way_up=True):
        pooling = Pooling.of([WhitenedSettings(any_way_up=any_way_up)], backbone, may_flip)
        return pooling.encode(backbone, CPU, images)

    for quarters in (1, 2, 3):
        turned = images.rot90(quarters, (2, 3))
        torch.testing.assert_close(read(turned), read(images))
        assert not torch.allclose(read(turned, False), read(images, False), atol=1e-3)
    assert torch.allclose(read(images.flip(3)), read(images), atol=1e-5) == may_flip


@pytest.mark.parametrize("method", ["whitened", "best-head", "incremental-ridge"])
@pytest.mark.parametrize("view", ["turned", "any_way_up"])
def test_a_frozen_backbone_refuses_a_turned_view(method, view):
    frozen = make_job(digits()).experiment.model_copy(update={"finetune": "none"})
    with pytest.raises(InputError, match=f"takes no {method}.{view}"):
        Recipe.parse(method, {f"{method}.{view}": True}).check(frozen)


@pytest.mark.parametrize("network", [resnet20_narrow, resnet18])
@pytest.mark.parametrize("shape", [(4, 4), (9, 14), (40, 40)])
def test_the_finest_grid_is_adaptive_pooling_of_the_second_stage(network, shape):
    backbone, images, maps = network().eval(), torch.rand(2, 3, *shape), []
    backbone.layer2[-1].register_forward_hook(lambda _, __, output: maps.append(output))
    grid, _ = backbone.pooled_grid(images)
    cells = torch.nn.functional.adaptive_avg_pool2d(maps[0], 3).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(grid[-1] ** 2, cells)
    assert sum(part.shape[1] for part in grid) == backbone.grid_width


def test_a_training_of_few_steps_takes_smaller_batches():
    experiment = make_job(digits(), epochs=20).experiment
    assert [fair_batch_size(experiment, images, 128) for images in (3600, 30_000)] == [64, 128]
