from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from spaces.heads import ClassMeanSettings, LogitAdjustSettings, TauNormSettings
from spaces.jobs import HeadTrial
from spaces.method import Method
from spaces.recipe import Recipe
from tests.support.jobs import digits, make_job
from trainers.heads import Readout, class_mean, logit_adjust, tau_norm
from trainers.run import LocalContext

pytestmark = pytest.mark.slow

MODEL = Readout(
    features=torch.eye(3),
    logits=torch.tensor([[8.0, 4.0, 3.0]]),
    class_means=torch.tensor([[2.0, 0, 0], [0, 1, 0], [0.6, 0, 0.8]]),
    row_norms=torch.tensor([4.0, 4.0, 1.0]),
    counts=torch.tensor([100.0, 100.0, 1.0]),
    base_classes=2,
)


def test_class_means_are_compared_by_cosine_and_calibration_moves_only_new_ones():
    def means(**settings):
        return class_mean(ClassMeanSettings(**settings), MODEL).T

    torch.testing.assert_close(means(), F.normalize(MODEL.class_means))
    torch.testing.assert_close(means(calibrate=True, alpha=0), means())
    halfway = means(calibrate=True, alpha=0.5, sharpness=1000)
    torch.testing.assert_close(halfway[:2], means()[:2])
    torch.testing.assert_close(halfway[2], F.normalize(torch.tensor([0.8, 0, 0.4]), dim=0))


def test_tau_normalisation_divides_by_a_power_of_each_rows_length():
    assert tau_norm(TauNormSettings(tau=0.5), MODEL).tolist() == [[4, 2, 3]]


def test_logit_adjustment_subtracts_the_log_prior():
    adjusted = logit_adjust(LogitAdjustSettings(strength=0.5), MODEL)
    torch.testing.assert_close((MODEL.logits - adjusted).exp(), torch.tensor([[10.0, 10, 1]]))


class Remembering(LocalContext):
    """Trains each model once, as the database would."""

    def artifact(self, need):
        key = f"trained {need.model_dump_json()}"
        if key not in self.memo:
            self.memo[key] = None if need.params["lr"] > 1 else self.run(need).artifact
        return self.memo[key]


@pytest.fixture(scope="module")
def context():
    return Remembering(digits(), "cpu")


def metrics(context, method, params=(), **options):
    return context.run(make_job(digits(), method, params, **{"epochs": 6} | options)).metrics


@pytest.mark.parametrize("head", ["class-mean", "tau-norm", "logit-adjust"])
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


def test_a_head_trial_gives_the_mean_of_its_best_finalist_and_skips_a_failed_one(context):
    def finalist(**params):
        return Method.of(Recipe.parse("joint", digits().shared.to_params() | params))

    trial = HeadTrial.of(
        Recipe.parse("class-mean", {}),
        experiment=make_job(digits()).experiment,
        finalists=[finalist(lr=1e-9), finalist(lr=99), finalist()],
        seeds=[1, 2],
        objective="gacc_last",
    )
    result = replace(context, dataset=replace(digits(), read_test=pytest.fail)).run(trial)
    singles = [metrics(context, "class-mean", epochs=2, seed=seed)["gacc_last"] for seed in (1, 2)]
    assert (result.method, result.params["lr"], result.params["batch_size"]) == (
        "class-mean",
        0.1,
        64,
    )
    assert result.metrics["gacc_last"] == pytest.approx(sum(singles) / 2)
