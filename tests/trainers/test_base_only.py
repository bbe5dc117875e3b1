"""One network for every session and draw, and validation on the shots, each left out in turn."""

from dataclasses import replace

import numpy as np
import pytest

from spaces.errors import InputError
from spaces.jobs import HeadTrial
from spaces.recipe import Recipe
from spaces.runs import Run
from spaces.stored_recipe import StoredRecipe
from tests.support.jobs import digits, make_job
from trainers.data.dataset import Images
from trainers.encoders.pooling import Pooling
from trainers.run.job import LocalContext
from trainers.validation.session_data import SessionData

BASE_ONLY = {"base_only": True, "best_epoch": False, "solver": "muon"}


def test_one_training_and_one_reading_serve_all_sessions_and_draws(monkeypatch):
    job = make_job(digits(), "joint-strong", BASE_ONLY, validation="shots", epochs=1)
    trained, read, reading = set(), [], Pooling.read
    context = LocalContext(digits(), "cpu", lambda job, _: trained.add(job.model_dump_json()))

    def counted(pooling, backbone, hardware, images):
        read.append(len(images))
        return reading(pooling, backbone, hardware, images)

    monkeypatch.setattr(Pooling, "read", counted)
    for draw in (1, 2):
        run = Run(experiment=job.experiment.with_draw(draw), seed=1)
        *_, last = (context.run(each) for each in run.scoring_jobs(job.recipe(), "harmonic"))
        assert min(last.metrics["inc_acc"], last.validation_metrics["inc_acc"]) > 30
    assert len(trained) == 1
    assert sum(read) <= len(digits().train) + len(digits().read_test())


def test_the_one_training_is_paid_for_once(monkeypatch):
    monkeypatch.setattr("trainers.run.joint.stored_seconds", lambda _: 1e6)
    job = make_job(digits(), "joint-strong", BASE_ONLY, validation="shots", epochs=1)
    context, run = LocalContext(digits(), "cpu"), Run(experiment=job.experiment, seed=1)
    results = [context.run(each) for each in run.scoring_jobs(job.recipe(), "harmonic")]
    assert len(results) > 1
    assert sum(result.train_seconds for result in results) // 1e6 == 1


@pytest.mark.parametrize("method", ["whitened", "whitened+offset", "prototype", "teen+offset"])
def test_no_shot_is_scored_by_a_head_that_has_seen_it(method):
    """New classes of noise cannot be told apart, but a head that had the shots would know them."""
    data = digits()
    pixels, is_new = data.train.pixels.copy(), data.train.labels >= data.task_sizes[0]
    pixels[is_new] = 255 * np.random.default_rng(0).integers(2, size=(is_new.sum(), 8, 8, 1))
    noisy = replace(data, train=Images.of(pixels, data.train.labels))
    context = LocalContext(noisy, "cpu")
    job = make_job(noisy, method, BASE_ONLY, validation="shots", epochs=1)
    assert context.run(job).metrics["inc_acc"] <= 45  # chance is 25
    tested = context.run(job.model_copy(update={"split": "test"}))
    assert tested.validation_metrics["inc_acc"] <= 45
    assert tested.protocol["labels_per_class"] == (5, 5)


def test_a_head_trial_reads_a_base_only_finalist():
    finalist = make_job(digits(), "joint", BASE_ONLY, epochs=1)
    trial = HeadTrial.of(
        Recipe.parse("whitened+offset", {}),
        experiment=finalist.experiment,
        finalists=[StoredRecipe.of(finalist.recipe())],
        seeds=[1],
        rehearsal_draws=[1],
        objective="harmonic",
    )
    assert [need.sessions for need in trial.needs()] == [0]
    assert LocalContext(digits(), "cpu").run(trial).metrics["inc_acc"] > 30


def test_what_cannot_leave_shots_out_is_refused():
    experiment = make_job(digits(), validation="shots").experiment
    with pytest.raises(InputError, match="Set base_only=true"):
        Recipe.parse("joint-strong", {}).check(experiment)
    with pytest.raises(InputError, match="a head learns the new classes"):
        Recipe.parse("joint", BASE_ONLY).check(experiment)
    data = digits()
    listed = data.listed & (data.train.labels != 9)
    listed[np.flatnonzero(data.train.labels == 9)[0]] = True
    with pytest.raises(InputError, match="only one of: 9"):
        SessionData(replace(data, listed=listed), experiment, "validation")
