"""Class orders and shot draws, crossed with seeds."""

import shlex
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import search
from benchmarks import coverage
from search.render import commands, row_tables
from search.render.sentences import difference
from search.render.subject import Subject
from search.results.intervals import estimate
from search.results.results import read_results
from spaces.runs import Replicate
from storage.database import Database
from tests.support.folders import without_lists, write_noise
from tests.support.jobs import digits, make_job
from tests.support.scripted import work_off
from tests.support.studies import jobs_of
from trainers.data.replicates import can_reorder_base, replicated
from trainers.validation.session_data import SessionData

CROSSED = {"name": "b", "class_orders": 2, "shot_draws": 3, "workers": 0}


def rearranged(class_order=1, shot_draw=1, reorders_base=True):
    experiment = make_job(digits()).experiment.in_order(class_order, reorders_base)
    return replicated(digits(), experiment.with_draw(shot_draw)), experiment


def shots_of(dataset):
    new = enumerate(dataset.class_names[6:], start=6)
    return {
        name: set(np.flatnonzero(dataset.listed & (dataset.train.labels == n))) for n, name in new
    }


def test_a_draw_changes_the_shots_and_nothing_of_the_base_session():
    assert rearranged()[0] is digits()
    for order in (1, 2):
        datasets = [rearranged(order, draw) for draw in (1, 2)]
        first, second = (SessionData(*each, "test") for each in datasets)
        assert first.training_images(0).fingerprint() == second.training_images(0).fingerprint()
        assert first.held_out.fingerprint() == second.held_out.fingerprint()
        shots = [shots_of(dataset) for dataset, _ in datasets]
        assert all(len(rows) == 5 and rows != shots[0][name] for name, rows in shots[1].items())


def test_an_order_changes_the_base_classes_and_keeps_each_images_class_and_each_draw():
    (own, _), (other, _) = rearranged(1, 2), rearranged(2, 2)
    assert set(other.class_names[:6]) != set(own.class_names[:6])
    for ours, theirs in ((own.train, other.train), (own.read_test(), other.read_test())):
        names = np.take(own.class_names, ours.labels), np.take(other.class_names, theirs.labels)
        assert np.array_equal(*names)
    assert other.listed[other.train.labels < 6].all()
    staying = shots_of(own).keys() & shots_of(other).keys()
    assert staying
    assert all(shots_of(own)[name] == shots_of(other)[name] for name in staying)


def test_orders_of_the_new_classes_alone_all_differ_and_run_out():
    orders = {rearranged(number, reorders_base=False)[0].class_names for number in range(1, 7)}
    assert (len(orders), {names[:6] for names in orders}) == (6, {tuple("012345")})
    with pytest.raises(search.InputError, match=r"4 new classes .* only 6 ways"):
        rearranged(7, reorders_base=False)


def test_the_base_classes_stay_if_a_new_class_is_small_or_untested():
    data = digits()
    kept = data.listed | (data.train.labels < 9) | (np.arange(len(data.train)) < 300)
    small = replace(data, train=data.train.take(kept), listed=data.listed[kept])
    test = data.read_test()
    untested = replace(data, read_test=lambda: test.take(test.labels < 9))
    assert list(map(can_reorder_base, (data, small, untested))) == [True, False, False]


def base_models():
    """Count the queued jobs that read no real shot, by kind."""
    specs = [job.spec for job in jobs_of("b")]
    return Counter(
        "stage" if spec["kind"] == "stage" else spec["sessions"]
        for spec in specs
        if spec["split"] == "validation" or spec.get("sessions", 0) == 0
    )


def test_two_orders_by_three_draws_train_each_base_model_once():
    asked = {"seeds": 1, "validation": "rehearsal", **CROSSED}
    cost = search.benchmark("joint,teen+offset", dry_run=True, **asked | {"workers": 1})
    search.benchmark("joint,teen+offset", **asked)
    # In each order: a first stage for the test and one for the rehearsal, joint training's
    # session 0, and each method's rehearsal.
    assert base_models() == {"stage": 2 * 2, 0: 2, "last": 2 * 2}
    assert cost.stages[0].trainings == 2 * (1 + 1 + 3 * 2)


def test_orders_of_the_new_classes_alone_share_their_base_model_too(cli, monkeypatch):
    monkeypatch.setattr("search.planning.replicates.can_reorder_base", lambda _: False)
    flags = ("--methods", "joint,teen", "--seeds", 1, "--validation", "rehearsal", "--workers", 0)
    output = cli("benchmark", "--name", "b", "--class-orders", 3, *flags)
    assert "3 orders of the new classes alone" in output.err
    assert base_models() == {"stage": 2, 0: 1, "last": 2}


def test_draws_are_refused_where_the_shots_are_all_the_images(folder):
    with pytest.raises(search.InputError, match="nothing to draw from"):
        search.benchmark("teen", dataset=without_lists(folder), shot_draws=2, workers=0)


def with_patients(patient_of):
    """Write 5 classes of 12 training and 2 test images, and a table that names their patients."""
    rows = ["path,label,split,patient"]
    for file in sorted(write_noise("data", dict.fromkeys("abcde", 14)).glob("*/*")):
        label, number = file.parent.name, int(file.stem[-2:])
        split, patient = ("train", patient_of(label, number)) if number < 12 else ("test", number)
        rows.append(f"{file.relative_to('data')},{label},{split},{label}{patient}")
    Path("data/table.csv").write_text("\n".join(rows))
    return {"dataset": "data/table.csv", "base_classes": 3, "ways": 1, "name": "b", "workers": 0}


def test_a_class_of_one_patient_never_becomes_a_base_class():
    asked = with_patients(lambda label, number: 0 if label == "e" else number)
    search.benchmark("teen", class_orders=2, **asked)
    assert not any(job.spec["experiment"]["reorders_base"] for job in jobs_of("b"))


def test_a_draw_that_cannot_be_split_is_refused_before_anything_is_stored():
    asked = with_patients(lambda label, number: number % 3) | {"shots": 2, "validation": "shots"}
    with pytest.raises(search.InputError, match=r"with shot draw \d+: Leaving shots out needs two"):
        search.benchmark("teen", shot_draws=10, **asked)
    assert not search.status()


def test_an_interval_counts_each_axis_by_its_levels_and_not_by_its_runs():
    by_order = [40.0, 50.0, 45.0]
    runs = [Replicate(*place) for place in product((1, 2), range(3), range(4))]
    found = estimate({run: by_order[run.class_order] for run in runs})
    assert found.interval == pytest.approx(stats.ttest_1samp(by_order, 0).confidence_interval())
    assert (found.seeds, found.class_orders, found.shot_draws) == (2, 3, 4)

    tied = estimate({Replicate(n, 1, n): value for n, value in enumerate(by_order)})
    assert (tied.interval, tied.axes) == (pytest.approx(found.interval), ("seeds", "shot draws"))


def test_the_crossed_interval_holds_the_truth_where_independent_runs_would_not():
    world = coverage.CROSSED_WORLDS["orders matter"]
    rows = list(coverage.simulate(world, 10, seeds=2, repeats=300, orders=3, draws=2))
    assert min(row["coverage"] for row in rows) >= 94
    assert max(row["false_winners"] for row in rows) <= 6
    assert min(row["coverage_as_independent"] for row in rows) < 90


def scripted(job, recipe):
    replicate = Replicate.of_job(job.model_dump())
    return 40 + (recipe.method == "teen") * (10 + 2 * replicate.class_order + replicate.shot_draw)


def test_tables_sentences_and_json_say_what_their_intervals_cover(cli):
    search.benchmark("teen,prototype", seeds=[1, 2], validation="rehearsal", **CROSSED)
    work_off(scripted)
    teen = cli("best", "b", "--json").json["benchmark"][0]
    score = teen["metrics"]["acc_last"]
    half = np.hypot(stats.t.ppf(0.975, 1) * 1, stats.t.ppf(0.975, 2) / 3**0.5)
    assert score.pop("interval") == pytest.approx([55 - half, 55 + half])
    assert score == {"mean": 55, "seeds": 2, "class_orders": 2, "shot_draws": 3}
    assert teen["seeds"] == [1, 2]
    assert "(95% over seeds, class orders and shot draws)" in " ".join(cli("best", "b").out.split())

    with Database() as db:
        subject = Subject(read_results(db, "b"))
        text = difference(subject, *subject.rows)
        for table in (row_tables.comparison, row_tables.costs):
            assert "Intervals cover seeds, class orders and shot draws." in table(subject).caption
        # A rehearsal reads no shot.
        assert "Intervals cover seeds and class orders." in row_tables.validation(subject).caption
    assert "95% over seeds, class orders, shot draws and images" in text


def test_repeating_the_command_adds_orders_and_draws_to_every_seed(cli):
    search.benchmark("teen", seeds=1, name="b", workers=0)
    work_off(scripted)
    first = {job.id for job in jobs_of("b")}
    asked = ("benchmark", "--methods", "teen", "--name", "b", "--workers", 0)
    assert "adds --class-orders 2." in cli(*asked, "--seeds", 1, "--class-orders", 2).err
    assert "adds --seeds 2 --shot-draws 3." in cli(*asked, "--seeds", 2, "--shot-draws", 3).err
    work_off(scripted)
    with Database() as db:
        results = read_results(db, "b")
        (row,) = results.comparison.candidates
    assert {o.replicate for o in row.outcomes} == set(product((1, 2), (1, 2), (1, 2, 3)))
    assert row.outcomes[0].last_job.id in first

    again = shlex.split(commands.reproduction("again", results.definition))[1:]
    assert cli(*again, "--workers", 0).code == 0
    assert search.status("again")[0].waiting == 0  # every run is reused
    assert len(search.trials("again")) == len(search.trials("b"))
    assert "at most 10000 runs" in cli(*asked, "--seeds", 1, "--shot-draws", 5000).err

    search.benchmark("teen", name="tied", vary_shots=True, workers=0)
    with pytest.raises(search.InputError, match="takes no --shot-draws"):
        search.benchmark("teen", name="tied", shot_draws=2, workers=0)


def test_a_trained_run_repeats_alone_and_its_classes_are_not_pooled_with_another_orders(folder):
    small = {"dataset": folder, "backbone": "resnet8", "epochs": 1, "device": "cpu"}
    asked = CROSSED | small | {"shot_draws": 2, "workers": 1}
    search.benchmark("joint,prototype", seeds=1, **asked)
    with Database() as db:
        subject = Subject(read_results(db, "b"))
        joint, prototype = subject.rows
        gain = subject.results.comparison.gain(joint, prototype, "aacc")
        classes = row_tables.per_class(subject)
    assert gain.interval[0] < gain.over_images[0] < gain.over_seeds.mean
    runs = {outcome.replicate: outcome for outcome in prototype.outcomes}
    assert len({str(outcome.metrics) for outcome in runs.values()}) == 4

    alone = search.run("prototype", class_order=2, shot_draw=2, save="model", **small)
    assert alone.metrics == runs[1, 2, 2].metrics
    assert list(search.load_model("model").class_names) == runs[1, 2, 2].last["class_names"]
    saved = search.load_model(search.save_model("b", "saved", row="prototype"))
    assert list(saved.class_names) == runs[1, 1, 1].last["class_names"]
    assert runs[1, 1, 1].last["class_names"] != runs[1, 2, 2].last["class_names"]

    assert "class order 1 alone" in classes.caption
    new = [float(row[-1].value) for row in classes.rows[4:]]
    assert np.mean(new) == pytest.approx(
        np.mean([runs[1, 1, draw].metrics["inc_acc"] for draw in (1, 2)]), abs=0.1
    )


@pytest.mark.parametrize(
    "asked", [{}, {"vary_shots": True}, {"shot_draws": 2}, {"class_orders": 2}]
)
def test_a_standard_dataset_with_other_shots_or_orders_is_a_non_standard_split(asked):
    search.benchmark("teen", name="b", workers=0, **asked)
    with Database() as db:
        study = read_results(db, "b").definition
    standard = study.experiment.model_copy(update={"standard_split": True})
    described = study.model_copy(update={"experiment": standard}).describe()
    assert ("non-standard split" in described) == bool(asked)
