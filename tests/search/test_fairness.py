"""Every row of a benchmark gets the same chance, and stored studies keep their defaults."""

import shlex
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

import search
from search.render.commands import reproduction
from search.results.results import read_results
from spaces.fscil import THE_EIGHT
from storage.database import Database
from tests.support import ROOT
from tests.support.folders import without_lists, write_noise
from tests.support.releases import restore
from tests.support.scripted import merit, work_off
from tests.support.studies import jobs_of


def finished(cli, *flags, name="b"):
    output = cli("benchmark", "--name", name, "--seeds", 1, "--workers", 0, *flags)
    assert output.code == 0, output.err
    work_off(lambda job, recipe: merit(recipe))
    return rows_of(name)


def rows_of(name):
    with Database() as db:
        return {
            (row.label, row.epochs): row for row in read_results(db, name).comparison.candidates
        }


AUTHORS = {"warmup": 0, "best_epoch": True, "s3c.base_rows": "learned", "yourself.base_weight": 0}


def revisions(row):
    """Where a row departs from the authors' settings."""
    return {k: value for k, value in row.recipe.params.items() if AUTHORS.get(k, value) != value}


SHORT = {"warmup": 0.15, "best_epoch": False}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--epochs 99", [SHORT, SHORT, SHORT, SHORT | {"s3c.base_rows": "means"}]),
        ("--epochs 100", [{"best_epoch": False}] * 4),
        ("--epochs 2 --as-published", [{}, {}, {}, {}]),
        ("--epochs 2 --set warmup=0 --set s3c.base_rows=learned --set best_epoch=true", [{}] * 4),
    ],
)
def test_short_runs_warm_up_and_no_method_chooses_its_epoch(cli, flags, expected):
    rows = finished(cli, "--methods", "joint,joint-strong,teen,s3c", *flags.split())
    assert [*map(revisions, rows.values())] == expected


@pytest.mark.parametrize(("epochs", "weight"), [(99, 0.5), (100, None)])
def test_yourself_learns_the_base_labels_in_short_runs_alone(cli, epochs, weight):
    (row,) = finished(cli, "--methods", "yourself", "--epochs", epochs).values()
    assert revisions(row).get("yourself.base_weight") == weight


def test_a_stored_benchmark_keeps_its_defaults_and_gives_them_to_added_rows(cli):
    finished(cli, "--methods", "teen", "--epochs", 2, name="short")
    rows = finished(cli, "--methods", "teen,cec", "--epochs", 100, name="short")
    assert [*map(revisions, rows.values())] == [SHORT] * 4
    refusal = cli("benchmark", "--name", "short", "--methods", "teen", "--as-published")
    assert "as_published is False there" in refusal.err


@pytest.mark.parametrize("taxonomy", ["reweighting", "combination"])
def test_no_other_study_changes_a_new_ones_jobs(folder, taxonomy):
    for number, file in enumerate(sorted(folder.glob("train/one/*"))):  # out of the names' order
        (inner := file.parent / "ba"[number % 2]).mkdir(exist_ok=True)
        file.rename(inner / file.name)
    options = {"dataset": without_lists(folder), "trials": 3, "epochs": 2, "workers": 0}
    options["class_depth"] = 1
    search.start(taxonomy, name="alone", **options)
    restore(ROOT / "tests/releases/0002/sqlite.sql.gz", shared := "sqlite:///shared.db")
    older = {"as_published": True, "precision": "float32", "storage": shared}
    search.start("optimizer", **options | older)
    work_off(lambda job, recipe: merit(recipe), shared)
    search.start(taxonomy, name="beside", storage=shared, **options)
    with Database(shared) as db:
        beside = read_results(db, "beside").history.jobs
    assert [job.spec for job in beside] == [job.spec for job in jobs_of("alone")]


@pytest.mark.parametrize("precision", ["mixed", "bfloat16", None])
def test_a_precision_means_the_same_in_every_command(published, precision):
    options = {"precision": precision, "workers": 0}
    search.start("reweighting", name="search", trials=1, **options)
    search.benchmark("joint", name="authors", as_published=True, **options)
    search.fit(write_noise("p", {"a": 3, "b": 3}), name="fit", backbone=published("vit"), **options)
    jobs = [job for name in ("search", "authors", "fit") for job in jobs_of(name)]
    experiments = [job.spec["experiment"] for job in jobs if "experiment" in job.spec]
    assert {experiment["precision"] for experiment in experiments} == {"mixed"}


@pytest.mark.parametrize("flags", [(), ("--as-published",)], ids=["fair", "as published"])
def test_every_tuned_row_tries_the_same_shared_settings(cli, flags):
    labels = ["joint", "joint-paper", "prototype", *(method.name for method in THE_EIGHT)]
    finished(cli, "--methods", ",".join(labels), "--tune", 4, "--epochs", 2, *flags)
    tried, stages = defaultdict(list), defaultdict(set)
    for trial in search.trials("b"):
        if "/tune-" in trial.study:
            tried[trial.study].append(
                [trial.params[k] for k in ("lr", "weight_decay", "batch_size")]
            )
            assert trial.params["best_epoch"] == bool(flags)
    assert [*tried.values()] == [tried["b/tune-joint"]] * len(labels)
    for job in jobs_of("b"):
        if job.spec["kind"] == "stage":
            stages[job.spec["method"]].add(job.spec["params"]["lr"])
    assert {len(rates) for rates in stages.values()} == {4}


def test_a_method_may_have_a_budget_of_its_own(cli):
    rows = finished(cli, "--methods", "joint,teen@200", "--epochs", "2,3", "--tune", 2)
    assert [*rows] == [("joint", 2), ("joint", 3), ("teen@200", 200)]
    assert revisions(rows["teen@200", 200]) == {"best_epoch": False}
    assert [len(row.outcomes) for row in rows.values()] == [1, 1, 1]
    fscil = [job for job in jobs_of("b") if job.spec["method"] != "joint"]
    assert {job.spec["experiment"]["epochs"] for job in fscil} == {200}
    assert "a number of epochs must follow" in cli("benchmark", "--methods", "teen@long").err
    assert "without --weights" in cli("benchmark", "--methods", "teen@0").err


@pytest.mark.parametrize("flags", [(), ("--as-published",)], ids=["fair", "as published"])
@pytest.mark.parametrize("row", ["joint-strong", "s3c"])
def test_a_reports_command_and_a_rows_recipe_train_the_same_again(cli, monkeypatch, flags, row):
    rows = finished(cli, "--methods", row, "--epochs", 2, *flags)
    with Database() as db:
        command = reproduction("again", read_results(db, "b").definition)
    assert cli(*shlex.split(command)[1:], "--workers", 0).code == 0
    assert rows_of("again")[row, 2].recipe == rows[row, 2].recipe

    assert cli("best", "b", "--row", row, "--recipe", "r.toml").code == 0
    trained = []
    monkeypatch.setattr("search.api.run._train", lambda request, job, *_: trained.append(job))
    search.run(tomllib.loads(Path("r.toml").read_text())["method"], config="r.toml")
    assert trained[0].params == rows[row, 2].recipe.params
