"""Studies whose images lack a test class, were read by older rules, have moved or have changed."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import search
from spaces.experiment import DataOptions
from tests.support.folders import swap, write_noise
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
    with Path("out/tables/classes.csv").open() as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["one", "two", "zero", "seven"]


@pytest.fixture
def released(monkeypatch):
    """Call a function as the release without `reading` did."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("trainers.run.preparation.AS_FOUND", DataOptions(by_name=True))
            return function(*arguments, **options)

    return call


def test_a_stored_study_keeps_its_reading_and_so_does_one_that_builds_on_it(released):
    write_noise("p", {str(number): 6 for number in range(12)})
    options = {"dataset": "p", "base_classes": 8, **SMALL}
    released(search.start, "optimizer", trials=1, **options | {"workers": 0})
    assert search.start("optimizer", trials=2, **options).complete == 2
    search.start("head", trials=1, **options | {"workers": 0})
    search.start("optimizer", name="new", trials=1, **options)
    old, new = (search.best(name).experiment for name in ("p-optimizer", "new"))
    assert ("reading" in old, new["reading"]) == (False, 2)
    assert old["fingerprint"] != new["fingerprint"]


def test_trials_of_the_first_reading_are_reused_where_it_gave_the_same_images(released, folder):
    released(search.start, "optimizer", trials=1, dataset=folder, **SMALL)
    again = search.start(
        "optimizer", name="new", trials=1, dataset=folder, **SMALL | {"workers": 0}
    )
    assert again.complete == 1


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
    (moved / "train/four/09.png").unlink()
    assert "has other training images" in cli(*command, "--dataset", moved).err


def test_a_fit_resumes_on_moved_images_and_names_changed_ones(published):
    options = {"backbone": published("vit"), "name": "f", "workers": 1, "time": "1s"}
    search.fit(write_noise("p", dict.fromkeys("ab", 4)), save="first", **options)
    search.fit(Path("p").rename("q"), save="second", **options)
    assert Path("first").read_bytes() == Path("second").read_bytes()
    with pytest.raises(search.InputError, match="started on other images"):
        search.fit(write_noise("q", {"a": 1}), save="third", **options)
