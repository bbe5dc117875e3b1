"""The report's figures, where a benchmark has many methods, budgets or sessions."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

import search
from search.render import accuracy_figures, model_figures, rankings
from search.render.answer import Missing
from search.render.style import SETTINGS, legend_beside, panels, series
from search.render.subject import Subject
from search.render.trade_off_figure import trade_offs
from search.results.results import read_results
from storage.claims import Claim
from storage.database import Database
from tests.support import scripted
from tests.support.jobs import ON_CIFAR

METHODS = ["joint", "joint-paper", "ldam", "prototype", "cec", "fact", "teen", "s3c", "warp"]
METHODS += ["savc", "limit", "yourself"]


@pytest.fixture(autouse=True)
def _as_in_a_report(monkeypatch):
    """Give scripted results what figures draw: a time, a curve, and an FSCIL run's sessions."""
    complete = Claim.complete

    def completed(self, value, result, *rest):
        last = result["sessions"][0]
        if self.spec.get("sessions") == "all":
            result["sessions"] = [
                last | {"session": n, "acc": last["acc"] + 20 / (n + 1), "task_acc": [50] * (n + 1)}
                for n in range(last["session"] + 1)
            ]
        base, new = last["base_acc"], last["inc_acc"] or 0
        result["trade_off"] = [[0, new + 20], [base, new], [base + 10, 0]]
        result["train_seconds"] = base * self.spec["experiment"]["epochs"]
        return complete(self, value, result, *rest)

    monkeypatch.setattr(Claim, "complete", completed)
    with matplotlib.rc_context(SETTINGS):
        yield


def finished(accuracy, name="b"):
    scripted.work_off(accuracy)
    with Database() as db:
        return Subject(read_results(db, name))


def laid_out(figure):
    figure.draw_without_rendering()
    return figure


def has_legends_inside(figure):
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    boxes = [legend.get_window_extent() for legend in legends]
    corners = [corner for box in boxes for corner in box.corners()]
    is_apart = not any(a.overlaps(b) for a, b in pairwise(boxes))
    return bool(boxes) and is_apart and all(figure.bbox.contains(*corner) for corner in corners)


def has_ticks_apart(axes):
    return all(
        len(labels) > 3
        and not any(
            a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels)
        )
        for labels in (axes.get_xticklabels(), axes.get_yticklabels())
    )


def looks(figure):
    """Return each label's colours and markers, in whichever panel."""
    found = {}
    for line in (line for axes in figure.axes for line in axes.get_lines()):
        if not line.get_label().startswith("_child"):
            found.setdefault(line.get_label(), set()).add((line.get_color(), line.get_marker()))
    return found


def test_twelve_methods_keep_their_colours_at_two_budgets_and_their_legend_fits():
    def accuracy(job, recipe):
        if recipe.method == "ldam" and job.experiment.epochs == 2 and job.kind == "joint":
            return None  # its missing row must not shift the colours of the others
        own = 20 + sum(map(ord, recipe.method)) % 40 + 3 * job.experiment.epochs
        return own + 10, own - 15

    search.benchmark(METHODS, name="b", epochs=[2, 4], seeds=[1], workers=0)
    subject = finished(accuracy)
    draws = (accuracy_figures.by_session, accuracy_figures.by_time, trade_offs)
    sessions, *others = figures = [laid_out(draw(subject).figure) for draw in draws]

    assert all(map(has_legends_inside, figures))
    assert [axes.get_title() for axes in sessions.axes] == ["2 epochs", "4 epochs"]
    assert [len(axes.get_lines()) for axes in sessions.axes] == [11, 12]
    wanted = looks(sessions)
    assert {name: len(own) for name, own in wanted.items()} == dict.fromkeys(METHODS, 1)
    assert len({colour for ((colour, _),) in wanted.values()}) == 12
    assert [looks(figure) for figure in others] == [wanted, wanted]

    Path("published.csv").write_text("method,score\nTEEN,52\nLIMIT,51")
    ranks = rankings.rank_shift(replace(subject, against="published.csv")).figure
    assert [{(line.get_color(), line.get_marker())} for line in ranks.axes[0].get_lines()] == [
        wanted["teen"],
        wanted["limit"],
    ]


def test_a_method_has_the_users_name_and_one_colour_in_the_figures_of_rows_and_of_trials():
    search.benchmark(["joint", "joint-paper", "teen"], name="b", seeds=[1], tune=2, workers=0)
    names = {"teen": "TEEN (α)", "joint-paper": "Kim", "joint": "Plain"}
    subject = replace(finished(lambda job, recipe: 30 + len(recipe.method)), aliases=names)
    wanted = looks(accuracy_figures.by_session(subject).figure)
    assert [*wanted] == [*names.values()]
    for draw in (accuracy_figures.base_against_new, accuracy_figures.expected_best, trade_offs):
        assert looks(draw(subject).figure) == wanted, draw
    (axes,) = accuracy_figures.top_trials(subject).figure.axes
    ticks = [tick.get_text() for tick in axes.get_yticklabels()]
    styles = [{(line.get_color(), line.get_marker())} for line in axes.get_lines()[::2]]
    assert dict(zip(ticks, styles, strict=True)) == wanted


def test_twenty_methods_have_twenty_colours():
    assert len({series(number)["color"] for number in range(20)}) == 20


def test_the_ranks_have_each_row_under_its_label_and_at_the_budget_that_was_named():
    search.benchmark(["teen", "cec"], name="b", seeds=[1], epochs=[1, 2], workers=0)
    subject = finished(lambda job, recipe: len(recipe.method) + 20 * job.experiment.epochs)
    Path("published.csv").write_text("method,acc_last\nOurs,52\nCEC,51")
    subject = replace(subject, aliases={"teen, 1 epoch": "Ours"}, against="published.csv")
    scores = {row.name: row.mean("acc_last") for row in subject.rows}
    sides = rankings.rank_shift(subject).figure.axes
    assert [[tick.get_text() for tick in axes.get_yticklabels()] for axes in sides] == [
        ["1. Ours (52.0)", "2. cec (51.0)"],
        [f"1. cec ({scores['cec, 2 epochs']:.1f})", f"2. Ours ({scores['teen, 1 epoch']:.1f})"],
    ]


def test_rows_that_lack_a_session_have_a_gap_in_their_curve_and_a_place_in_the_time_figure():
    def accuracy(job, recipe):
        return None if recipe.method == "ldam" and job.sessions == 1 else 40

    search.benchmark(["joint", "ldam"], name="b", seeds=[1], workers=0)
    subject = finished(accuracy)
    whole, broken = accuracy_figures.by_session(subject).figure.axes[0].get_lines()
    assert [np.isnan(line.get_ydata()).tolist() for line in (whole, broken)] == [
        [False, False, False],
        [False, True, False],
    ]
    for axes in accuracy_figures.by_time(subject).figure.axes:
        points = {line.get_label(): len(line.get_xdata()) for line in axes.get_lines()}
        assert points == {"joint": 1, "ldam": 1}


@pytest.mark.parametrize("per_panel", [False, True])
def test_a_figure_grows_to_hold_a_long_legend(per_panel):
    figure, grid = panels(2, 1, 3)
    for axes in grid[: 1 + per_panel]:
        for number in range(15):
            axes.plot([0, 1], label=f"{number}. cmo+balanced-softmax+imbsam+whitened+offset")
        legend_beside(figure, axes, per_panel=per_panel)
    assert has_legends_inside(laid_out(figure))


def test_the_ticks_of_81_sessions_stand_apart(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (82, 2, 12, 8, 8), np.uint8)
    for label, split, number in np.ndindex(pixels.shape[:3]):
        if number < (1 if split else 12 if label < 2 else 6):
            folder = Path("images", ("train", "test")[split], f"{label:02}")
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[label, split, number]).save(folder / f"{number}.png")
    split = {"dataset": "images", "base_classes": 2, "ways": 1, "shots": 1, "validation": "spare"}
    search.benchmark(["prototype", "teen"], name="b", seeds=[1], workers=0, **split)
    monkeypatch.setattr(scripted, "SIZES", (2, *[1] * 80))
    subject = finished(lambda job, recipe: 30 + len(recipe.method))

    (axes,) = laid_out(accuracy_figures.by_session(subject).figure).axes
    assert len(axes.get_lines()[0].get_xdata()) == 81
    assert has_ticks_apart(axes)

    features = [[*own] for own in np.random.default_rng(0).normal(size=(3, 80, 6, 2))]
    likeness = model_figures._draw_similarity({"ldam": 1, "joint": 0}, range(1, 81), features)
    assert all(map(has_ticks_apart, laid_out(likeness.figure).axes[:2]))


def test_the_papers_own_table_is_never_drawn_as_the_earlier_ranking():
    search.benchmark(["teen", "cec"], name="b", seeds=[1], workers=0)
    subject = finished(lambda job, recipe: 40)

    experiment = subject.study.experiment.model_copy(update=ON_CIFAR)

    class OnCifar(Subject):
        study = subject.study.model_copy(update={"experiment": experiment})

    with pytest.raises(Missing, match="published score"):
        rankings.rank_shift(OnCifar(subject.results))
