"""What makes each FSCIL method itself, on a few noisy patterns."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from spaces.experiment import Experiment
from spaces.fscil import THE_EIGHT, PrototypeSettings
from spaces.shared import SharedSettings
from tests.support.jobs import digits, make_job
from trainers.data.dataset import Images
from trainers.encoders.views import Preprocessing, TrainingView
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.fscil import savc
from trainers.fscil.method import Setup
from trainers.fscil.session import BaseSession, Session, SessionContext
from trainers.heads.cosine import cosine
from trainers.model.costs import count_parameters
from trainers.model.incremental import learn_session, new_method
from trainers.run.fscil import FscilTraining
from trainers.run.job import LocalContext
from trainers.run.workspace import Workspace
from trainers.samplers.resampler import TrainingSet

CPU = Hardware(torch.device("cpu"))
SETTINGS = {settings.name: settings for settings in (PrototypeSettings, *THE_EIGHT)}
BRIEF = {"s3c": {"session_steps": 3}, "warp": {"session_steps": 3}}
PROBES = torch.randn(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))
WIDTH = 64


def patterns(classes, each, shape):
    def of_class(label):
        rng = np.random.default_rng(label)
        return rng.integers(200, size=(*shape, 3)) + rng.integers(56, size=(each, *shape, 3))

    pixels = np.concatenate([of_class(label) for label in classes]).astype(np.uint8)
    return Images.of(pixels, np.repeat(classes, each))


class Run:
    """A new method and its images, for a test to take through the stages one by one."""

    def __init__(self, name, tasks=(4, 2, 2), each=6, shots=3, shape=(8, 8), epochs=1, **settings):
        self.experiment = Experiment(
            dataset="patterns",
            fingerprint="",
            task_sizes=tasks,
            backbone="resnet8",
            epochs=epochs,
            pad=0,
            flip=False,
            validation="spare",
            joint_data="nine-tenths",
            precision="float32",
        )
        self.tasks, self.shots_each, self.shape, self.losses = tasks, shots, shape, []
        self.images = patterns(range(tasks[0]), each, shape)
        context = LocalContext(None, "cpu", lambda job, progress: self.losses.append(progress.loss))
        preprocessing = Preprocessing.of(self.experiment, self.images, CPU.device)
        self.context = SessionContext(
            preprocessing, SharedSettings(batch_size=12), 1, CheckpointedRun(context)
        )
        self.setup = Setup(self.experiment, tasks, len(self.images), shape, CPU)
        self.method = new_method(SETTINGS[name](**BRIEF.get(name, {}) | settings), self.setup, 1)
        self.base = self.base_session(self.images)

    def base_session(self, images, teacher=None):
        view = TrainingView(images, self.context.preprocessing)
        training = TrainingSet(view, self.tasks[0], 12, self.experiment, 1)
        torch.manual_seed(1)
        held_out = patterns(range(self.tasks[0]), 1, self.shape)
        return BaseSession(training, held_out, self.context, teacher)

    def shots(self, number):
        classes = range(sum(self.tasks[:number]), sum(self.tasks[: number + 1]))
        return patterns(classes, self.shots_each, self.shape)

    def session(self, number):
        return Session(self.shots(number), number, self.context)

    def fitted(self):
        self.method.fit_base(self.base)
        return self.method

    def after(self, number, method):
        """A copy of `method` that has learned this session."""
        method = deepcopy(method)
        learn_session(method, self.shots(number), number, self.context)
        return method

    def stages(self):
        """The method after the base session and after each later one."""
        stages = [self.fitted()]
        for number in range(1, len(self.tasks)):
            stages.append(self.after(number, stages[-1]))
        return stages


def changed(before, after):
    """The names of the weights and buffers that are not bit-identical."""
    old, new = before.state_dict(), after.state_dict()
    return {name for name in old if not torch.equal(old[name], new[name])}


def has_gradient(weight):
    return weight.grad is not None and bool(weight.grad.any())


def with_other_row(method, row):
    method = deepcopy(method)
    method.rows.data[row] = torch.linspace(-1, 1, WIDTH)
    return method


def moved_logits(before, after):
    return (before(PROBES) - after(PROBES)).abs().amax(dim=0).gt(1e-4).tolist()


def close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@pytest.fixture(scope="module", params=["cec", "limit"])
def meta_trained(request):
    run = Run(request.param)
    return deepcopy(run.method), run.fitted()


def test_attention_lets_one_row_change_the_logits_of_the_others(meta_trained):
    _, method = meta_trained
    assert moved_logits(method, with_other_row(method, 2)) == [True] * 4


def test_meta_training_moves_attention_and_convolutions_but_no_batch_statistic(meta_trained):
    moved = changed(*meta_trained)
    assert {f"attention.{name}.weight" for name in ("query", "key", "value", "output")} <= moved
    assert {"backbone.conv1.weight", "backbone.layer3.0.conv2.weight"} <= moved
    assert not moved & dict(meta_trained[0].named_buffers()).keys()


@pytest.mark.parametrize(("shape", "angles"), [((8, 8), {1, 2, 3}), ((8, 12), {2})])
def test_each_extra_class_of_a_cec_episode_is_one_rotation_of_its_source(shape, angles):
    run, rng, seen = Run("cec", shape=shape, ways=3, queries=2), np.random.default_rng(0), set()
    for _ in range(8):
        episode = run.method.episode(run.base, rng)
        assert episode.shape[:2] == (6, 3)
        for source, extra in zip(episode[:3], episode[3:], strict=True):
            (angle,) = (k for k in range(4) if torch.equal(source.rot90(k, (2, 3)), extra))
            seen.add(angle)
    assert seen == angles


def test_one_small_class_does_not_shrink_a_cec_episode():
    run = Run("cec", ways=4, queries=4)
    base = run.base_session(run.images.take(np.arange(4, len(run.images))))
    assert len(base.members[0]) == 2
    assert run.method.episode(base, np.random.default_rng(0)).shape[:2] == (8, 5)


def test_a_cec_episode_gives_each_class_and_each_rotated_class_a_label():
    run = Run("cec", ways=3, queries=2)
    episode = run.method.episode(run.base, np.random.default_rng(0))
    right = 100 * torch.eye(6).repeat_interleave(2, dim=0)
    run.method.score = lambda rows, queries: right
    assert run.method.loss(episode) == 0
    run.method.score = lambda rows, queries: right.roll(3, dims=1)  # a class for its rotation
    assert run.method.loss(episode) == 100


def test_cec_keeps_trained_attention_even_if_it_validates_worse_than_the_first_stage():
    run = Run("cec")
    run.base.accuracy = lambda model: 100
    run.method.pretrain(run.base)
    untrained = deepcopy(run.method.attention)
    run.base.accuracy = lambda model: 0
    assert "value.weight" in changed(untrained, run.fitted().attention)


def test_limit_swaps_in_support_means_that_pass_a_gradient_to_the_backbone():
    run = Run("limit", tasks=(6, 2))
    method = new_method(SETTINGS["limit"](ways=2, shots=3), run.setup, 1)
    task = next(method.tasks(run.base, np.random.default_rng(0)))
    swapped = method.swapped(task)
    differing = (swapped != method.rows).any(dim=1).nonzero().flatten().tolist()
    assert len(differing) == 2
    assert differing == sorted(task.classes.tolist())

    images, labels = next(run.base.in_order())
    for label, support in zip(task.classes, task.support.split(3), strict=True):
        assert all((images[labels == label] == shot).flatten(1).all(1).any() for shot in support)
        close(swapped[label], method.features(support).mean(dim=0))
    swapped.sum().backward()
    assert has_gradient(method.backbone.conv1.weight)


def test_limits_logits_do_not_depend_on_the_classes_to_come():
    few, many = (Run("limit", tasks) for tasks in [(4, 2), (4, 2, 30)])
    close(few.after(1, few.fitted())(PROBES), many.after(1, many.fitted())(PROBES), 0)


@pytest.mark.parametrize(
    ("gamma", "start", "by_epoch"),
    [(0.01, 0, [True, True]), (0, 0, [False, False]), (0.01, 0.5, [False, True])],
)
def test_facts_virtual_rows_get_a_gradient_once_its_own_losses_count(gamma, start, by_epoch):
    run, seen = Run("fact", each=3, epochs=2, gamma=gamma, start=start), []
    run.base.accuracy = lambda model: seen.append(has_gradient(model.virtual)) or 0
    run.method.pretrain(run.base)
    assert seen == by_epoch


def test_fact_picks_the_best_linked_row_even_if_all_linked_logits_are_negative():
    method, labels = Run("fact", tasks=(6, 4)).method, torch.arange(6)
    assert not method.links.all()
    virtual = torch.where(method.links, -1 - torch.arange(4.0), 5)
    chosen = method.linked_row(torch.cat([torch.full((6, 6), 9.0), virtual], dim=1), labels)
    assert chosen.tolist() == [6 + links.index(True) for links in method.links.tolist()]


def test_a_class_that_fact_links_to_no_row_may_pick_any():
    method = Run("fact", tasks=(8, 2), each=1).method  # two rows link six classes at most
    logits = torch.arange(10.0).expand(8, -1)
    picks = [method.linked_row(sign * logits, torch.arange(8)) for sign in (1, -1)]
    assert ((picks[0] == 9) & (picks[1] == 8)).sum() >= 2


def test_fact_without_votes_gives_the_cosine_softmax():
    method = Run("fact", eta=0).stages()[1]
    close(method(PROBES).exp(), (16 * cosine(method.features(PROBES), method.rows)).softmax(dim=1))


def test_facts_virtual_rows_vote_after_the_base_session_only():
    def with_other_virtual_rows(method):
        method = deepcopy(method)
        method.virtual.data = method.rows.data[:4] - method.rows.data.mean(dim=0)
        return method

    base, later, _ = Run("fact", eta=0.5).stages()
    assert not any(moved_logits(base, with_other_virtual_rows(base)))
    assert any(moved_logits(later, with_other_virtual_rows(later)))


def test_sessions_leave_facts_virtual_rows_alone():
    base, _, last = Run("fact").stages()
    assert changed(base, last) == {"rows"}


def test_teen_without_calibration_predicts_as_plain_prototypes():
    teen, plain = Run("teen", alpha=0).stages()[-1], Run("prototype").stages()[-1]
    close(teen(PROBES), plain(PROBES), 1e-4)


def test_teen_moves_a_new_row_towards_the_blend_of_base_rows():
    run = Run("teen", alpha=0.5)
    base, later, _ = run.stages()
    means = run.session(1).class_means(base.features)
    blend = (16 * cosine(means, base.rows)).softmax(dim=1) @ F.normalize(base.rows)
    assert (F.cosine_similarity(later.rows[4:], blend) > F.cosine_similarity(means, blend)).all()
    close(later.rows[4:], (F.normalize(means) + F.normalize(blend)) / 2)


def test_teens_sharpest_calibration_gives_the_nearest_base_row():
    run = Run("teen", alpha=1, sharpness=1e7)
    base, later, _ = run.stages()
    nearest = cosine(run.session(1).class_means(base.features), base.rows).argmax(dim=1)
    close(later.rows[4:], F.normalize(base.rows)[nearest])


def test_teen_calibrates_a_row_once_and_by_base_rows_alone():
    run = Run("teen", alpha=0.5)
    _, first, second = run.stages()
    assert torch.equal(second.rows[:6], first.rows)
    assert torch.equal(run.after(2, with_other_row(first, 4)).rows[6:], second.rows[6:])
    assert not torch.equal(run.after(2, with_other_row(first, 0)).rows[6:], second.rows[6:])


@pytest.fixture(scope="module")
def s3c():
    return Run("s3c").stages()


def test_s3c_samples_its_rows_in_training_and_not_at_inference(s3c):
    method = s3c[1]
    assert not torch.equal(method.sampled_rows(), method.sampled_rows())
    assert torch.equal(method(PROBES), method(PROBES))


def test_an_s3c_session_trains_old_rows_and_keeps_the_network_and_old_prototypes(s3c):
    _, before, after = s3c
    assert changed(before, after) == {"rows", "spreads", "prototypes"}
    assert (after.rows[:24] != before.rows).any(dim=1).all()
    assert len(after.prototypes) == 8
    assert torch.equal(after.prototypes[:6], before.prototypes)


def test_a_rotated_row_of_s3c_scores_its_own_class_alone(s3c):
    moved = moved_logits(s3c[0], with_other_row(s3c[0], 4 * 2 + 1))
    assert moved == [False, False, True, False]


def test_s3c_ends_the_base_session_with_the_rows_of_its_best_epoch():
    run, rows = Run("s3c", each=3, epochs=2), []
    run.base.accuracy = lambda model: rows.append(model.rows.detach().clone()) or 90 / len(rows)
    run.method.pretrain(run.base)
    assert [torch.equal(run.fitted().rows, epoch) for epoch in rows] == [True, False]


@pytest.fixture(scope="module")
def warp():
    run = Run("warp", shots=2)
    return run, run.stages()


def test_warps_basis_is_orthonormal_and_decorrelates_each_layers_patches(warp):
    run, (method, *_) = warp
    method, inputs = deepcopy(method), {}
    for layer in method.layers.values():
        layer.register_forward_pre_hook(lambda layer, given: inputs.update({layer: given[0]}))
    method(next(run.base.in_order())[0])
    assert len(inputs) == 3
    for layer, warped in zip(method.layers.values(), method.warps, strict=True):
        basis = warped.basis
        close(basis.T @ basis, torch.eye(len(basis)))
        kernels = basis.T.reshape(-1, *layer.weight.shape[1:])
        along = F.conv2d(inputs[layer].detach(), kernels, None, layer.stride, layer.padding)
        moments = torch.einsum("niyx,njyx->ij", along, along)
        close(moments / moments.max(), moments.diag().diag() / moments.max())


def test_warps_change_of_basis_keeps_the_logits(warp):
    for method in warp[1]:
        coefficients = [warped.coefficients for warped in method.warps]
        close(method.late_logits(method.early(PROBES), coefficients), method(PROBES), 1e-4)


def test_a_warp_session_moves_only_the_free_coordinates(warp):
    _, (_, before, after) = warp
    for old, new in zip(before.warps, after.warps, strict=True):
        moved = old.coefficients != new.coefficients
        assert moved.any()
        assert not moved[old.frozen].any()


def test_a_warp_session_changes_features_through_the_warped_layers_alone(warp):
    _, (_, before, after) = warp
    warped = {f"layer3.0.{name}.weight" for name in ("conv1", "conv2", "downsample.0")}
    assert changed(before.backbone, after.backbone) == warped
    assert torch.equal(after.rows[:6], before.rows)
    assert not torch.allclose(after.features(PROBES), before.features(PROBES), atol=1e-4)


def test_warps_mask_starts_at_its_share_and_only_grows(warp):
    base, first, second = (torch.cat([w.frozen.flatten() for w in m.warps]) for m in warp[1])
    assert base.sum() == math.ceil(0.1 * len(base))
    assert first[base].all()
    assert second[first].all()
    assert base.sum() < first.sum() < second.sum()


def savc_step(**settings):
    """The loss module, and the views of one image from each of three classes."""
    run = Run("savc", **settings)
    views = run.method.crops(run.base, np.array([18, 0, 6]), np.random.default_rng(0))
    return savc.MomentumContrast(run.method, 12).train(), views


def test_a_savc_step_averages_the_key_encoder_and_gives_it_no_gradient():
    contrast, views = savc_step(momentum=0.75)
    keys = [*contrast.key_backbone.parameters(), *contrast.key_projector.parameters()]
    queries = [*contrast.method.backbone.parameters(), *contrast.method.projector.parameters()]
    for weight in queries:
        weight.data += 0.1
    expected = [0.75 * key + 0.25 * query for key, query in zip(keys, queries, strict=True)]
    contrast(views).backward()
    close(keys, expected, 1e-6)
    assert all(key.grad is None for key in keys)


def test_a_savc_step_enqueues_a_labelled_key_for_each_image_and_transform():
    contrast, views = savc_step()
    before = contrast.queue
    contrast(views)
    assert contrast.queue_labels.tolist() == [-1] * (len(before) - 6) + [6, 7, 0, 1, 2, 3]
    assert torch.equal(contrast.queue[:-6], before[6:])
    features = contrast.method.transformed_features(views.key, contrast.key_backbone)
    close(contrast.queue[-6:], F.normalize(contrast.key_projector(features).flatten(0, 1)))


@pytest.mark.parametrize(("alpha", "beta"), [(0, 0), (0.2, 0), (0, 0.8)])
def test_savcs_projection_head_learns_from_the_contrast_alone(alpha, beta):
    contrast, views = savc_step(alpha=alpha, beta=beta)
    contrast(views).backward()
    assert has_gradient(contrast.method.projector[0].weight) == (alpha + beta > 0)


def test_savcs_contrast_leaves_other_positives_out_of_the_denominator():
    contrast, _ = savc_step(projection=2, contrast_temperature=0.5)
    contrast.queue = torch.tensor([[0.6, 0.8], [0, 1], [-1, 0]])
    contrast.queue_labels = torch.tensor([3, 2, -1])
    query, key = torch.tensor([[[1.0, 0]]]), torch.tensor([[0.8, 0.6]])
    by_hand = [math.log(1 + sum(math.exp((n - p) / 0.5) for n in (0, -1))) for p in (0.8, 0.6)]
    loss = contrast.contrastive_loss(query, key, torch.tensor([3]))
    assert loss.item() == pytest.approx(sum(by_hand) / 2)


def test_every_savc_crop_meets_the_key_of_its_own_image_and_transform(monkeypatch):
    """Each crop is the whole image here, so a query must equal its key and no other."""
    monkeypatch.setattr(savc, "jittered", lambda pixels, rng: pixels)
    whole = dict.fromkeys(["large_area", "small_side", "small_area_low", "small_area_high"], 1)
    (contrast, views), met = savc_step(transforms="twelve", **whole), []

    def contrastive_loss(queries, keys, labels):
        met.append((queries[:, :, None] - keys).norm(dim=-1).argmin(dim=-1).tolist())
        return 0

    contrast.contrastive_loss = contrastive_loss
    contrast.eval()(views)
    assert met == [[list(range(36))], [list(range(36))] * 4]


def test_savc_gives_a_new_class_a_row_for_each_transform_and_each_counts():
    method = Run("savc", tasks=(4, 1), transforms="four").stages()[1]
    assert len(method.rows) == 20
    assert F.pdist(method.rows[16:]).min() > 1e-3
    for row in range(16, 20):
        assert moved_logits(method, with_other_row(method, row)) == [False] * 4 + [True]


@pytest.fixture(scope="module")
def yourself():
    return Run("yourself", rectifier_epochs=1, batch_draws=16).stages()


def test_a_yourself_session_trains_the_rectifiers_and_keeps_the_vit_and_old_rows(yourself):
    _, before, after = yourself
    assert changed(before.rectifiers, after.rectifiers) == before.rectifiers.state_dict().keys()
    assert not changed(before.backbone, after.backbone)
    assert torch.equal(after.rows[:6], before.rows)


@pytest.mark.parametrize("tap", range(3))
def test_each_middle_block_has_a_say_in_yourselfs_scores(yourself, tap):
    method = yourself[1]
    features = method.tapped(PROBES)
    other = features.clone()
    other[:, tap] *= -1
    assert not torch.allclose(method.score(other), method.score(features), atol=1e-3)


def test_yourself_gives_a_new_class_the_mean_covariance_of_its_two_nearest_base_classes(yourself):
    base, _, method = yourself
    for label, tap in np.ndindex(4, 4):
        nearness = F.cosine_similarity(method.means[4 + label, tap], base.means[:, tap], dim=-1)
        first, second = base.covariances[nearness.argsort()[-2:], tap]
        close(method.covariances[4 + label, tap], (first + second) / 2, 1e-7)


def test_yourselfs_base_weight_adds_the_cross_entropy_of_base_images(yourself):
    method = deepcopy(yourself[1])
    features, labels = torch.randn(4, 4, method.backbone.width), torch.tensor([0, 1, 0, 1])
    published = method.rectifier_loss((features, labels))
    method.settings = method.settings.model_copy(update={"base_weight": 0.5})
    logits = (16 * cosine(own, method.rows) for own in method.rectified(features))
    added = 0.5 * sum(F.cross_entropy(own, labels) for own in logits)
    torch.testing.assert_close(method.rectifier_loss((features, labels)), published + added)


def test_yourselfs_vit_learns_from_the_teacher_and_not_from_the_labels():
    def losses(shuffled, first_pixel):
        run = Run("yourself", each=3)
        labels = run.images.labels
        labels = np.random.default_rng(0).permutation(labels) if shuffled else labels

        def teacher(images):
            return images[:, 0, 0, first_pixel : first_pixel + 4]

        run.method.pretrain(run.base_session(run.images.labelled(labels), teacher))
        return run.losses

    assert losses(False, 0) == losses(True, 0) != losses(False, 4)


@pytest.mark.parametrize("name", [settings.name for settings in THE_EIGHT])
def test_two_base_images_and_one_oblong_shot_are_enough(name):
    run = Run(name, tasks=(2, 1), each=1, shots=1, shape=(6, 9))
    run.base.teacher = new_method(PrototypeSettings(), run.setup, 1)
    run.method.pretrain(run.base)
    logits = run.stages()[1](torch.ones(1, 3, 6, 9))
    assert logits.shape == (1, 3)
    assert logits.isfinite().all()


def cifar_sized(run):
    experiment = run.experiment.model_copy(update={"backbone": "resnet20"})
    return new_method(run.method.settings, Setup(experiment, (60, 40), 27_000, (32, 32), CPU), 1)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("cec", 1_162_016),
        ("fact", 1_096_096),
        ("teen", 1_096_096),
        ("s3c", 1_251_616),
        ("savc", 1_129_504),
        ("limit", 1_162_016),
    ],
)
def test_parameter_counts_after_a_hundred_classes(name, count):
    """A ResNet takes any size of image, so it grows on tiny ones."""
    run = Run(name, tasks=(60, 40), each=1, shots=1, shape=(2, 2))
    method = cifar_sized(run)
    if name not in ("cec", "limit"):  # whose meta-training is slow, and adds nothing
        method.fit_base(run.base)
    assert count_parameters(run.after(1, method)) == count


@pytest.mark.parametrize(("name", "count"), [("warp", 1_096_096), ("yourself", 12_305_152)])
def test_parameter_counts_of_the_methods_whose_sessions_are_slow(name, count):
    """At a small size, their stages add a row for each class and nothing else."""
    run = Run(name, tasks=(2, 1), each=2, shots=1)
    at_first = count_parameters(run.method)
    assert count_parameters(run.stages()[1]) == at_first + WIDTH
    method = cifar_sized(run)
    method.add_rows(torch.zeros(40, method.backbone.width))
    assert count_parameters(method) == count


def test_s3cs_base_rows_may_be_the_means_of_each_class_and_rotation():
    run = Run("s3c", base_rows="means")
    method = run.fitted()
    turned_once = run.base.class_means(lambda x: method.embed(method.features(x.rot90(1, (2, 3)))))
    torch.testing.assert_close(method.rows[1::4].detach(), turned_once)
    torch.testing.assert_close(method.rows[::4].detach(), method.prototypes)


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"warp", "limit"}))
def test_the_temperature_reaches_the_first_stage(name):
    def first_loss(temperature):
        stage = SETTINGS[name](temperature=temperature).first_stage()
        run = Run(stage.name, **dict(stage))
        run.method.pretrain(run.base_session(run.images, Run("prototype").method))
        return run.losses[0]

    assert first_loss(8.0) != first_loss(32.0)


@pytest.mark.parametrize("name", ["prototype", "s3c"])
def test_without_best_epoch_the_validation_images_decide_nothing(name):
    def trained(best_epoch, scores):
        run = Run(name, epochs=2)
        shared = SharedSettings(batch_size=12, best_epoch=best_epoch)
        run.context = replace(run.context, shared=shared)
        base = run.base_session(run.images)
        base.accuracy = lambda model: scores.pop(0)
        run.method.pretrain(base)
        return run.method

    last = trained(True, [10, 90])
    assert changed(last, trained(True, [90, 10]))
    assert not changed(last, trained(False, [90, 10]))


@pytest.mark.parametrize(("method", "has_own"), [("teen", False), ("yourself+whitened", True)])
def test_a_method_with_a_network_of_its_own_declares_no_pretraining(method, has_own):
    job, run = make_job(digits(), method), CheckpointedRun(LocalContext(digits(), "cpu"))
    declared = FscilTraining(Workspace(job, digits(), CPU, run)).declaration()
    assert (declared.get("pretraining", "the study's") is None) == has_own
