import csv
import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import safetensors.torch
from scipy import stats
from sqlalchemy import select, update

import search
from benchmarks import coverage
from search.records import Difference, Estimate
from search.render import commands, exports
from search.render.formatting import with_interval
from search.render.sentences import difference
from search.render.subject import Subject
from search.render.table import Table
from search.render.verdict_tables import difference_cells
from search.results.crossed import class_worth, half_width, over_stand_ins
from search.results.intervals import estimate, estimates, metric_on
from search.results.results import read_results
from spaces.runs import Replicate
from storage.database import Database
from storage.schema import jobs
from tests.support.jobs import digits, make_job
from tests.support.scripted import merit, run_all, work_off
from trainers.encoders.backbones import new_backbone
from trainers.run.job import LocalContext


@pytest.fixture(scope="module")
def _few_resamples():
    """Here the bootstrap keeps its full size."""


def metric(name):
    experiment = make_job(digits()).experiment.model_copy(update={"task_sizes": (2, 2)})
    return metric_on("test", name, experiment)


def by_seed(values):
    return {Replicate(seed): value for seed, value in enumerate(values)}


def texts(cells):
    return [str(cell) for cell in cells]


def test_the_interval_over_seeds_is_students():
    values = [40.0, 43.0, 41.5]
    assert estimate(by_seed(values)).interval == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert estimate(by_seed([40.0])).interval is None


def gain_of_teen(teen, prototype):
    """Give each method its accuracy on the base and on the new classes, with three equal seeds."""
    search.benchmark("teen,prototype", seeds=[1, 2, 3], name="b", workers=0)
    work_off(lambda job, recipe: teen if recipe.method == "teen" else prototype)
    with Database() as db:
        comparison = read_results(db, "b").comparison
    return partial(comparison.gain, *comparison.candidates)


def test_the_interval_over_images_agrees_with_the_normal_approximation():
    gaps = np.tile([100] * 10 + [0] * 90, 10)  # in each class, ten more of a hundred are right
    expected = stats.norm.interval(0.95, gaps.mean(), stats.sem(gaps))
    assert gain_of_teen((70, 70), (60, 60))("acc_last").over_images == pytest.approx(
        expected, abs=0.1
    )


def test_the_interval_over_images_is_paired_and_follows_the_metric():
    gain = gain_of_teen((60, 100), (60, 60))
    assert gain("base_acc").over_images == pytest.approx((0, 0), abs=0.5)  # unpaired, it is ± 5.5
    assert gain("inc_acc").over_images[0] > 30


@pytest.mark.parametrize(
    ("split", "validation"),
    [("test", "spare"), ("validation", "spare"), ("validation", "rehearsal")],
)
def test_an_intervals_metric_is_the_one_that_the_job_reported(split, validation):
    job = make_job(digits(), "balanced-softmax", split=split, epochs=1)
    experiment = job.experiment.model_copy(update={"validation": validation})
    result = LocalContext(digits(), "cpu").run(job.model_copy(update={"experiment": experiment}))
    labels = np.array(result.labels)
    counts = np.bincount(labels, labels == result.predictions), np.bincount(labels)
    for name in ("gacc_last", "acc_last", "harmonic"):
        assert metric_on(split, name, experiment)(*counts) == pytest.approx(result.metrics[name])


@pytest.mark.parametrize(
    ("world", "images", "seeds"),
    [
        ("seeds differ", 20, 2),  # where one pooled quantile fails
        ("deterministic", 2, 10),  # where a bootstrap, or no correction for small counts, fails
        ("a rare class", 20, 10),  # where two separate intervals fail
    ],
)
def test_the_interval_holds_the_truth_and_seldom_finds_a_false_winner(world, images, seeds):
    rows = list(coverage.simulate(coverage.WORLDS[world], images, seeds, repeats=1000))
    assert min(row["coverage"] for row in rows) >= 93
    assert max(row["false_winners"] for row in rows) <= 6


def test_the_interval_finds_a_real_gap_almost_as_often_as_a_known_variance_would():
    for row in coverage.simulate(coverage.WORLDS["typical"], 20, 5, repeats=300):
        assert row["power"] > 0.8 * row["ideal_power"] > 50


@pytest.mark.parametrize("seeds", [1, 3])
def test_methods_that_agree_on_one_image_a_class_are_not_known_to_be_equal(seeds):
    images = np.zeros((seeds, 10)), np.arange(10), np.full(10, 10)
    assert half_width(np.zeros(seeds), list(by_seed(range(seeds))), *images) > 20


def test_a_rehearsals_interval_covers_the_luck_of_its_stand_ins():
    """Two rows are equal over all classes, and each class favours one of them."""
    rng, labels, covered = np.random.default_rng(0), np.repeat(np.arange(8), 50), []
    for _ in range(300):
        by_class = np.concatenate([np.zeros(4), rng.normal(0, 0.3, 4)])
        by_image = by_class[None, labels] * 100 / len(labels)
        covered.append(abs(by_image.sum()) <= over_stand_ins(by_image, labels, base_classes=4))
    assert 0.92 < np.mean(covered) < 0.98


def test_an_answers_worth_follows_the_metric():
    hits, totals = np.array([400.0, 400, 100, 50]), np.array([500, 500, 500, 250])
    assert class_worth(metric("inc_acc"), hits, totals) == pytest.approx([0, 0, 0.1, 0.2])
    # The slopes of 2bn / (b + n) at 80 and 20 are 0.08 and 1.28.
    assert class_worth(metric("harmonic"), hits, totals) == pytest.approx(
        [0.008, 0.008, 0.128, 0.256], rel=0.04
    )


def test_aacc_and_gacc_are_tested_on_every_sessions_answers_and_older_runs_on_seeds(folder):
    small = {"dataset": folder, "backbone": "resnet8", "epochs": 1, "device": "cpu", "workers": 1}
    search.benchmark("joint,prototype", seeds=[1, 2], name="b", **small)
    with Database() as db:
        subject = Subject(read_results(db, "b"))
        rows = joint, fscil = subject.results.comparison.candidates
        with db.transaction() as connection:
            stored = dict(connection.execute(select(jobs.c.id, jobs.c.predictions)).all())

        # Each image's part in aAcc, straight from its definition.
        labels = np.array(stored[fscil.outcomes[0].last_job.id]["labels"])
        parts, worth = np.zeros((2, 2, len(labels))), np.zeros(len(labels))
        for session, classes in enumerate(np.cumsum(subject.study.experiment.task_sizes)):
            seen = labels < classes
            worth[seen] += (share := 100 / seen.sum() / 3)
            for side, seed in np.ndindex(2, 2):
                own = stored[rows[side].outcomes[seed].jobs[session].id]
                right = np.equal(own["labels"], own["predictions"])
                if rows[side] is fscil and session < 2:
                    right = np.array([mark == "1" for mark in own["earlier_marks"][session]])
                parts[side, seed, seen] += share * right
        gains = (parts[0] - parts[1]).sum(axis=1)
        half = half_width(gains, list(by_seed(gains)), parts[0] - parts[1], labels, worth)
        assert subject.results.comparison.gain(joint, fscil, "aacc").interval == pytest.approx(
            np.clip([gains.mean() - half, gains.mean() + half], -100, 100)
        )
        assert difference(subject, joint, fscil).count("95% over seeds and images:") == 3

        with db.transaction() as connection:
            for job, own in stored.items():
                own.pop("earlier_marks")
                connection.execute(update(jobs).filter_by(id=job).values(predictions=own))
        objective, over_sessions = difference(subject, joint, fscil).split("In aAcc")
        assert "over seeds and images:" in objective
        assert ("images:" in over_sessions, "In gAcc" in over_sessions) == (False, True)


@pytest.mark.parametrize(
    ("rival", "call"),
    [(20, 'so the images show "teen" ahead with this seed'), (65, "too close to call")],
)
def test_one_seed_says_what_the_images_show(rival, call):
    search.benchmark("teen,prototype", seeds=1, name="b", workers=0)
    work_off(lambda job, recipe: 66 if recipe.method == "teen" else (rival, 66))
    with Database() as db:
        subject = Subject(read_results(db, "b"))
        text = difference(subject, *subject.results.comparison.candidates)
    assert f"{call}. Seeds were not varied" in text


def test_finalists_with_rehearsals_of_their_own_count_the_stand_ins_once(monkeypatch):
    monkeypatch.setattr("search.results.intervals.over_stand_ins", lambda *_: 50)
    low, high = run_all(lambda job, recipe: merit(recipe), head=False).lead_interval
    assert 0 < high - low < 50


def test_a_verdict_is_decided_by_seeds_and_images_together():
    def accuracy(job, recipe):
        is_paper = recipe.to_params().get("cmo.mix_prob") == 0.2
        return {5: 40, 6: 39, 7: 38}[job.seed] if is_paper and job.seed > 4 else merit(recipe)

    verdict = run_all(accuracy, head=False)
    (found,) = (own for own in verdict.differences if own.against == "paper")
    alone = found.over_seeds.interval, found.over_images
    assert found.interval[0] < min(low for low, _ in alone)
    assert str(difference_cells(found)[1]) == "{:+.1f} to {:+.1f}".format(*found.interval)
    assert verdict.lead_interval[0] < verdict.lead.interval[0]


def test_an_older_verdict_and_one_of_a_single_seed_read_as_they_were_decided():
    gain = Estimate(mean=5, interval=(-160, 170), seeds=2)
    older = Difference(against="paper", over_seeds=gain, over_images=(3, 7), too_close=True)
    assert texts(difference_cells(older)) == ["+5.0", "-100.0 to +100.0", "too close to call"]
    alone = Estimate(mean=5, interval=None, seeds=1)
    single = replace(older, over_seeds=alone, interval=(2, 8), too_close=False)
    assert texts(difference_cells(single)) == ["+5.0", "+2.0 to +8.0", "ahead (seeds not varied)"]


def test_a_percentages_interval_stays_between_0_and_100_and_is_never_zero():
    runs = [41.9, 67.3], [50, 50], [50, 50.002], [1, 2, 3], [40, 41, 42]
    found = [estimates(by_seed({"acc": value} for value in own))["acc"] for own in runs]
    assert found[0].interval == (0, 100)
    cells = [*map(with_interval, found)]
    assert texts(cells) == ["54.6 (0.0–100.0)", "50.0", "50.0 ± 0.1", "2.0 (0.0–4.5)", "41.0 ± 2.5"]
    assert with_interval(replace(found[0], interval=(-106.6, 215.8))) == cells[0]  # once stored

    table = Table(["method", "S0"], [["a", cells[3]], ["b", cells[4]]])
    assert list(csv.reader(io.StringIO(exports.as_csv(table)))) == [
        ["method", "S0", "S0 ±95%", "S0 low", "S0 high"],
        ["a", "2.0", "", "0.0", "4.5"],
        ["b", "41.0", "2.5", "", ""],
    ]


def test_a_new_benchmark_without_training_varies_its_shots_and_a_stored_one_keeps_its_own(cli):
    safetensors.torch.save_file(new_backbone("resnet8").state_dict(), "start.safetensors")
    asked = ("benchmark", "--methods", "prototype", "--backbone", "resnet8", "--workers", 0)
    asked += ("--weights", "start.safetensors")

    def stored(name, *flags):
        output = cli(*asked, "--name", name, *flags)
        assert output.code == 0, output.err
        with Database() as db:
            return read_results(db, name).definition

    def draws(benchmark):
        return {run.experiment.shot_draw for run in benchmark.runs}

    assert draws(stored("trained", "--epochs", 1)) == {1}
    assert draws(stored("trained", "--epochs", 0)) == {1}
    varied = stored("varied", "--epochs", 0)
    assert (draws(varied), stored("varied", "--epochs", 0)) == ({1, 2, 3}, varied)
    # What the command without --split-seed once stored.
    fixed = stored("fixed", "--epochs", 0, "--split-seed", 1)
    assert (draws(fixed), stored("fixed", "--epochs", 0)) == ({1}, fixed)
    assert "--split-seed 1" in commands.reproduction("fixed", fixed)
    assert "--split-seed" not in commands.reproduction("varied", varied)
    crossed = stored("crossed", "--epochs", 0, "--shot-draws", 2)
    assert (crossed.vary_shots, crossed.shot_draws) == (False, 2)
