from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from spaces.registry import BACKBONES
from tests.support.folders import swap
from tests.support.jobs import STEP_METHODS, digits, joint_training, train
from trainers.data.catalog import load_dataset
from trainers.engine.hardware import Hardware
from trainers.runtime.results import Diverged, SessionScores

pytestmark = pytest.mark.slow

CPU = Hardware(torch.device("cpu"))


@pytest.fixture(scope="module")
def standard():
    return train(digits(), epochs=6)[0].metrics


def test_standard_training_learns_the_base_classes_and_neglects_the_new(standard):
    assert standard["base_acc"] > 90
    assert standard["inc_acc"] < 20


@pytest.mark.parametrize("method", ["ldam", "class-balanced", "balanced-softmax", "etf"])
def test_each_reweighting_technique_recovers_new_classes(method, standard):
    metrics = train(digits(), method=method, epochs=6)[0].metrics
    assert metrics["inc_acc"] > standard["inc_acc"] + 15
    assert metrics["gacc_last"] > standard["gacc_last"]


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_trains(folder, backbone):
    _, epochs = train(load_dataset(str(folder)), backbone=backbone, epochs=3, params={"lr": 0.01})
    assert epochs[-1].loss < epochs[0].loss


def test_the_seed_decides_the_training():
    first, again, other = (train(digits(), seed=seed)[1] for seed in (1, 1, 2))
    assert first == again != other


def test_the_last_session_alone_equals_the_last_of_all(folder):
    data = load_dataset(str(folder))
    alone, every = (train(data, split="test", sessions=s)[0] for s in ("last", "all"))
    assert [scores.session for scores in every.sessions] == [0, 1, 2]
    assert (alone.sessions, alone.predictions) == (every.sessions[-1:], every.predictions)
    assert every.metrics.keys() - alone.metrics.keys() == {"aacc", "gacc", "acc_s0", "acc_s1"}


def test_no_technique_acts_in_the_base_session(folder):
    with (folder / "index_list/session_1.txt").open("r+") as file:
        file.truncate(len("".join(file.readlines()[:-20])))  # unequal base classes
    data = load_dataset(str(folder))
    plain, reweighted = (
        train(data, method=m, sessions="all")[1] for m in ("joint", "class-balanced")
    )
    assert plain[:2] == reweighted[:2]
    assert plain[2] != reweighted[2]


def test_the_base_session_keeps_its_best_epoch_and_the_later_of_a_tie(monkeypatch):
    joint, states, accuracies = joint_training(CPU, epochs=4, sessions="all"), [], [70, 90, 90, 80]

    def validate(model, view, session):
        states.append(deepcopy(model.state_dict()))
        return SessionScores(0, accuracies[len(states) - 1], 0, None, [])

    monkeypatch.setattr(joint, "validate", validate)
    torch.testing.assert_close(joint.train(0).state_dict(), states[2], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("joint_data", "split", "session", "base_images"),
    [
        ("nine-tenths", "test", 2, 27),
        ("all", "test", 2, 30),
        ("all", "test", 0, 27),
        ("all", "validation", 2, 27),
    ],
)
def test_the_last_tenth_is_trained_on_only_where_it_does_not_validate(
    folder, joint_data, split, session, base_images
):
    data = load_dataset(str(folder))
    _, training = joint_training(CPU, data, split=split, joint_data=joint_data).set_up(session)
    assert training.parts.objective.session.counts.tolist() == [base_images] * 4 + [5] * 2 * session


@pytest.mark.parametrize("validation", ["spare", "rehearsal"])
def test_a_trial_never_reads_the_test_set_and_says_how_it_was_validated(validation):
    sealed = replace(digits(), read_test=lambda: pytest.fail("read the test set"))
    result, _ = train(sealed, validation=validation)
    assert (result.split, result.validation) == ("validation", validation)


@pytest.mark.parametrize(("validation", "base_share"), [("spare", 0.6), ("rehearsal", 4 / 6)])
def test_validation_weighs_base_against_new_classes_as_the_test_set_will(validation, base_share):
    data = joint_training(CPU, validation=validation).data
    labels = data.held_out.labels
    right_on_base = np.where(labels < data.task_sizes[0], labels, 0)
    metrics = data.metrics([data.score(right_on_base, labels, 2)])
    assert metrics["acc_last"] == pytest.approx(100 * base_share)
    assert metrics["gacc_last"] == pytest.approx(100 * (1 / 3 + 2 / 4 + 3 / 10) / 3)


def test_test_labels_change_the_score_but_not_the_training(folder):
    options = {"split": "test", "sessions": "all", "epochs": 4, "params": {"batch_size": 16}}
    before, epochs_before = train(load_dataset(str(folder)), **options)
    swap(folder / "test/zero", folder / "test/one")
    after, epochs_after = train(load_dataset(str(folder)), **options)
    assert epochs_after == epochs_before
    assert after.metrics["base_acc"] < before.metrics["base_acc"] - 20


def test_full_data_training_gets_every_image_of_the_new_classes(folder):
    joint = joint_training(CPU, load_dataset(str(folder)), method="joint-full", split="test")
    assert joint.set_up(1)[1].parts.objective.session.counts.tolist() == [27] * 4 + [30] * 2


def test_the_curve_is_thinned_and_ends_at_the_trials_value(folder):
    result, epochs = train(load_dataset(str(folder)), epochs=41)
    curve = [epoch for epoch in epochs if epoch.objective is not None]
    assert [point.epochs_done for point in curve] == list(range(2, 42, 3))
    assert curve[-1].objective == result.metrics["gacc_last"]


def test_the_learning_rate_follows_a_cosine():
    _, training = joint_training(CPU, epochs=3).set_up(2)
    rates = []
    for epoch in range(3):
        next(training.steps(epoch))
        rates.append(training.optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([0.1, 0.075, 0.025])


def test_divergence_stops_the_training_at_once():
    with pytest.raises(Diverged, match="in epoch 1"):
        train(digits(), params={"lr": 1e20}, epochs=1000)


@pytest.mark.parametrize("method", STEP_METHODS)
def test_no_step_reads_from_the_device(method):
    """Meta tensors have no values, so anything that would wait for a GPU raises."""
    joint = joint_training(
        Hardware(torch.device("meta")),
        method=method,
        params={"batch_size": 400} | ({"cmo.mix_prob": 1} if method == "joint-paper" else {}),
    )
    _, training = joint.set_up(2)
    assert [loss.is_meta for loss in training.steps(1)] == [True] * 3


def test_mixed_precision_covers_the_backbone_and_spares_the_head():
    joint = joint_training(Hardware(torch.device("cpu"), torch.bfloat16), method="ldam")
    model, training = joint.set_up(2)
    dtypes = []
    model.backbone.register_forward_hook(lambda *call: dtypes.append(call[2].dtype))
    model.head.register_forward_hook(lambda *call: dtypes.append(call[2].dtype))
    assert next(training.steps(0)).isfinite()
    assert dtypes[:2] == [torch.bfloat16, torch.float32]
