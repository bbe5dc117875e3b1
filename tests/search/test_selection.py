"""A search's stages and choices, on the real queue with scripted scores in place of training."""

import shlex
from collections import Counter

import pytest

import search
from search.render.remedies import reproduction
from search.results.history import read_history
from search.results.results import read_results
from storage.database import Database
from storage.studies import find_study
from tests.support.scripted import merit, run_all, work_off

pytestmark = pytest.mark.slow


def test_a_search_says_whether_more_stages_follow(cli):
    search.start("all", name="s", trials=2, paper_only=True, workers=0)
    assert search.status("s")[0].has_later_stages
    work_off(lambda job, recipe: merit(recipe), rounds=1)
    assert "More stages may follow" in cli("best", "s").out
    work_off(lambda job, recipe: merit(recipe))
    assert not search.status("s")[0].has_later_stages
    assert "only repeats recipes" in cli("best", "s/test").err


def test_a_whole_search_goes_through_every_stage(url):
    verdict = run_all(lambda job, recipe: merit(recipe), url, trials=6)
    statuses = search.status("s", storage=url)
    assert [status.name.removeprefix("s/") for status in statuses] == [
        *("s", "resampling", "reweighting", "optimizer", "control"),
        *("combination", "confirmation", "head", "test", "ablation"),
    ]
    assert all(status.finished for status in statuses)

    paper, joined, *drawn = search.trials("s/combination", storage=url)
    assert (paper.method, paper.params["cmo.mix_prob"]) == ("cmo+balanced-softmax+imbsam", 0.2)
    assert joined.method == verdict.winning().method == "cmo+ldam+imbsam"
    used = {name for trial in drawn for name in trial.method.split("+")}
    assert used <= {"cmo", "balanced-batch", "ldam", "etf", "imbsam"}

    seeds = {
        stage: {trial.seed for trial in search.trials(f"s/{stage}", storage=url)}
        for stage in ("combination", "confirmation", "test")
    }
    assert seeds == {"combination": {1}, "confirmation": {2, 3, 4}, "test": {5, 6, 7}}
    assert [(row.method, row.metrics["acc_last"].mean) for row in verdict.ablation] == [
        ("joint", 30),
        ("cmo", 33),
        ("cmo+ldam", 42),
        ("cmo+ldam+imbsam", 43),
    ]
    assert (len(verdict.sessions), verdict.over_sessions["aacc"].mean) == (
        3,
        pytest.approx((39 + 43 + 43) / 3),
    )
    assert [row.trials for row in verdict.contenders] == [0, 6, 0, 30, 36, 0]
    with Database(url) as db:
        specs = Counter(str(job.spec) for job in read_history(db, find_study(db, "s")).jobs)
    assert set(specs.values()) == {1}


def test_a_lucky_trial_loses_on_fresh_seeds_and_test_scores_choose_nothing(cli):
    def accuracy(job, recipe):
        if job.split == "test":
            return 100 - merit(recipe) + job.seed % 2 * (recipe.method == "joint")
        is_lucky = recipe.method == "deepsmote" and job.kind == "joint" and job.seed == 1
        return 99 if is_lucky else merit(recipe)

    verdict = run_all(accuracy, head=False)
    assert search.best("s/resampling").method == "deepsmote"
    assert "deepsmote" in [row.method for row in verdict.finalists]
    assert verdict.winning().validation == pytest.approx(
        max(row.metrics["harmonic"].mean for row in verdict.finalists)
    )
    assert verdict.winning().method != "deepsmote"
    against_standard = verdict.differences[0]
    assert (against_standard.over_seeds.mean < -9, against_standard.too_close) == (True, False)
    assert "worse" in cli("best", "s").out
    assert "s/head" not in [status.name for status in search.status()]


@pytest.mark.parametrize(
    ("with_head", "winner"), [(60, "best-with-head"), (20, "best-without-head")]
)
def test_a_head_wins_only_if_it_validates_better_and_is_reported_either_way(with_head, winner):
    verdict = run_all(lambda job, recipe: with_head if recipe.part("head") else merit(recipe))
    means = {row.role: row.metrics["acc_last"].mean for row in verdict.contenders}
    assert verdict.winner == winner
    assert (means["best-with-head"], means["best-without-head"]) == (with_head, 43)


def test_a_gain_that_seeds_do_not_agree_on_is_too_close_to_call(cli):
    def accuracy(job, recipe):
        is_paper = recipe.to_params().get("cmo.mix_prob") == 0.2
        return (
            {5: 20, 6: 44, 7: 42}[job.seed] if is_paper and job.split == "test" else merit(recipe)
        )

    calls = {
        d.against: (d.over_images[0] > 0, d.too_close)
        for d in run_all(accuracy, head=False).differences
    }
    assert (calls["standard"], calls["paper"]) == ((True, False), (True, True))
    (line,) = [
        line
        for line in cli("best", "s").out.splitlines()
        if line.startswith("the paper's recipe") and " to " in line
    ]
    assert "too close to call" in line


def test_failed_jobs_never_hold_a_search_up(cli):
    def accuracy(job, recipe):
        if job.kind == "joint" and ((job.seed == 3 and "ldam" in recipe.method) or job.seed == 6):
            return None
        return None if recipe.method == "imbsam" else merit(recipe)

    verdict = run_all(accuracy, head=False)
    assert "ldam" not in verdict.winning().method
    assert verdict.winning().metrics["harmonic"].seeds == 2
    assert "jobs failed" in cli("best", "s").out


def test_a_join_of_earlier_winners_respects_what_is_fixed_now():
    for method in ("cmo", "ldam"):
        search.start(method=method, workers=0, trials=1)
    work_off(lambda job, recipe: merit(recipe))
    search.start("combination", workers=0, trials=2, settings={"ldam.scale": 12})
    joined = search.trials("digits-combination")[1]
    assert (joined.method, joined.params["ldam.scale"]) == ("cmo+ldam", 12)


def test_a_search_in_which_everything_fails_ends_without_a_winner(cli):
    assert run_all(lambda job, recipe: None) is None
    assert search.status("s")[0].finished
    again = ("start", "--taxonomy", "all", "--paper-only", "--name", "s", "--trials", 4)
    assert cli(*again, "--workers", 0).code == 1


def test_a_combination_study_alone_builds_on_finished_studies_of_the_same_experiment_only():
    def techniques(name, **options):
        search.start("combination", name=name, workers=0, trials=20, **options)
        return {part for trial in search.trials(name)[1:] for part in trial.method.split("+")}

    search.start("reweighting", workers=0, trials=4)
    assert "class-balanced" in techniques("before it finished")
    work_off(lambda job, recipe: merit(recipe))
    assert techniques("after") == {"cmo", "deepsmote", "balanced-batch", "ldam", "etf", "imbsam"}
    assert "class-balanced" in techniques("another budget", epochs=3)


def test_a_halving_that_ends_with_one_technique_still_combines_two():
    options = {"trials": 12, "epochs": 27, "halving": True, "paper_only": True, "head": False}
    search.start("all", name="s", workers=0, **options)
    work_off(lambda job, recipe: merit(recipe))
    assert {trial.method for trial in search.trials("s/reweighting")} == {"ldam"}
    combined = search.trials("s/combination-rung-1")[1:]
    assert {"ldam", "etf"} <= {part for trial in combined for part in trial.method.split("+")}


def test_a_combination_studys_command_repeats_the_studies_that_it_builds_on(cli):
    def command():
        with Database() as db:
            return reproduction([read_results(db, "c")]).splitlines()

    def accuracy(job, recipe):
        return merit(recipe)

    for taxonomy, name in [("reweighting", "r"), ("combination", "c"), ("resampling", "later")]:
        search.start(taxonomy, name=name, workers=0, trials=4)
        work_off(accuracy)
    assert len(command()) == 2
    for line in command():
        assert cli(*shlex.split(line)[1:], "--workers", 0, "--storage", "sqlite:///b.db").code == 0
        work_off(accuracy, "sqlite:///b.db")
    copies = search.trials("c", storage="sqlite:///b.db")
    assert [(t.method, t.params) for t in copies] == [
        (t.method, t.params) for t in search.trials("c")
    ]
    search.start("reweighting", name="r", workers=0, trials=5)
    assert command()[0].startswith("# The next study built on studies that have grown")


def test_a_head_study_alone_trains_its_own_models_once_and_names_the_whole_recipe():
    trained = []

    def accuracy(job, recipe):
        if job.kind == "joint" and job.keep_weights:
            trained.append((recipe.method, job.seed))
        return 60 if recipe.method == "tau-norm+offset" else 50

    search.start("head", workers=0, trials=6)
    work_off(accuracy)
    methods = ("cmo+balanced-softmax+imbsam", "joint")
    assert trained == [(method, seed) for method in methods for seed in (2, 3, 4)]
    best = search.best("digits-head")
    assert (best.method, best.number, best.params["batch_size"]) == ("tau-norm+offset", 1, 64)
