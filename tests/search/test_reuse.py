"""Nothing is trained twice, unless that is asked for. And a study can be given more trials."""

from pathlib import Path

import optuna
import pytest
import safetensors.torch

import search
from spaces.jobs import is_training, parse_job
from storage.database import Database
from storage.mirror import Mirror
from tests.support.folders import swap
from tests.support.scripted import merit, work_off
from tests.support.studies import jobs_of
from trainers.encoders.backbones import new_backbone


def scripted(job, recipe):
    return merit(recipe)


def trained(name):
    return sum(job.attempt for job in jobs_of(name))


@pytest.mark.slow
def test_another_objective_ranks_the_same_trainings_anew(url, monkeypatch, capfd):
    monkeypatch.setenv("SEARCH_STORAGE", url)
    options, curves = {"trials": 3, "epochs": 2, "workers": 1}, []
    search.start("reweighting", name="first", **options)
    options |= {"objective": "base_acc", "on_trial": lambda trial, curve: curves.append(curve)}
    assert search.start("reweighting", name="second", **options).finished
    assert "4 runs reused from first." in capfd.readouterr().err

    values = [trial.metrics["base_acc"] for trial in search.trials("first")]
    assert [(t.value, t.reused_from) for t in search.trials("second")] == [
        (v, "first") for v in values
    ]
    assert (trained("second"), curves) == (0, [[(2, value)] for value in values])
    with Database() as db, Mirror(db).optuna_storage() as storage:
        shown = optuna.load_study(study_name="second", storage=storage).trials
    assert [(trial.state.name, trial.value) for trial in shown] == [("COMPLETE", v) for v in values]


@pytest.mark.slow
def test_a_whole_search_under_another_objective_trains_no_model_again():
    for name, objective in (("first", "gacc_last"), ("second", "acc_last")):
        search.start("all", name=name, trials=2, objective=objective, workers=0)
        work_off(scripted)
    again = [parse_job(job.spec) for job in jobs_of("second") if job.attempt]
    assert {(job.kind, is_training(job)) for job in again} == {
        ("head-trial", False),
        ("joint", False),
    }
    assert search.best("second").value == search.best("first").metrics["acc_last"]


def test_fresh_trains_everything_again_and_later_studies_take_its_results(cli):
    def benchmark(name, percent, *flags):
        queue = ("benchmark", "--methods", "ldam,teen", "--seeds", 1, "--workers", 0)
        output = cli(*queue, "--name", name, *flags)
        work_off(lambda job, recipe: percent)
        return output

    benchmark("old", 40)
    assert "never replaces results" in benchmark("old", 50, "--fresh").err
    assert "reused" not in benchmark("new", 60, "--fresh").err
    assert trained("new") == trained("old") == 5 + 3  # the rehearsals
    assert benchmark("new", 70, "--fresh").code == 0  # the same command resumes
    assert "6 runs and 2 shared stages reused from new." in benchmark("later", 80).err
    assert [search.best(name).metrics["acc_last"] for name in ("old", "new", "later")] == [
        40,
        60,
        60,
    ]


@pytest.mark.slow
def test_a_dry_run_does_not_count_scores_on_other_test_images_as_done(folder):
    options = {"dataset": folder, "backbone": "resnet8", "epochs": 1, "seeds": 1, "workers": 1}
    search.benchmark("prototype", name="first", **options)
    same = search.benchmark("prototype", name="second", dry_run=True, **options)
    swap(folder / "test/one", folder / "test/two")
    other = search.benchmark("prototype", name="second", dry_run=True, **options)
    # The rehearsal reads no test image.
    assert [(cost.trainings, cost.reused) for cost in (same, other)] == [(0, 2), (1, 1)]


def test_more_trials_are_those_that_a_larger_study_would_have_had(cli):
    def trials(name, count):
        said = cli(
            "start", "--taxonomy", "resampling", "--name", name, "--trials", count, "--workers", 0
        )
        work_off(scripted)
        return said.err, [
            (trial.number, trial.params, trial.attempts) for trial in search.trials(name)
        ]

    _, few = trials("s", 4)
    said, more = trials("s", 8)
    assert ("raises it to 8" in said, more[:4], search.status("s")[0].complete) == (True, few, 8)
    assert trials("s", 4)[1] == more  # the command that started it
    assert [trial[:2] for trial in trials("large", 8)[1]] == [trial[:2] for trial in more]
    with Database() as db, Mirror(db).optuna_storage() as storage:
        assert len(optuna.load_study(study_name="s", storage=storage).trials) == 8


def test_a_stage_cannot_grow_once_a_later_one_was_chosen_from_it():
    for trials in (2, 3):
        search.start("all", name="s", trials=trials, workers=0)
    assert [status.waiting for status in search.status()] == [15, 3, 3, 3, 3, 3]
    work_off(scripted, rounds=1)
    with pytest.raises(search.InputError, match="cannot be given more trials"):
        search.start("all", name="s", trials=4, workers=0)


def test_no_row_is_scored_on_a_random_backbone_or_with_idle_techniques(cli):
    assert "cannot be 0 without --weights" in cli("benchmark", "--epochs", "0,2").err
    safetensors.torch.save_file(new_backbone("resnet8").state_dict(), "start.safetensors")
    frozen = ("--backbone", "resnet8", "--weights", Path("start.safetensors"), "--epochs")
    idle = "deepsmote+imbsam+class-mean"
    for command in (("run", "--method"), ("benchmark", "--methods")):
        assert "deepsmote and imbsam would have no effect" in cli(*command, idle, *frozen, 0).err
    assert search.status() == []
    cli("benchmark", "--methods", f"{idle},class-mean", *frozen, "0,2", "--workers", 0)
    frozen_rows = [
        job.spec["method"]
        for job in jobs_of("digits-benchmark")
        if job.role == "repeat" and not job.spec["experiment"]["epochs"]
    ]
    assert set(frozen_rows) == {"class-mean"}
