import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from spaces import heads
from spaces.jobs import HeadTrial
from spaces.recipe import Recipe
from spaces.stored_recipe import StoredRecipe
from tests.support.jobs import CPU, digits, make_job
from trainers.encoders.backbones import new_backbone
from trainers.encoders.pooling import Pooling
from trainers.heads.head import TrainingFeatures, new_head
from trainers.run.head_trial import READOUTS, tuners_by_seed
from trainers.run.job import LocalContext
from trainers.run.workspace import working_on

pytestmark = pytest.mark.slow

AXES = TrainingFeatures(
    features=torch.tensor([[1.0, 0, 0]] * 100 + [[0, 1.0, 0]] * 100 + [[0.6, 0, 0.8]]),
    labels=torch.tensor([0] * 100 + [1] * 100 + [2]),
    row_norms=torch.tensor([4.0, 4.0, 1.0]),
    seed=1,
)
LOGITS = torch.tensor([[8.0, 4.0, 3.0]])


def fitted(settings, train=AXES):
    head = new_head(settings, base_classes=2)
    with torch.no_grad():
        head.fit(train)
    return head


def clusters(counts=(60, 40, 5, 3), width=6):
    rng, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    noise = rng.normal(size=(len(labels), width)) @ rng.normal(size=(width, width))
    features = F.normalize(torch.tensor(rng.normal(size=(len(counts), width))[labels] + noise / 4))
    return TrainingFeatures(features.float(), torch.tensor(labels), torch.ones(len(counts)), 1)


def test_class_means_are_compared_by_cosine_and_calibration_moves_only_new_ones():
    def means(**settings):
        return fitted(heads.ClassMeanSettings(**settings))(torch.eye(3), None).T / 16

    torch.testing.assert_close(means(), AXES.features[[0, 100, 200]])
    torch.testing.assert_close(means(calibrate=True, alpha=0), means())
    halfway = means(calibrate=True, alpha=0.5, sharpness=1000)
    torch.testing.assert_close(halfway[:2], means()[:2])
    torch.testing.assert_close(halfway[2], F.normalize(torch.tensor([0.8, 0, 0.4]), dim=0))


def test_tau_normalisation_divides_by_a_power_of_each_rows_length():
    assert fitted(heads.TauNormSettings(tau=0.5))(None, LOGITS).tolist() == [[4, 2, 3]]


def test_logit_adjustment_subtracts_the_log_prior():
    adjusted = fitted(heads.LogitAdjustSettings(strength=0.5))(None, LOGITS)
    torch.testing.assert_close((LOGITS - adjusted).exp(), torch.tensor([[10.0, 10, 1]]))


def test_the_whitened_head_is_a_cosine_under_the_shrunk_inverse_covariance():
    train = clusters()
    x, y = train.features.double().numpy(), train.labels.numpy()
    means = np.array([x[y == label].mean(axis=0) for label in range(4)])
    covariance = np.cov((x - means[y]).T)
    metric = np.linalg.inv(0.7 * covariance + 0.3 * np.trace(covariance) / 6 * np.eye(6))
    a, b = x - means.mean(axis=0), means - means.mean(axis=0)
    lengths = [np.sqrt(np.einsum("id,de,ie->i", own, metric, own)) for own in (a, b)]
    scores = fitted(heads.WhitenedSettings(shrinkage=0.3), train)(train.features, None)
    np.testing.assert_allclose(scores, 16 * a @ metric @ b.T / np.outer(*lengths), atol=1e-3)


def test_the_ridge_head_is_scikit_learns_with_balanced_weights():
    train = clusters()
    x, y = train.features.double().numpy(), train.labels.numpy()
    weights = 1 / np.bincount(y)[y] / 4
    variance = weights @ ((x - weights @ x) ** 2).mean(axis=1)
    theirs = Ridge(alpha=0.5 * variance).fit(x, np.eye(4)[y], weights).predict(x)
    ours = fitted(heads.RidgeSettings(penalty=0.5), train)(train.features, None)
    np.testing.assert_allclose(ours / 16 + 1 / 4, theirs, atol=1e-4)


def test_calibrated_draws_have_the_mean_and_the_covariance_that_they_borrow():
    train = clusters(counts=(200, 200, 5))
    head = new_head(heads.RidgeSettings(calibrate=True), base_classes=2)
    head.learn(train.features[:400], train.labels[:400], seed=1)
    before = head.scatter
    head.learn(train.features[400:], train.labels[400:], seed=1)
    *base, shots = train.features.split([200, 200, 5])
    means = torch.stack([own.mean(dim=0) for own in base])
    weights = (16 * F.cosine_similarity(shots.mean(dim=0), means)).softmax(dim=0)
    borrowed = sum(weight * own.T.cov() for weight, own in zip(weights, base, strict=True))
    expected = (shots.T.cov() + borrowed) / 2
    assert (head.scatter - before - expected).norm() < 0.15 * expected.norm()
    assert (head.means[2] - 0.75 * shots.mean(dim=0) - 0.25 * weights @ means).norm() < 0.05


@pytest.mark.parametrize(
    "settings",
    [heads.WhitenedSettings(), heads.RidgeSettings(random_features=20, calibrate=True)],
    ids=lambda settings: settings.name,
)
def test_sums_learned_session_by_session_give_the_head_of_all_images(settings):
    train, head = clusters(), new_head(settings, base_classes=2)
    for part in torch.arange(108).split([100, 5, 3]):
        head.learn(train.features[part], train.labels[part], seed=1)
    whole = fitted(settings, train)
    torch.testing.assert_close(head(train.features, None), whole(train.features, None))


@pytest.mark.parametrize("settings", heads.EXTENDED_HEADS, ids=lambda settings: settings.name)
def test_a_head_copes_with_classes_that_do_not_vary(settings):
    scores = fitted(settings())(AXES.features, None)
    assert scores.argmax(dim=1).tolist() == AXES.labels.tolist()


def test_whitening_survives_the_least_shrinkage_with_fewer_images_than_dimensions():
    features = F.normalize(torch.randn(12, 200, generator=torch.Generator().manual_seed(0)))
    train = TrainingFeatures.of(features, np.arange(12) % 3)
    scores = fitted(heads.WhitenedSettings(shrinkage=1e-12), train)(features, None)
    assert scores.argmax(dim=1).equal(train.labels)


@torch.no_grad()
def test_a_wide_reading_joins_blocks_and_ignores_mirroring_only_where_flips_are_allowed():
    backbone, images = new_backbone("resnet20-narrow").eval(), torch.randn(2, 3, 16, 16)

    def features(images, settings, may_flip=True):
        reading = Pooling.of([settings], backbone, may_flip)
        return reading.features(reading.read(backbone, CPU, images)[0])

    wide = heads.WhitenedSettings(blocks="two-stages")
    assert features(images, wide).shape == (2, 3 * 32 + 3 * 64)
    torch.testing.assert_close(features(images, wide), features(images.flip(3), wide))
    assert not features(images, wide, False).allclose(features(images.flip(3), wide, False))
    plain = features(images, heads.ClassMeanSettings())
    torch.testing.assert_close(plain, F.normalize(backbone(images)))


class Failing(LocalContext):
    """A model with a huge rate has failed, as the database would say."""

    def artifact(self, need):
        return None if need.params["lr"] > 1 else super().artifact(need)


@pytest.fixture(scope="module")
def context():
    return Failing(digits(), "cpu")


def metrics(context, method, params=(), **options):
    return context.run(make_job(digits(), method, params, **{"epochs": 6} | options)).metrics


@pytest.mark.parametrize(
    "head", ["class-mean", "tau-norm", "logit-adjust", "whitened", "ridge", "crt"]
)
def test_each_head_recovers_new_classes_from_a_standard_model(context, head):
    unchanged = metrics(context, "tau-norm", {"tau-norm.tau": 0})
    assert (
        metrics(context, head, {"tau-norm.tau": 4} if head == "tau-norm" else {})["inc_acc"]
        > unchanged["inc_acc"] + 10
    )


@pytest.mark.parametrize("method", ["joint", "ldam", "etf"])
def test_a_model_read_back_from_its_weights_predicts_the_same_in_every_session(context, method):
    options = {"epochs": 1, "sessions": "all", "split": "test"}
    reloaded = metrics(context, f"{method}+logit-adjust", {"logit-adjust.strength": 0}, **options)
    assert reloaded == metrics(context, method, **options)


@pytest.mark.parametrize("head", ["class-mean", "whitened+offset"])
def test_a_head_trial_gives_the_mean_of_its_best_finalist_and_skips_a_failed_one(context, head):
    def finalist(**params):
        return StoredRecipe.of(Recipe.parse("joint", digits().shared.to_params() | params))

    trial = HeadTrial.of(
        Recipe.parse(head, {}),
        experiment=make_job(digits(), validation="rehearsal").experiment,
        finalists=[finalist(lr=1e-9), finalist(lr=99), finalist()],
        seeds=[1, 2],
        rehearsal_draws=[2, 2],
        objective="gacc_last",
    )
    result = replace(context, dataset=replace(digits(), read_test=pytest.fail)).run(trial)
    rehearsed = partial(metrics, context, head, epochs=2, validation="rehearsal")
    singles = [rehearsed(seed=seed, rehearsal_draw=2)["gacc_last"] for seed in (1, 2)]
    assert (result.method, result.params["lr"], result.params["batch_size"]) == (
        head,
        0.1,
        64,
    )
    assert result.metrics["gacc_last"] == pytest.approx(sum(singles) / 2)
    by_halves = sum(fold.metrics["gacc_last"] for fold in result.folds) / 2
    assert by_halves == pytest.approx(result.metrics["gacc_last"], abs=1)
    by_seed = np.mean([fold.by_seed for fold in result.folds], axis=0)
    assert by_seed == pytest.approx(singles, abs=2)


def test_a_head_trial_scores_each_seed_in_its_rehearsal_and_keeps_an_image_in_one_half(context):
    job = make_job(digits(), validation="rehearsal")
    trial = HeadTrial.of(
        Recipe.parse("class-mean", {}),
        experiment=job.experiment,
        finalists=[StoredRecipe.of(job.recipe())],
        seeds=[1, 2],
        rehearsal_draws=[2, 3],
        objective="gacc_last",
    )
    rehearsed = partial(metrics, context, "class-mean", epochs=2, validation="rehearsal")
    singles = [rehearsed(seed=seed, rehearsal_draw=seed + 1)["gacc_last"] for seed in (1, 2)]
    assert context.run(trial).metrics["gacc_last"] == pytest.approx(sum(singles) / 2)
    with working_on(trial, digits(), "cpu", context) as work:
        tuners = tuners_by_seed(work, *work.data.sessions("last"))
    assert set(tuners[0].images.rows) & set(tuners[1].images.rows)
    choosing = {row for t in tuners for row in t.images.rows[t.rounds[0].fitted]}
    assert not choosing & {row for t in tuners for row in t.images.rows[t.rounds[0].scored]}


def test_head_trials_share_their_finalists_models_until_another_job_comes():
    job, context = make_job(digits(), epochs=1), LocalContext(digits(), "cpu")

    def models_after(own):
        context.run(own)
        return [weakref.ref(readout.model) for readout in context.memo.get(READOUTS, {}).values()]

    shared = {"experiment": job.experiment, "seeds": [1], "objective": "gacc_last"}
    shared["rehearsal_draws"] = [1]
    trials = [
        HeadTrial.of(Recipe.parse(head, {}), finalists=[StoredRecipe.of(job.recipe())], **shared)
        for head in ("class-mean", "tau-norm")
    ]
    models_after(trials[0])  # which trains the finalist
    (first,), (second,) = map(models_after, trials)
    assert first() is second() is not None
    context.run(job)
    assert first() is None


def test_the_mirrored_image_is_a_declared_view_and_doubles_the_flops(context):
    plain, mirrored = (
        context.run(
            make_job(
                digits(),
                "whitened",
                {"whitened.mirror": mirror, "whitened.blocks": "two-stages"},
                split="test",
                epochs=1,
                flip=True,
            )
        )
        for mirror in (False, True)
    )
    assert (plain.protocol["views"], "mirrored" in mirrored.protocol["views"]) == (None, True)
    own = context.run(make_job(digits(), split="test", epochs=1, flip=True))
    assert plain.parameters == own.parameters + 96 * (96 + 2 * 10)  # whitening, means and rows
    assert mirrored.flops == pytest.approx(2 * plain.flops, rel=0.02)


def test_crt_fits_features_that_all_point_much_the_same_way():
    spread = clusters()
    huddled = replace(spread, features=F.normalize(spread.features + 5))
    scores = fitted(heads.CrtSettings(), huddled)(huddled.features, None)
    assert F.cross_entropy(scores, huddled.labels) < np.log(4) / 2
