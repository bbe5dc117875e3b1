"""What held-out answers say: each class's scores, suspect labels, advice, and comparisons."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from scipy.special import softmax

from search.records import Evaluation
from search.render import advice
from search.render.evaluation_answer import Evaluated, evaluation_answer
from search.render.report import draw_report
from search.requests.models import EvaluateRequest
from search.results.pairing import paired
from search.results.review import Review, as_accuracy
from tests.support.folders import write_noise
from trainers.validation.calibration import confidences
from trainers.validation.expectation import Expectation, balanced
from trainers.validation.folds import NO_FOLD
from trainers.validation.marks import Marks


def review_of(labels, predicted, groups=None, folds=None, **more):
    labels, predicted, rows = np.array(labels), np.array(predicted), np.arange(len(labels))
    groups = rows if groups is None else np.array(groups)
    folds = groups % 5 if folds is None else np.array(folds)
    usual = {"confidences": None, "files": [f"/photos/{row}.png" for row in rows]}
    return Review(
        class_names=[f"c{label}" for label in range(max(*labels, *predicted) + 1)],
        marks=Marks(labels, groups, folds, labels == predicted),
        predicted=predicted,
        **usual | more,
    )


def test_recall_and_precision_are_counted_and_a_scene_is_one_observation():
    labels, predicted = [0] * 40 + [1] * 10 + [2], [0] * 30 + [1] * 20 + [0]
    rows = {row.name: row for row in review_of(labels, predicted).classes}
    assert vars(rows["c0"].recall) == pytest.approx(  # Wilson's, as scipy gives it
        {"value": 75, "low": 59.81, "high": 85.81}, abs=0.01
    )
    assert [rows[name].precision.value for name in ("c0", "c1")] == pytest.approx([3000 / 31, 50])
    assert (rows["c2"].precision, rows["c2"].mistakes, rows["c1"].recall.high) == (None, 1, 100)
    in_bursts = review_of(labels, predicted, groups=np.arange(51) // 10).classes[1]
    assert (in_bursts.groups, in_bursts.recall.low < 35) == (4, True)


@pytest.mark.parametrize("kept", [0.2, 0.6, 1.0])
def test_the_small_classes_recalls_average_to_their_estimate_and_stay_percentages(kept):
    labels = np.repeat(np.arange(7), [90, 90, 90, 10, 10, 10, 2])
    marks = review_of(labels, np.where(np.isin(labels, [3, 6]), 0, labels)).marks
    expectation = Expectation(marks, [(3, [0.1, 0.6, 1.0] * 2, [kept] * 6)])
    recalls = [share.mean for share in expectation.steadied.values()]
    assert fmean(recalls) == pytest.approx(expectation.small.mean)
    assert 0 <= recalls[0] < recalls[1] <= 1
    review = replace(review_of(labels, labels), marks=marks, steadied=expectation.steadied)
    assert {row.name: row.recall.low for row in review.classes}["c3"] == 0


def test_confusions_go_by_their_share_of_the_class():
    labels, predicted = [0] * 100 + [1] * 4, [0] * 90 + [1] * 10 + [0, 0, 1, 1]
    found = review_of(labels, predicted).confusions
    assert [(kind.label, len(kind.rows), kind.share) for kind in found] == [(1, 2, 50), (0, 10, 10)]


def test_changed_labels_are_the_first_suspects_and_hard_images_are_mostly_spared():
    rng, truth = np.random.default_rng(0), np.arange(2000) % 8
    logits = 2.5 * (3 * np.eye(8)[truth] + rng.normal(size=(2000, 8)))
    labels = truth.copy()
    labels[:100] = (truth[:100] + rng.integers(1, 8, 100)) % 8
    scores = confidences(logits, labels)
    assert scores[:, 0] == pytest.approx(softmax(logits, axis=1)[np.arange(2000), labels])
    review = review_of(labels, logits.argmax(axis=1), confidences=scores)
    assert sum(row < 100 for row in review.suspects[:150]) >= 80
    hard = np.flatnonzero(logits.argmax(axis=1) != truth)
    assert np.isin(hard[hard >= 100], review.suspects).mean() < 0.5


def test_advice_names_small_weak_and_alike_classes_only_where_the_data_shows_them():
    labels = np.repeat(np.arange(4), [100, 100, 100, 5])
    predicted = np.where(np.arange(305) < 40, 1, labels)
    review = review_of(labels, predicted)
    small, weak = advice.on_photos(review, "Add")
    assert (small, weak.endswith(": c0 (60%).")) == ("Add: c3 (5 scenes).", True)
    assert "40.0% of c0 is taken for c1." in next(advice.on_likeness(review))

    one_burst = review_of(labels, predicted, groups=np.arange(305).clip(min=39))
    assert list(advice.on_likeness(one_burst)) == []
    faultless = review_of(labels[:300], labels[:300])
    assert [text[:21] for text in advice.on_photos(faultless, "")] == ["No class needs photos"]


def test_a_lead_is_paired_by_content_and_counts_a_scene_once():
    labels, rows = np.arange(200) // 100, np.arange(200)
    worse = np.where(rows < 10, 1, labels)
    ours = review_of(labels, labels, hashes=list(map(str, rows)))
    theirs = review_of(labels[::-1], worse[::-1], hashes=list(map(str, rows[::-1])))
    gain = paired(ours, theirs, "b").gain
    assert (gain.value, gain.low > 0) == (5, True)
    assert next(advice.on_rival(paired(theirs, ours, "a"))).startswith("It is worse than a: -5.0")

    in_bursts = paired(*(review_of(labels, p, groups=rows // 10) for p in (labels, worse)), "b")
    assert (in_bursts.groups, in_bursts.gain.value, in_bursts.gain.low < 0) == (20, 5, True)


def with_suggestions_taken(review, rows):
    labels = review.marks.labels.copy()
    former = {int(row): int(labels[row]) for row in rows}
    labels[rows] = review.predicted[rows]
    right = labels == review.predicted
    return replace(
        review, marks=replace(review.marks, labels=labels, right=right, relabelled=former)
    )


@pytest.mark.parametrize("taken", [range(400, 414), [*range(100), *range(400, 414)]])
def test_wrong_suggestions_do_not_raise_an_intervals_lower_end_in_uneven_classes(taken):
    true = review_of([0] * 400 + [1] * 40, [1] * 100 + [0] * 314 + [1] * 26)
    fixed = with_suggestions_taken(true, list(taken))
    before, after = (as_accuracy(balanced(review.marks)) for review in (true, fixed))
    assert after.value > before.high
    assert after.low == pytest.approx(before.low, abs=0.1)
    lows = [{row.name: row.recall.low for row in review.classes} for review in (true, fixed)]
    assert lows[1] == pytest.approx(lows[0])


def test_a_model_does_not_beat_its_equal_by_having_its_own_mistakes_relabelled():
    labels, rows = np.arange(400) % 2, np.arange(400)
    ours, theirs = (review_of(labels, labels ^ (rows // 100 == part)) for part in (0, 1))
    fixed = with_suggestions_taken(ours, rows[:100])
    assert paired(fixed, theirs, "b").gain.low == paired(ours, theirs, "b").gain.low < 0
    assert paired(theirs, fixed, "a").gain.high > 0


def test_only_images_that_both_held_out_under_one_label_are_compared():
    labels, rows = np.arange(100) // 50, np.arange(100)
    ours = review_of(labels, labels, groups=np.where(rows < 10, 0, rows))
    relabelled = np.where(rows == 20, 1, labels)[:90]
    # They have split the first scene, have not scored one image, and lack the last ten.
    theirs = review_of(relabelled, relabelled, folds=np.where(rows == 30, NO_FOLD, rows % 5)[:90])
    found = paired(ours, theirs, "b")
    assert (found.images, found.relabelled, found.seen) == (78, 1, 11)
    apart = paired(ours, replace(theirs, files=[f"/other/{row}" for row in range(90)]), "b")
    assert next(advice.on_rival(apart)).startswith("It cannot be compared with b")


def test_thousands_of_classes_and_mistakes_make_a_small_page_and_whole_files():
    photo = str(next(write_noise("photos", {"a": 1}).glob("*/*")).absolute())
    labels = np.arange(9000) // 3
    is_wrong = np.arange(9000) % 3 == 0
    scores = np.where(is_wrong[:, None], [0.01, 0.9], [0.9, 0.9])
    predicted = np.where(is_wrong, (labels + 1) % 3000, labels)
    review = review_of(labels, predicted, confidences=scores, files=[photo] * 9000)
    lists = dict.fromkeys(["classes", "confusions", "left_out", "unscored"], ())
    overall = {"accuracy": 67, "balanced_accuracy": 67, "balanced_interval": (66, 68)}
    summary = Evaluation(images=9000, seen_in_training=0, is_on_seen=False, **lists, **overall)
    subject = Evaluated(EvaluateRequest("model", "photos"), review, summary, None, True, 0)
    files = draw_report(evaluation_answer(subject)).files
    assert files["index.html"].count(b"<img") < 400
    assert len(files["index.html"]) < 10**6
    for name in ("suspects.csv", "mistaken.csv", "tables/classes.csv"):
        assert len(files[name].splitlines()) == 3001
