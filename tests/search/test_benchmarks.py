"""FSCIL studies, benchmarks, halving and plugins."""

import shutil
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import search
from search.results.results import read_results
from spaces import registry
from storage.database import Database
from tests.support import ROOT
from tests.support.folders import swap
from tests.support.scripted import merit, work_off
from tests.support.studies import jobs_of

pytestmark = pytest.mark.slow


def test_thirty_teen_trials_cost_three_base_trainings(folder):
    status = search.start(method="teen", name="s", dataset=folder, backbone="resnet8", epochs=1)
    stages = [job for job in jobs_of("s") if job.spec["kind"] == "stage"]
    assert (status.complete, [job.attempt for job in stages]) == (30, [1] * 3)
    assert len({trial.metrics["inc_acc"] for trial in search.trials("s")}) > 1
    assert search.baseline("s").method == "prototype"


def test_adding_a_method_or_a_seed_reuses_every_finished_job(cli, folder):
    command = ("benchmark", "--dataset", folder, "--backbone", "resnet8", "--epochs", 1, "--json")
    command += ("--validation", "spare")  # so that the test jobs validate too
    joint, teen = cli(*command, "--methods", "joint", "teen", "--seeds", 1).json
    assert {"acc_s0", "acc_s2", "aacc", "gacc", "base_acc", "inc_acc"} <= teen["metrics"].keys()
    assert (joint["protocol"]["old_data"], teen["protocol"]["old_data"]) == (True, False)
    assert teen["flops"] == joint["flops"]
    before = jobs_of("images-benchmark")

    rows = cli(*command, "--methods", "prototype,teen", "--seeds", "1,2").json
    assert [(row["label"], row["seeds"]) for row in rows] == [
        (label, [1, 2]) for label in ("joint", "teen", "prototype")
    ]
    after = jobs_of("images-benchmark")
    assert after[: len(before)] == before
    assert Counter(job.spec["kind"] for job in after) == {"joint": 2 * (3 + 2), "stage": 2}
    assert (
        search.best("images-benchmark").method == max(rows, key=lambda r: r["validation"])["method"]
    )

    assert cli(*command, "--methods", "joint", "--seeds", 1, "--name", "again").json == [joint]
    assert {job.attempt for job in jobs_of("again")} == {0}
    assert "exists with other settings" in cli(*command, "--methods", "teen", "--shots", 3).err


def test_scores_on_another_test_set_are_neither_added_to_nor_reused(cli, folder):
    command = ("benchmark", "--dataset", folder, "--backbone", "resnet8", "--epochs", 1, "--json")
    command += ("--methods", "prototype", "--seeds", 1)
    (before,) = cli(*command).json
    swap(folder / "test/one", folder / "test/two")
    assert "other test images" in cli(*command).err
    (after,) = cli(*command, "--name", "mended").json
    assert after["metrics"]["acc_s0"] != before["metrics"]["acc_s0"]
    # On the same first stage, and with the same rehearsal.
    trained = [job.spec for job in jobs_of("mended") if job.attempt]
    assert [(spec["kind"], spec["split"]) for spec in trained] == [("joint", "test")]


def test_a_dry_run_costs_what_is_left_and_says_what_a_missing_flag_would_add(cli):

    def trainings(*flags):
        output = cli("benchmark", *flags, "--dry-run", "--device", "cpu")
        rows = [line.split() for line in output.out.split("\n\n")[0].splitlines()[2:]]
        return {row[0]: int(row[-2]) for row in rows}, output.err

    small = ("--seeds", 1, "--epochs", 2)
    # Three sessions; a stage and a run; a run on that same stage. Each has a rehearsal too.
    assert trainings("--methods", "joint,teen,prototype", *small)[0] == {
        "joint": 3 + 1,
        "teen": 2 + 2,
        "prototype": 1 + 1,
    }
    assert search.status() == []
    cli("benchmark", "--methods", "joint", *small, "--workers", 0)
    work_off(lambda job, recipe: 50)
    assert trainings("--methods", "joint,cmo", *small)[0] == {"cmo": 3}  # session 0 is joint's
    assert trainings("--methods", "joint,cmo", *small, "--name", "another")[0] == {"cmo": 3}
    assert (
        "This adds --methods ldam --epochs 20." in trainings("--methods", "ldam", "--seeds", 1)[1]
    )


def test_the_recipe_of_a_row_is_that_rows(cli):
    cli("benchmark", "--methods", "ldam,teen", "--seeds", 4, "--workers", 0)
    work_off(lambda job, recipe: merit(recipe))
    assert cli("best", "digits-benchmark", "--row", "teen", "--recipe", "r.toml").code == 0
    recipe = tomllib.loads(Path("r.toml").read_text())
    assert (recipe["method"], recipe["seed"]) == ("teen", 4)


def test_a_test_jobs_validation_score_is_that_of_a_validation_job(cli, folder):
    common = ("--dataset", folder, "--backbone", "resnet8", "--epochs", 2, "--validation", "spare")
    (row,) = cli("benchmark", "--methods", "ldam", "--seeds", 1, *common, "--json").json
    cli("start", "--method", "ldam", "--trials", 1, *common)
    assert row["validation"] == search.best("images-ldam").value


def test_tuning_gives_each_row_its_trials_and_tests_the_best_on_every_seeds_own_shots(cli):
    methods = ("--methods", "joint-paper,teen", "--seeds", "1,2", "--vary-shots")
    assert cli("benchmark", *methods, "--tune", 4, "--workers", 0).code == 0
    assert [status.waiting for status in search.status()] == [8, 4, 4]
    assert search.trials("digits-benchmark/tune-joint-paper")[0].params["cmo.mix_prob"] == 0.2

    work_off(lambda job, recipe: round(100 * recipe.to_params().get("teen.alpha", 0.5)))
    tested = [job.spec for job in jobs_of("digits-benchmark") if job.spec["split"] == "test"]
    best = search.best("digits-benchmark/tune-teen").params
    assert best["teen.alpha"] > 0.1
    assert [spec["params"] for spec in tested if spec["method"] == "teen"] == [best] * 2
    assert {
        (spec["seed"], spec["experiment"]["shot_draw"]) for spec in tested if spec.get("sessions")
    } == {(1, 1), (2, 2)}
    assert search.status()[0].finished


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--methods", "tean"], "Did you mean teen?"),
        (["--methods", "teen+ldam"], "cannot join ldam"),
        (["--seeds", "one"], "whole numbers"),
        (["--seeds=-1"], "seed cannot be -1"),
        (["--methods", "study:none"], "no studies"),
        (["--tune", 10**6], "at most"),
        (["--class-orders", 100, "--shot-draws", 100], "at most"),
        (["--class-orders", 0], "class_orders cannot be 0"),
        (["--methods", "teen", "--class-orders", 1261], "in only 1260 ways"),
        (["--vary-shots", "--shot-draws", 2], "only one of them"),
    ],
)
def test_a_wrong_benchmark_is_refused_with_the_cause(cli, flags, message):
    output = cli("benchmark", *flags)
    assert (output.code, search.status()) == (2, [])
    assert message in output.err


def test_halving_keeps_a_third_then_three_and_only_full_trainings_can_win(cli):
    search.start("reweighting", name="s", halving=True, epochs=27, workers=0)
    work_off(lambda job, recipe: merit(recipe) + 90 // job.experiment.epochs)
    trials = [job for job in jobs_of("s") if job.role == "trial"]
    assert Counter(job.spec["experiment"]["epochs"] for job in trials) == {3: 30, 9: 10, 27: 3}
    assert {job.spec["method"] for job in trials[30:]} == {"ldam", "etf"}
    assert (search.best("s").study, search.best("s").method) == ("s/rung-3", "ldam")
    cli("benchmark", "--methods", "study:s", "--workers", 0)
    assert read_results(Database(), "digits-benchmark").comparison.candidates[0].trials == 30
    assert cli("benchmark", "--methods", "study:s,teen", "--workers", 0).code == 0
    with pytest.raises(search.InputError, match="at least 27 epochs"):
        search.start("reweighting", halving=True, epochs=26, workers=0)


def test_a_whole_search_can_halve_each_of_its_studies():
    search.start("all", name="s", halving=True, epochs=27, trials=4, head=False, workers=0)
    work_off(lambda job, recipe: merit(recipe))
    counts = {status.stage: status.complete for status in search.status()}
    assert [counts[f"combination{rung}"] for rung in ("-rung-1", "-rung-2", "")] == [4, 2, 2]
    assert read_results(Database(), "s").verdict.winning().trials == 5 * 4


@pytest.fixture
def install_example(tmp_path, monkeypatch):
    """As pip would leave it, in a folder on the path."""

    def install():
        site, example = tmp_path / "site", ROOT / "examples/plugin"
        (info := site / "example-0.1.dist-info").mkdir(parents=True)
        points = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]
        lines = [f"{name} = {value}" for name, value in points[registry.ENTRY_POINTS].items()]
        (info / "entry_points.txt").write_text(
            "\n".join([f"[{registry.ENTRY_POINTS}]", *lines, "broken = gone:X"])
        )
        (info / "METADATA").write_text("Name: example\nVersion: 0.1")
        shutil.copy(example / "fscil_search_example.py", site)
        monkeypatch.syspath_prepend(site)
        registry.installed_names.cache_clear()

    yield install
    registry.installed_names.cache_clear()


def test_the_example_plugins_conform_and_are_searched_and_benchmarked_like_built_ins(
    cli, install_example, folder
):
    install_example()
    assert [cli("check", name).code for name in ("centred", "focal")] == [0, 0]
    assert "cannot be loaded" in cli("check", "broken").err
    small = {"dataset": folder, "backbone": "resnet8", "epochs": 1, "workers": 1}
    assert search.start(method="centred", trials=2, **small).complete == 2
    search.start("reweighting", trials=5, **small | {"workers": 0})
    assert search.trials("images-reweighting")[-1].method == "focal"
    flags = [f"--{flag}={value}" for flag, value in small.items()]
    rows = cli(
        "benchmark", "--methods", "focal,study:images-centred", "--seeds", 1, *flags, "--json"
    ).json
    assert [(row["method"], row["trials"]) for row in rows] == [("focal", 0), ("centred", 2)]


def test_a_worker_without_the_plugin_leaves_the_study_to_others(cli, install_example, monkeypatch):
    install_example()
    search.start(method="focal", name="s", trials=1, epochs=1, workers=0)
    shutil.rmtree("site")
    registry.installed_names.cache_clear()
    output = cli("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")
    assert (output.code, search.trials("s")[0].state) == (1, "WAITING")
    assert "plugin must be installed" in output.err
