"""The offset and the best head: chosen on validation images, and scored on others."""

from dataclasses import replace
from itertools import repeat
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spaces.heads import ClassMeanSettings
from spaces.jobs import BaseLimit
from spaces.runs import Run
from tests.support.jobs import digits, make_job
from trainers.heads.head import TrainingFeatures
from trainers.run.job import LocalContext, train_model
from trainers.validation.offset import TradeOff
from trainers.validation.rounds import Round
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner, validate_head


@given(seed=st.integers(0, 99), offset=st.floats(-4, 4))
def test_the_trade_off_predicts_what_shifted_scores_do(seed, offset):
    scores = torch.from_numpy(np.random.default_rng(seed).normal(size=(50, 7)))
    shifted = scores + offset * (torch.arange(7) >= 4)
    trade_off = TradeOff(scores, base_classes=4)
    assert trade_off.predictions(offset).tolist() == shifted.argmax(dim=1).tolist()
    sent = [(trade_off.predictions(own) >= 4).sum() for own in trade_off.offsets(11)]
    assert sent == [*range(0, 51, 5)]


def new_tuner(objective="acc_last", floor=0):
    data = SessionData(digits(), make_job(digits()).experiment, "validation")
    return Tuner(data, 2, objective, floor, has_offset=True)


def noisy_scores(labels, seed, signal):
    return torch.tensor(
        np.random.default_rng(seed).normal(size=(len(labels), 10)) + signal * np.eye(10)[labels]
    )


def test_the_offset_undoes_a_bias_against_the_new_classes():
    tuner = new_tuner()
    sweep = tuner.sweep(
        noisy_scores(tuner.images.labels, 0, signal=3) - 7 * (torch.arange(10) >= 6)
    )
    assert sweep.overall.offset == pytest.approx(7, abs=0.7)


@pytest.mark.parametrize("kept", ["base", "new"])
def test_the_offset_gives_up_no_image_of_the_side_that_has_most_of_them(kept):
    data = SessionData(digits(), make_job(digits()).experiment, "validation")
    labels = data.held_out.labels
    is_first = np.isin(range(len(labels)), np.unique(labels, return_index=True)[1])
    data.held_out = data.held_out.take(is_first | ((labels < 6) == (kept == "base")))
    tuner = Tuner(data, 2, "harmonic", 0, has_offset=True)
    sweep = tuner.sweep(noisy_scores(tuner.images.labels, 0, signal=20))
    assert tuner.metrics(sweep.trade_off.predictions(sweep.overall.offset))["acc_last"] == 100


def test_picking_among_equal_heads_flatters_the_best_but_not_the_cross_fitted_score():
    tuner, truth, best, fair = new_tuner(), [], [], []
    for draw in range(4):
        sweeps = [tuner.sweep(noisy_scores(tuner.images.labels, [draw, n], 1)) for n in range(15)]
        plain = [tuner.metrics(sweep.trade_off.predictions(0))["acc_last"] for sweep in sweeps]
        truth.append(fmean(plain))
        best.append(max(plain))
        fair.append(tuner.metrics(tuner.cross_fitted(sweeps))["acc_last"])
    assert fmean(best) > fmean(truth) + 5
    assert fmean(fair) < fmean(truth) + 2


def test_a_floor_holds_for_the_model_and_its_score_and_an_impossible_one_is_reported():
    scores = noisy_scores(new_tuner().images.labels, 0, signal=2)
    free, held, impossible = (new_tuner("gacc_last", floor) for floor in (0, 72, 99))
    assert free.metrics(free.cross_fitted([free.sweep(scores)]))["base_acc"] < 72
    sweep = held.sweep(scores)
    for predictions in (
        held.cross_fitted([sweep]),
        sweep.trade_off.predictions(sweep.overall.offset),
    ):
        assert 72 <= held.metrics(predictions)["base_acc"] < 80
    assert (sweep.keeps_floor, impossible.sweep(scores).keeps_floor) == (True, False)


def test_a_head_scores_each_image_without_it_and_in_the_images_order():
    random, labels = np.random.default_rng(0), np.arange(30) % 3
    noise = torch.tensor(random.normal(size=(30, 200)))
    left_out = [Round(np.arange(30) != n, np.arange(30) == n) for n in random.permutation(30)]

    def accuracy(features, rounds):
        images = TrainingFeatures.of(features, labels)
        scores, _ = validate_head(ClassMeanSettings(), rounds, repeat(images))
        return np.mean(scores.argmax(dim=1).numpy() == labels)

    assert accuracy(noise, [Round(labels >= 0, labels >= 0)]) == 1
    assert accuracy(noise, left_out) < 0.6  # chance is a third
    assert accuracy(noise + 50 * torch.eye(200)[labels], left_out) == 1


@pytest.fixture(scope="module")
def context():
    return LocalContext(digits(), "cpu")


@pytest.mark.slow
def test_a_trial_lists_all_heads_and_never_opens_the_test_set():
    blind = LocalContext(replace(digits(), read_test=pytest.fail), "cpu")
    job = make_job(digits(), "best-head+offset")
    result = blind.run(job)
    assert {h.head for h in result.heads} == {"own", "class-mean", "whitened", "ridge", "crt"}
    own = next(head for head in result.heads if head.head == "own")
    assert result.metrics["gacc_last"] > own.metrics["gacc_last"]
    assert own.metrics["inc_acc"] > 10 + blind.run(make_job(digits())).metrics["inc_acc"]
    base, new = np.array(result.trade_off).T
    assert (new[0], base[-1], np.diff(base).max() <= 0 <= np.diff(new).min()) == (0, 0, True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["whitened+offset", "teen+offset"])
@pytest.mark.parametrize(
    "choices", [{}, {"validation": "rehearsal"}, {"joint_data": "all"}], ids=str
)
def test_the_test_set_gets_the_offset_that_validation_chose(context, method, choices):
    validated = context.run(make_job(digits(), method, **choices))
    job = make_job(digits(), method, split="test", **choices)
    tested, model = train_model(job, digits(), "cpu", context)
    assert tested.heads[0].offset == validated.heads[0].offset != 0
    assert float(model.network.offset) == pytest.approx(validated.heads[0].offset)
    if job.validates_too():
        assert tested.validation_metrics == validated.metrics


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["spare", "rehearsal"])
def test_a_session_of_joint_strong_owes_nothing_to_later_classes(validation):
    data = digits()
    pixels = data.train.store.pixels.copy()
    pixels[data.train.rows[data.train.labels >= 8]] //= 3
    changed = replace(
        data, train=replace(data.train, store=replace(data.train.store, pixels=pixels))
    )

    def offset(own, session):
        job = make_job(
            data, "joint-strong", (), session, split="test", epochs=1, validation=validation
        )
        result = LocalContext(own, "cpu").run(job)
        return result.heads[0].offset, result.predictions

    assert offset(data, 1) == offset(changed, 1)
    assert offset(data, 2) != offset(changed, 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["offset", "prototype+offset"])
def test_a_limit_is_measured_from_standard_training_or_from_the_base_session(context, method):
    job = make_job(digits(), method, epochs=4).model_copy(update={"objective": "inc_acc"})
    limit = BaseLimit(points=6, standard=digits().shared.to_params())
    free, held = context.run(job), context.run(job.model_copy(update={"base_limit": limit}))
    start = held.base_session_acc or context.run(make_job(digits(), epochs=4)).metrics["base_acc"]
    assert (held.base_session_acc is None) == (method == "offset")
    assert free.metrics["base_acc"] < start - 6 <= held.metrics["base_acc"] < start


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["spare", "rehearsal"])
@pytest.mark.parametrize("head", ["whitened", "best-head"])
def test_a_recipes_head_serves_the_base_session_too(context, head, validation):
    def first_session(method):
        job = make_job(
            digits(), method, {"lr": 1e-5}, split="test", epochs=1, validation=validation
        )
        run = Run(experiment=job.experiment, seed=1)
        return context.run(run.test_jobs(job.recipe(), "harmonic")[0]).metrics["acc_last"]

    # So small a rate leaves the model's own classifier near chance.
    assert first_session("ldam") < 50 < 80 < first_session(f"ldam+{head}+offset")
