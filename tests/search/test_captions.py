"""What a report says of rows that differ in their budget, their seeds or their setting."""

import shlex
from pathlib import Path

import pytest

import search
from search.api.results import results_of
from search.render import ladders, rankings, row_tables, verdict_tables
from search.render.study_answer import answer_of
from search.render.subject import Subject
from spaces import portfolio
from tests.support.folders import write_noise
from tests.support.scripted import work_off

SMALL = {"name": "s", "head": False, "workers": 0, "trials_per_method": 1}


def subject(name, **options):
    return Subject(results_of(name, None), **options)


def said(name):
    return " ".join(answer_of(subject(name)).sentences())


def rows(name):
    found = subject(name).results.comparison.candidates
    return {row.name: (row.recipe, [run.replicate for run in row.row.runs]) for row in found}


@pytest.mark.parametrize("steps", [[(20, [1]), (100, [1])], [(2, [1]), (1, [1, 2])]])
def test_the_commands_of_a_grown_benchmark_give_its_settings_and_its_seeds(cli, steps):
    for epochs, seeds in steps:
        search.benchmark("joint", name="grown", epochs=epochs, seeds=seeds, workers=0)
    for line in subject("grown").origin({}).command.replace("grown", "again").splitlines():
        assert cli(*shlex.split(line)[1:], "--workers", 0).code == 0
    assert rows("again") == rows("grown")


def test_the_best_row_comes_with_its_own_budget():
    search.benchmark("joint", name="b", epochs=[20, 100], seeds=1, workers=0)
    work_off(lambda job, _: 60 if job.experiment.epochs == 20 else 50)
    assert search.best("b").experiment["epochs"] == 20


def test_a_ranking_does_not_fall_back_to_a_smaller_budget():
    search.benchmark(["joint", "ldam", "etf"], name="b", epochs=[1, 50], seeds=1, workers=0)
    work_off(lambda job, recipe: None if (job.experiment.epochs, job.method) == (50, "ldam") else 5)
    Path("p.csv").write_text("method,acc_last\njoint,40\nldam,55\netf,50\n")
    figure = rankings.rank_shift(subject("b", against="p.csv")).figure
    ranked = {label.get_text().split()[1] for label in figure.axes[1].get_yticklabels()}
    assert ranked == {"joint", "etf"}


def test_a_row_that_lacks_seeds_is_named_and_not_ranked():
    search.benchmark(["joint", "ldam"], name="b", workers=0)
    work_off(lambda job, _: 60 if job.method != "ldam" else 70 if job.seed == 1 else None)
    table = row_tables.comparison(subject("b"))
    assert "not ranked: ldam (1 of 3)" in table.caption
    assert table.rows[1] == row_tables.by_session(subject("b"), subject("b").rows).rows[1]
    assert "Only one seed has finished for both" in said("b")


def test_the_figures_show_the_headline():
    search.benchmark(["joint", "teen", "prototype"], name="b", seeds=1, workers=0)
    work_off(lambda job, _: 40 if job.method == "teen" else 50)
    assert [row.label for row in subject("b").showcase()] == ["joint", "prototype"]
    assert subject("b", headline="teen").showcase()[-1].label == "teen"


@pytest.mark.slow
def test_a_winner_is_not_marked_where_it_has_no_rival_and_a_stage_shows_no_test_run():
    search.start("all", trials=2, **SMALL)
    work_off(lambda _, recipe: 40 + 10 * recipe.is_tuned())
    table = row_tables.comparison(subject("s"))
    winner = dict(zip(table.headers, table.rows[0], strict=True))
    assert (winner["S1"].mark, winner["aAcc"].mark, winner["S2"].mark) == (None, None, "best")
    assert ladders.steps_of(subject("s").results)
    stage = subject("s/resampling")
    assert (stage.rows, ladders.steps_of(stage.results)) == ({}, [])
    assert "Any test runs belong to s." in said("s/resampling")


def test_a_ladder_from_another_study_names_its_experiment():
    search.benchmark("joint", name="b", seeds=1, workers=0)
    search.benchmark(ladders.STEPS, name="other", backbone="resnet20", seeds=1, workers=0)
    work_off(lambda *_: 50)
    beside = ladders.ladder(subject("b", companions=["other"]))
    assert "from other: digits, resnet20" in beside.caption
    assert "resnet20" not in ladders.ladder(subject("other")).caption


@pytest.mark.slow
def test_what_a_winner_gains_by_base_only_is_credited_to_that(monkeypatch):
    entry = portfolio.Entry((), {"base_only": True, "backbone": "resnet20"})
    monkeypatch.setattr(portfolio, "PORTFOLIO", [entry])
    search.start("all", trials=4, **SMALL)
    work_off(lambda _, recipe: 40 + 10 * recipe.is_tuned() + 20 * recipe.shared.base_only)
    assert "with backbone=resnet20 base_only=true: it scores" in said("s")
    ablation = ladders.ablation(subject("s"))
    *_, without, winner = (row[0] for row in ablation.rows)
    assert winner == f"{without} base_only=true"
    for table in (ablation, ladders.to_the_bound(subject("s"))):
        assert "All steps have backbone=resnet20." in table.caption
    others = {row[0]: row[-1] for row in verdict_tables.differences(subject("s")).rows}
    assert others[verdict_tables.ROLES["matched-standard"]] == "base_only"


@pytest.mark.slow
def test_a_search_without_a_gain_brings_no_trials_to_a_benchmark():
    def accuracy(job, recipe):
        return 40 + 20 * (recipe.is_tuned() and not recipe.part("fscil")) + job.seed % 2

    search.start("all", trials=2, **SMALL)
    work_off(accuracy)
    search.benchmark(["study:s", "incremental-whitened+offset"], name="b", workers=0)
    work_off(accuracy)
    assert 'so "study:s" is better' in said("b")
    first, second = subject("s", companions=["b"]).origin({}).command.splitlines()
    assert (first.split()[1], second.split()[1]) == ("start", "benchmark")


def test_a_winners_trials_beside_an_untuned_row_are_called_unequal():
    search.start("reweighting", name="s", trials=2, workers=0)
    work_off(lambda *_: 50)
    search.benchmark(["study:s", "joint"], name="b", seeds=1, workers=0)
    work_off(lambda *_: 50)
    assert "tuning was unequal, from 0 to 2 trials" in said("b")


def test_a_later_study_of_a_winners_name_is_not_taken_for_its_source():
    for taxonomy in ("reweighting", "optimizer"):
        search.start(taxonomy, name="s", trials=1, workers=0)
        work_off(lambda *_: 50)
        if taxonomy == "reweighting":
            search.benchmark("study:s", name="b", seeds=1, workers=0)
            assert [study.name for study in subject("b").studies] == ["b", "s"]
            search.delete("s")
    assert [study.name for study in subject("b").studies] == ["b"]


def test_a_recipe_names_its_images_from_its_own_folder():
    folder = write_noise("photos", {"a": 12, "b": 12, "c": 12, "d": 12})
    search.start("optimizer", name="s", dataset=folder, base_classes=3, trials=1, workers=0)
    work_off(lambda *_: 50)
    Path("sent").mkdir()
    text = search.save_recipe("s", "sent/recipe.toml").read_text()
    assert 'dataset = "../photos"' in text
    assert str(Path.cwd()) not in text


def test_a_short_rung_is_not_held_against_the_full_length_baseline():
    search.start("reweighting", name="h", halving=True, epochs=27, trials=9, workers=0)
    work_off(lambda job, _: 40 + job.experiment.epochs)
    assert "harmonic 43.0 after 3 epochs." in said("h/rung-1")
    assert "(+0.0 against standard" in said("h")


@pytest.mark.slow
def test_a_verdict_says_where_the_limit_has_decided():
    def accuracy(_, recipe):
        return (79, 20) if recipe.is_tuned() else (60, 60) if recipe.techniques else (80, 0)

    search.start("all", trials=2, max_base_drop=2, **SMALL)
    work_off(accuracy)
    assert "do not keep --max-base-drop, and could not win" in said("s")
    assert "that scores 31.9 and the best of the search 31.9" in said("s")


@pytest.mark.slow
def test_a_rival_that_was_tuned_to_other_rates_is_not_called_matched():
    def accuracy(_, recipe):
        rate = recipe.shared.muon_lr
        return 60 if recipe.techniques else 40 + abs(rate - 0.08)  # any but the default

    search.start("all", trials=4, paper_only=True, **SMALL)
    work_off(accuracy)
    others = {row[0]: row[-1] for row in verdict_tables.differences(subject("s")).rows}
    assert "rates" in others[verdict_tables.ROLES["tuned-standard"]]


def test_an_option_that_nothing_reads_is_named(caplog):
    search.start("extended", trials_per_method=2, workers=0)
    assert "extended goes by --trials, and not --trials-per-method" in caplog.text
    search.benchmark("joint", settings={"ldam.scale": 10}, workers=0)
    assert "none of these rows has the setting ldam.scale" in caplog.text
