"""--sampler tpe and --time, with the real queue and planner and scripted scores."""

import random
import shlex
from collections import Counter
from pathlib import Path

import optuna
import pytest
from PIL import Image
from sqlalchemy import update

import search
from search.api.follower import Follower, TrialFeed
from search.execution.searches import advance
from search.planning.plans import due_jobs
from search.render.commands import as_it_ran, reproduction
from search.render.progress import ProgressDisplay
from search.results.backlog import seconds_worked
from search.results.history import read_history
from storage.activity import AttemptRow
from storage.creation import add_stages
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import Scope, claim, open_searches
from storage.schema import attempts
from storage.studies import find_study
from tests.support.scripted import finish, merit, work_off
from tests.support.studies import jobs_of

TPE = {"method": "imbsam", "sampler": "tpe"}


def queue(name="s", **options):
    return search.start(name=name, workers=0, **options)


def command(sampler, trials):
    return f"start --method imbsam --name s --workers 0 --sampler {sampler} --trials {trials}"


def tried(name="s", storage=None):
    return [(t.method, t.params) for t in search.trials(name, storage=storage)]


def accuracy(job, recipe):
    """A larger rho is better, until training diverges."""
    rho = recipe.to_params().get("imbsam.rho", 0)
    return None if rho > 0.3 else merit(recipe) + round(100 * rho)


def history(name="s"):
    with Database() as db:
        return read_history(db, find_study(db, name))


@pytest.fixture(autouse=True)
def _jobs_take_only_the_minutes_that_they_are_given(clock):
    pass


def work(workers=1, url=None, minutes=0, score=accuracy, faults=False, jobs=1000):
    """Take turns as workers do, finishing in a shuffled order. Each job takes so many minutes."""
    held, shuffle = [], random.Random(workers)
    with Database(url) as db:
        mirror = Mirror(db)
        for _ in range(jobs):
            for _ in range(workers - len(held)):
                for root in open_searches(db, Scope()):
                    advance(mirror, root)
                held += filter(None, [claim(db, "scripted", Scope())])
            if not held:
                return
            job = held.pop(shuffle.randrange(len(held)))
            if faults and job.attempt == 1 and shuffle.random() < 0.3:
                job.crashed("out of memory")
                continue
            finish(job, score)
            with db.transaction() as connection:  # all that has begun moves into the past
                start, end = (
                    column - 60 * minutes for column in attempts.c["started_at", "seen_at"]
                )
                connection.execute(update(attempts).values(started_at=start, seen_at=end))
                own = update(attempts).filter_by(job_id=job.job_id, attempt=job.attempt)
                connection.execute(own.values(seen_at=db.backend.now))


def test_tpe_gives_the_same_trials_with_one_worker_and_with_three_that_crash(url):
    queue("one", trials=18, **TPE)
    work(1)
    queue("three", trials=18, storage=url, **TPE)
    work(3, url, faults=True)
    queue("random", trials=18, method="imbsam")
    assert tried("one") == tried("three", url)
    assert [a == b for a, b in zip(tried("one"), tried("random"), strict=True)] == (
        [True] * 8 + [False] * 10
    )
    status = search.status("three", storage=url)[0]
    assert (status.finished, status.failed > 0, status.endings["crashed"] > 0) == (True,) * 3
    with Database(url) as db, Mirror(db).optuna_storage() as storage:
        shown = optuna.load_study(study_name="three", storage=storage).trials
    assert [t.params["imbsam.rho"] for t in shown] == [p["imbsam.rho"] for _, p in tried("one")]
    assert len({str(trial.distributions) for trial in shown}) == 1


def test_a_grown_study_keeps_its_trials_and_is_the_one_that_was_asked_for_at_once():
    before = []
    for trials in (4, 8, 10, 14):
        queue(trials=trials, **TPE)
        work_off(accuracy)
        assert (len(tried()), tried()[: len(before)]) == (trials, before)
        before = tried()
    assert {job.attempt for job in jobs_of("s")} == {1}
    queue("whole", trials=14, **TPE)
    work_off(accuracy)
    assert tried("whole") == before


def test_a_retry_takes_no_place_in_a_wave_and_is_learned_from():
    queue("calm", trials=12, fresh=True, **TPE)
    work_off(accuracy)
    best = max(search.trials("calm")[:8], key=lambda trial: trial.value or 0)
    queue(trials=8, fresh=True, **TPE)
    work_off(lambda job, recipe: None if job.params == best.params else accuracy(job, recipe))
    search.retry("s")
    queue(trials=12, fresh=True, **TPE)
    work_off(accuracy)
    first_tries = [(t.method, t.params) for t in search.trials("s") if t.retry_of is None]
    assert first_tries == tried("calm") != tried()


def test_a_wave_that_two_workers_planned_is_queued_once():
    queue(trials=12, **TPE)
    with Database() as db:
        for job in iter(lambda: claim(db, "scripted", Scope()), None):
            finish(job, accuracy)
        stale = history()
        for _ in range(2):
            add_stages(db, stale.root, due_jobs(stale), stale.jobs)
            for job in iter(lambda: claim(db, "scripted", Scope()), None):
                finish(job, accuracy)
    assert len(tried()) == 12


def test_status_progress_and_the_dry_run_count_the_waves_to_come(cli, seconds_per_image):
    seconds_per_image(0.01)
    queue("random", trials=20, method="imbsam")
    work_off(merit_only := lambda job, recipe: merit(recipe))
    cost = search.start(trials=20, name="s", dry_run=True, **TPE)
    assert (cost.stages[0].trials, cost.trainings, cost.reused) == (20, 12, 9)
    assert "space holds only" not in cli(*shlex.split(command("tpe", 20))).err
    assert (search.status("s")[0].waiting, len(tried())) == (12, 8)
    work_off(merit_only, rounds=2)
    assert (search.status("s")[0].waiting, len(tried())) == (8, 16)
    assert search.start(trials=20, name="s", dry_run=True, **TPE).trainings == 8
    with Database() as db:
        display, stored = ProgressDisplay(), history()
        Follower(db, stored.root, display, TrialFeed(db, stored, None)).refresh()
    assert display.bars[0][:2] == ("12 of 20 trials", pytest.approx(0.6, abs=0.03))


def test_later_stages_wait_for_the_last_wave():
    queue(taxonomy="all", sampler="tpe", trials=9, paper_only=True, head=False)
    work_off(accuracy, rounds=1)
    assert [(s.waiting, s.finished) for s in search.status("s")[1:]] == [(1, False)] * 4
    work_off(accuracy, rounds=3)
    counts = Counter(trial.study for trial in search.trials("s"))
    assert (counts["s/combination"], counts["s/confirmation"] > 0) == (9, True)


def test_halving_promotes_from_all_waves():
    queue(trials=10, halving=True, epochs=27, **TPE)
    work_off(accuracy)
    assert [s.complete + s.failed for s in search.status("s")[1:]] == [10, 4, 3]


@pytest.mark.parametrize("pace", [{"sampler": "tpe"}, {"time": "1h"}], ids=["tpe", "time"])
def test_workers_go_on_with_what_a_lone_combination_study_builds_on(pace):
    queue("first", taxonomy="reweighting", trials=4)
    work_off(accuracy)
    queue(taxonomy="combination", trials=16, **pace)
    work()
    queue("random", taxonomy="combination", trials=16)
    used = {name for method, _ in tried()[1:] for name in method.split("+")}
    assert used & {"ldam", "etf", "class-balanced", "balanced-softmax"} == {"ldam", "etf"}
    assert (len(tried()), tried() == tried("random")) == (16, "time" in pace)


def test_workers_go_on_with_the_finalists_of_a_lone_head_study():
    queue("first", taxonomy="reweighting", trials=1)
    work_off(accuracy)
    queue(taxonomy="head", trials=3, time="1h")
    work()
    heads = [job.spec["finalists"] for job in jobs_of("s") if job.role == "trial"]
    assert [own[0]["method"] for own in heads] == ["ldam"] * 3


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_time_ends_a_study_properly_and_more_time_or_none_goes_on(cli, sampler):
    words = shlex.split(command(sampler, 14))
    cli(*words, "--time", "4m30s")
    work(minutes=1)  # the baseline takes one
    status = search.status("s")[0]
    assert (status.finished, status.waiting, len(tried())) == (True, 0, 4)
    again = cli(*words, "--time", "270s")
    assert "The time was up after 4 of 14 trials" in again.err
    assert "The time was up after 4 of 14 trials" in cli("best", "s").out
    assert (again.code, "Best: trial" in again.out, len(tried())) == (0, True, 4)

    cli(*words, "--time", "10m30s")
    work(minutes=1)
    assert len(tried()) == 10
    line = reproduction("copy", as_it_ran(history()))
    assert ("--time" in line, "--sampler tpe" in line) == (False, sampler == "tpe")
    assert cli(*shlex.split(line)[1:], "--workers", 0).code == 0
    work()
    assert tried("copy") == tried()

    assert "lowers it to 12" in cli(*shlex.split(command(sampler, 12))).err
    work(minutes=1)
    assert (len(tried()), {job.attempt for job in jobs_of("s")}) == (12, {1})


def test_running_trials_finish_when_the_time_is_up(url):
    queue(taxonomy="extended", trials=10_000, time="30s", storage=url, settings={"solver": "sgd"})
    work(3, url, minutes=1, score=lambda job, recipe: merit(recipe))
    trials = search.trials("s", storage=url)
    assert [trial.state for trial in trials] == ["COMPLETE"] * 2  # the third ran the baseline


def test_trials_that_wait_for_a_generator_do_not_pile_up():
    queue(method="deepsmote", time="1h", settings={"deepsmote.generator": "quick"})
    with Database() as db:
        for _ in range(10):
            advance(Mirror(db), history().root)
            claim(db, "scripted", Scope())
    assert len(tried()) == 3


def test_an_all_search_shares_its_time_and_still_reaches_a_verdict():
    options = {"taxonomy": "all", "paper_only": True, "trials": 50}
    queue(time="11m30s", **options)
    work(minutes=1, score=lambda job, recipe: merit(recipe), jobs=30)
    work_off(accuracy)
    counts = Counter(trial.study.removeprefix("s/") for trial in search.trials("s"))
    first = [counts[stage] for stage in ("resampling", "reweighting", "optimizer", "control")]
    assert (first, counts["combination"], counts["head"]) == ([3, 3, 3, 2], 2, 3)
    assert search.best("s").split == "test"
    assert all(status.finished for status in search.status("s"))
    assert " --time 690s " in reproduction("s", as_it_ran(history()))
    assert queue(time="11m30s", **options).finished
    with pytest.raises(search.InputError, match="another --time, since its later stages"):
        queue(**options)


def test_lifting_the_time_plans_no_later_stage_from_too_few_trials():
    options = {"taxonomy": "all", "paper_only": True, "trials": 3}
    queue(time="1h", **options)
    with Database() as db:
        for job in iter(lambda: claim(db, "scripted", Scope()), None):
            finish(job, accuracy)
    queue(**options)
    assert [(s.complete, s.waiting) for s in search.status("s")[1:]] == [(1, 2)] * 4


def test_the_dry_run_counts_what_fits_in_the_time(seconds_per_image):
    seconds_per_image(0.01)
    options = {"method": "imbsam", "dry_run": True, "workers": 2, "epochs": 1}
    one = search.start(trials=1, **options).stages[0].seconds
    assert search.start(time=f"{2.2 * one}s", **options).stages[0].trials == 5


def test_the_dry_run_counts_scoring_and_starting(seconds_per_image, folder):
    seconds_per_image(0.01)
    options = {"dataset": folder, "dry_run": True, "epochs": 1, "groups": "none"}
    few = search.run("joint", **options)
    for file in list(folder.glob("test/*/*.png")):
        Image.open(file).rotate(90).save(file.with_stem(f"turned {file.stem}"))
    assert search.run("joint", **options).seconds > few.seconds
    assert search.start(method="joint", trials=1, **options).start_seconds > few.start_seconds > 0


def test_the_dry_run_counts_each_view_that_a_head_reads(seconds_per_image):
    seconds_per_image(0.01)
    options = {"dry_run": True, "epochs": 1, "flip": True}
    one, two, eight = (
        search.run("whitened", settings=settings, **options).seconds
        for settings in ({"whitened.mirror": False}, {}, {"whitened.any_way_up": True})
    )
    assert two > one
    assert eight - one == pytest.approx(7 * (two - one))


def test_only_the_time_in_which_some_worker_ran_counts():
    spans = [(0, 100), (20, 50), (90, 130), (133, 140), (5000, 5010)]
    assert seconds_worked(AttemptRow(0, 1, "", *span, 0, None, None) for span in spans) == 150


def test_an_experiment_file_gives_both_and_mistakes_are_named():
    Path("e.toml").write_text('method = "imbsam"\nsampler = "tpe"\ntime = "1h30m"')
    queue(config="e.toml")
    assert (history().definition.sampler, history().definition.seconds) == ("tpe", 5400)
    queue("plain", method="imbsam")
    for options, cause in [
        ({"method": "imbsam", "time": "1h"}, "sampler is tpe there and random here"),
        ({"method": "imbsam", "sampler": "grid"}, "'random' or 'tpe'"),
        ({"method": "imbsam", "time": 90}, "with its unit"),
        ({"taxonomy": "head", "sampler": "tpe"}, "Head trials are always random"),
        ({"name": "plain", "method": "imbsam", "time": "1h"}, "started without --time"),
    ]:
        with pytest.raises(search.InputError, match=cause):
            queue(**options)
