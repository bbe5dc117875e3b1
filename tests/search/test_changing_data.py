"""Studies whose images lack a test class, have moved or have changed."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import search
from search.results.results import read_results
from storage.database import Database
from storage.studies import find_study
from tests.support.folders import swap, write_noise
from tests.support.scripted import work_off
from trainers.validation.metrics import score_session, summarise

pytestmark = pytest.mark.slow

SMALL = {"backbone": "resnet8", "epochs": 1, "workers": 1}


def test_classes_without_test_images_are_left_out_of_every_mean():
    labels, predictions = np.array([0, 0, 2, 2, 4]), np.array([0, 0, 2, 1, 4])
    scores = score_session(predictions, labels, (3, 1, 2))
    assert (scores.acc, scores.base_acc, scores.inc_acc) == (80, 75, 100)
    assert scores.task_acc == [75, None, 100]
    assert summarise([scores], (3, 1, 2), ratio=1)["gacc_last"] == (100 + 87.5) / 2


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_benchmark_scores_the_other_classes_and_its_report_names_the_untested(cli, folder):
    for name in ("three", "five", "four", "six"):
        shutil.rmtree(folder / "test" / name)
    rows = search.benchmark(dataset=folder, methods="prototype,teen", seeds="1,2", **SMALL)
    assert all({"gacc_last", "inc_acc", "acc_last"} <= row.metrics.keys() for row in rows)
    assert cli("report", "images-benchmark", "--out", "out").code == 0
    page = Path("out/index.html").read_text()
    assert "not in test scores: three, five, four, six." in page
    assert ">nan<" not in page
    table = Path("out/tables/comparison.md").read_text()
    assert "Test scores leave out 4 of the 8 classes" in table
    with Path("out/tables/classes.csv").open() as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["one", "two", "zero", "seven"]


def test_runs_on_another_test_set_are_declined_however_many_there_are(cli, folder):
    options = {"dataset": folder, "seeds": [1, 2, 3], "name": "b", **SMALL}
    search.benchmark("prototype", **options | {"workers": 0})
    aside = (folder / "test/one/00.png").rename("aside.png")
    refusal = cli("worker", "--study", "b", "--slots", 1, "--exit-when-idle")
    assert "not those that the study was started with" in refusal.err
    assert {trial.state for trial in search.trials("b")} == {"WAITING"}
    aside.rename(folder / "test/one/00.png")
    assert search.benchmark("prototype", **options)[0].seeds == (1, 2, 3)


def test_a_search_takes_a_new_test_set_until_it_has_been_tested(folder, monkeypatch):
    def start():
        search.start("all", name="s", dataset=folder, trials=9, time="1h", **SMALL | {"workers": 0})
        with Database() as db:
            return read_results(db, "s").definition.test_fingerprint

    first = start()
    monkeypatch.setattr("search.results.history.History.seconds_left", lambda _: 0)
    with Database() as db:  # its time is up, and later stages have been chosen from too few trials
        while not find_study(db, "s/confirmation"):
            work_off(lambda job, recipe: 50, rounds=1)
    (folder / "test/one/00.png").unlink()
    assert start() != first


@pytest.mark.parametrize(
    "command",
    [("start", "--taxonomy", "optimizer", "--trials", 1), ("benchmark", "--methods", "prototype")],
    ids=lambda command: command[0],
)
def test_moved_images_resume_and_changed_ones_are_called_changed(cli, folder, command):
    command += ("--name", "s", "--backbone", "resnet8", "--epochs", 1)
    command += ("--seeds", 1) * (command[0] == "benchmark")
    assert cli(*command, "--dataset", folder, "--workers", 0).code == 0
    files = folder / "train/one/00.png", folder / "train/two/00.png"
    swap(*files)
    assert "have changed since 's' was started" in cli(*command, "--dataset", folder).err
    swap(*files)
    assert "shots is not set there" in cli(*command, "--dataset", folder, "--shots", 2).err

    moved = folder.rename("moved")
    assert cli(*command, "--dataset", moved, "--workers", 1).code == 0
    assert cli("best", "s", "--save", "model").code == 0
    assert 'dataset = "./moved"' in search.save_recipe("s", "recipe.toml").read_text()
    (moved / "train/four/09.png").unlink()
    assert "has other training images" in cli(*command, "--dataset", moved).err


def test_a_fit_resumes_on_moved_images_and_names_changed_ones(published):
    options = {"backbone": published("vit"), "name": "f", "workers": 1, "time": "0.001s"}
    search.fit(write_noise("p", dict.fromkeys("ab", 4)), save="first", **options)
    search.fit(Path("p").rename("q"), save="second", **options)
    assert Path("first").read_bytes() == Path("second").read_bytes()
    with pytest.raises(search.InputError, match="started on other images"):
        search.fit(write_noise("q", {"a": 1}), save="third", **options)
