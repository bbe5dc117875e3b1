"""`fit --positive --recall`: a rule that keeps its recall, and that every command follows."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import search
from search.api.saving import write_model
from search.results.fit import FitTrial
from search.results.rule import held_out_odds
from spaces.fit import HEADS
from tests.support.folders import write_class_folders
from tests.support.models import frozen_fit
from trainers.model.exported import OnnxFile, read_picture
from trainers.model.file import TrainedModel
from trainers.model.private_file import read_private
from trainers.model.renewed_rule import with_renewed_rule
from trainers.validation.marks import Marks
from trainers.validation.rule import HeldOutOdds, scenes_needed

POSITIVE = ("digit 3", "digit 8")


def held_out(positives, negatives, copies=1):
    odds = np.repeat([*positives, *negatives], copies)
    is_positive = np.arange(len(odds)) < copies * len(positives)
    return HeldOutOdds(odds[None], is_positive, np.arange(len(odds)) // copies)


def test_a_test_on_as_many_new_images_confirms_the_recall_nineteen_times_in_twenty():
    random, recalls = np.random.default_rng(0), []
    for _ in range(400):
        rule = held_out(random.normal(1, 1, 300), random.normal(-1, 1, 300)).rule(["a"], 95)
        assert rule.is_promised
        recalls.append(np.mean(random.normal(1, 1, 300) >= rule.threshold))
    assert np.mean(np.array(recalls) >= 0.95) >= 0.95
    assert np.mean(recalls) < 0.985  # and it is not by flagging everything


def test_near_copies_do_not_narrow_the_margin():
    positives, negatives = np.linspace(-1, 3, 40), np.linspace(-5, 1, 40)
    once, in_bursts = (held_out(positives, negatives, n).rule(["a"], 95) for n in (1, 10))
    assert (once.is_promised, once.scenes) == (False, 40)
    assert in_bursts == once


def test_a_promise_takes_just_the_scenes_that_the_answer_names():
    needed = scenes_needed(95)
    rules = [held_out(np.ones(n), [-1.0]).rule(["a"], 95) for n in (needed - 1, needed)]
    assert [rule.is_promised for rule in rules] == [False, True]


def test_images_that_cannot_be_held_out_count_as_missed():
    assert not held_out([*np.ones(200), *[np.nan] * 12], [-1.0]).rule(["a"], 95).is_promised
    assert held_out([np.nan], [-1.0]).rule(["a"], 95).false_alarms is None


def test_a_few_clear_images_do_not_make_the_rule_stricter_than_even_odds():
    assert held_out([8.0, 9.0], [-1.0, -2.0]).rule(["a"], 95).threshold == 0


def test_a_head_that_wins_by_one_folds_luck_does_not_set_the_threshold_alone(monkeypatch):
    monkeypatch.setattr(FitTrial, "experiment", "one backbone")
    labels, folds = np.arange(400) // 200, np.arange(400) % 5
    marks, odds = Marks(labels, np.arange(400), folds, np.ones(400, bool)), 10.0 * labels - 5

    def trial(number, loss, without_first_fold, odds):
        result = {"losses_without": [without_first_fold, *[loss] * 4], "mark_odds": odds}
        return FitTrial(SimpleNamespace(id=number, result=result), marks, loss)

    lucky, other = trial(1, 0.1, 0.3, odds), trial(2, 0.2, 0.2, odds - 8 * labels * (folds == 0))
    alone, chosen = (held_out_odds(ts, [1]).rule(["a"], 95) for ts in ([lucky], [lucky, other]))
    assert chosen.threshold < -3 < alone.threshold


@pytest.fixture
def fit(published, monkeypatch):
    monkeypatch.setattr("spaces.fit.HEADS", HEADS[:1])
    photos = write_class_folders("photos", {3: 50, 5: 40, 8: 50, 9: 40})

    def call(save, **options):
        return frozen_fit(photos, published("dinov2"), save, **{"groups": "none"} | options)

    return call


@pytest.mark.slow
def test_predict_evaluate_the_export_and_the_report_follow_the_rule(cli, fit):
    found = fit("model", positive="Digit 8, digit 3")
    assert (found.rule.positive, found.rule.recall, found.rule.is_promised) == (POSITIVE, 95, True)
    assert "Recall: at least 95% of new positive images" in " ".join(found.answer)
    assert search.save_model(found.study, "again").read_bytes() == found.file.read_bytes()
    assert "false-alarms" not in search.report(found.study, out="r").missing
    assert "--recall 95" in Path("r/index.html").read_text()

    unseen = write_class_folders("unseen", dict.fromkeys([3, 5, 8, 9], 30), start=60)
    files, model = sorted(Path(unseen).glob("*/*")), search.load_model("model")
    shares, predictions = model.probabilities(files), model.predict(files, top=2)
    labels, names = [each.label for each in predictions], np.array(model.class_names)
    is_flagged = np.isin(labels, POSITIVE)
    together = shares[:, np.isin(names, POSITIVE)].sum(axis=1)
    assert (is_flagged == (together >= 1 / (1 + np.exp(-model.rule.threshold)))).all()
    assert (names[shares.argmax(axis=1)] != labels).any()
    for each, row in zip(predictions, shares, strict=True):
        assert each.score == pytest.approx(row[model.class_names.index(each.label)])
        assert each.top[0][0] == each.label != each.top[1][0]

    is_positive = np.isin([file.parent.name for file in files], POSITIVE)
    recall = 100 * is_flagged[is_positive].mean()
    assert search.evaluate("model", unseen).rule_scores.recall == pytest.approx(recall)
    said = cli("evaluate", "model", unseen).out
    assert f"Recall: {recall:.1f}% of 60 positives." in said
    assert "follow the model's rule" in said
    Path("plain").write_bytes(TrainedModel.load(Path("model"), "cpu").with_rule(None).to_bytes())
    ruled, plain = (search.evaluate(file, unseen, groups="none") for file in ("model", "plain"))
    assert ruled.accuracy != plain.accuracy
    assert (ruled.suspects, ruled.advice) == (plain.suspects, plain.advice)

    exported = OnnxFile(search.export("model", "model.onnx"))
    _, numbers, unknown = exported.run(np.stack(list(map(read_picture, files))))
    assert np.mean(names[numbers] == labels) >= 0.98
    assert np.mean(unknown == [p.unknown for p in model.predict(files, unknown=0.05)]) >= 0.98


@pytest.mark.slow
def test_learning_renews_a_promise_or_withdraws_it(fit):
    first, said = fit("model", positive=POSITIVE), []
    search.learn("model", write_class_folders("more", {2: 9}), "grown", on_learned=said.append)
    assert said[0].rule == search.load_model("grown").rule
    assert said[0].rule.is_promised
    assert said[0].rule.threshold != first.rule.threshold

    Path("fixes").mkdir()
    Path("photos/digit 8").rename("fixes/digit 9")
    search.learn("model", "fixes", "fewer", on_learned=said.append)
    assert (said[1].rule.positive, said[1].rule.is_promised) == (("digit 3",), False)
    assert "too few photos to promise a recall of 95%" in " ".join(said[1].answer)

    Path("photos/digit 3").rename("fixes/digit 5")
    search.learn("model", "fixes", "none", on_learned=said.append)
    assert (said[2].rule, "The rule is gone" in said[2].answer[-1]) == (None, True)

    model = replace(TrainedModel.load(Path("model"), "cpu"), known=read_private(Path("model")))
    experiment = model.card.experiment.model_copy(update={"finetune": "full"})
    tuned = replace(model, card=model.card.model_copy(update={"experiment": experiment}))
    rule = with_renewed_rule(tuned).card.rule
    assert (rule.threshold, rule.is_promised) == (first.rule.threshold, False)


def test_a_new_name_changes_neither_the_threshold_nor_the_promise(fit):
    rule = replace(fit("fitted", positive="digit 3").rule, threshold=-1.5)  # as another head's fold
    model = replace(TrainedModel.load(Path("fitted"), "cpu"), known=read_private(Path("fitted")))
    write_model(model.with_rule(rule), Path("model"))
    renamed = search.learn("model", save="renamed", rename="digit 3=three")
    assert search.load_model(renamed).rule == replace(rule, positive=("three",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 95}, "needs --positive"),
        ({"positive": ","}, "needs --positive"),
        ({"positive": "digit 3", "recall": 0.95}, "give a percentage"),
        ({"positive": "digit 3", "recall": 100}, "give a percentage"),
        ({"positive": "digit 4"}, "no such class"),
        ({"positive": [f"digit {n}" for n in (3, 5, 8, 9)]}, "every class"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(fit, options, message):
    with pytest.raises(search.InputError, match=message):
        fit("model", **options)
