"""`search fit`: what it tries, what it chooses, and whether its estimate is honest."""

import html
import shlex
import shutil
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import search
from search.planning.fit_plan import tuning_seconds
from search.planning.fits import draft_fit
from search.requests.durations import seconds_in, spelled_time
from search.requests.fit import FitRequest
from search.results.fit import as_accuracy, choose, is_better
from spaces.fit import HEADS
from storage.database import Database
from tests.support.folders import write_class_folders
from tests.support.manual import follow_commands, follow_python
from trainers.heads.head import TrainingFeatures
from trainers.model.classifier import as_stored
from trainers.run.costs import FINETUNE_OVERHEAD, fit_seconds
from trainers.run.job import LocalContext
from trainers.run.probe import Probe
from trainers.run.start import TUNING
from trainers.runtime.results import RIGHT, WRONG
from trainers.validation.expectation import Expectation
from trainers.validation.folds import assign_folds, leaving_out
from trainers.validation.marks import Marks
from trainers.validation.stand_ins import stand_in_accuracies
from trainers.validation.tuner import tune_bonus

SIZES = {0: 40, 1: 30, 2: 25, 3: 8, 4: 5, 5: 2, 6: 1}
HOSTILE = "<b>=$x_1$"


@pytest.fixture
def photos():
    return write_class_folders("photos", SIZES)


@pytest.fixture
def fit(published, seconds_per_image):
    """With time for the frozen stage alone, unless the test gives more."""
    seconds_per_image(1)

    def call(photos, **options):
        usual = {"backbone": published("resnet"), "time": "10m", "workers": 1}
        return search.fit(photos, **usual | options)

    return call


def write_noise(root, classes, count, copies=1):
    random = np.random.default_rng(0)
    for label in range(classes):
        (folder := Path(root) / f"class {label}").mkdir(parents=True)
        for number in range(count):
            image = Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8))
            for copy in range(copies):
                image.save(folder / f"{number}-{copy}.png")
    return root


@pytest.mark.slow
def test_the_engineers_walk_through(cli, photos, published, seconds_per_image):
    seconds_per_image(1)
    write_class_folders("unseen", dict.fromkeys(SIZES, 20), start=50)
    write_class_folders("inbox", {0: 2, 9: 2}, start=80)
    write_class_folders("more", {7: 5, 5: 3}, start=90)
    for folder in ("photos", "unseen"):
        for digit, name in {1: "crack", 2: "dent", 4: HOSTILE}.items():
            Path(folder, f"digit {digit}").rename(Path(folder, name))
    Path("photos/crack/000.png").rename("photos/dent/misfiled.png")
    Path("fixes.csv").write_text("path,label\nphotos/dent/misfiled.png,crack\n")
    smaller = {
        "--time 10m": f"--time 10m --workers 1 --backbone {published('resnet')}",
    }
    outputs = follow_commands(cli, "models.md", smaller)
    _, first, fixed, fitted, compared, scored, _, _, labelled, *_ = outputs

    assert "Check the labels first" in first.out
    assert "Replaced the label dent by crack on 1 image." in fixed.err
    assert "photos-fit: " in compared.out
    assert "Not measured, as they have only one image: digit 6." in fitted.out
    assert "Retraining the backbone was not tried: it needs --time" in fitted.out
    page = html.unescape(Path("report/index.html").read_text())
    assert all(line.removesuffix(":") in page for line in fitted.out.splitlines())
    assert HOSTILE in page
    assert "<b>" not in Path("report/index.html").read_text()
    assert "% of 140 images" in scored.out
    assert labelled.out.splitlines()[0] == "path,label,score,unknown"
    for stray in (".DS_Store", "._photo.jpg", "Thumbs.db"):
        Path("inbox", stray).write_text("no image")
    deployed = follow_python("models.md")
    (found,) = search.predict("final.safetensors", deployed["file"])
    assert deployed["facts"]["class_names"][deployed["label"][0]] == found.label
    assert search.load_model("grown.safetensors").class_names[-1] == "digit 7"


def test_a_fit_is_a_study_that_other_workers_finish_and_that_never_trains_twice(
    cli, fit, photos, url
):
    queued = fit(photos, workers=0, storage=url)
    assert (queued.name, Path("model.safetensors").exists()) == ("photos-fit", False)
    assert cli("worker", "--exit-when-idle", "--storage", url).code == 0
    found = fit(photos, storage=url)
    trials = search.trials("photos-fit", storage=url)
    assert [(trial.state, trial.attempts) for trial in trials] == [("COMPLETE", 1)] * 12

    best = search.best("photos-fit", storage=url)
    assert best.metrics["log_loss"] == min(trial.metrics["log_loss"] for trial in trials)
    assert best.value == pytest.approx(found.accuracy.value)
    assert best.interval == (found.accuracy.low, found.accuracy.high)
    assert found.head in cli("trials", "photos-fit", "--storage", url).out
    again = search.save_model("photos-fit", "again.safetensors", storage=url)
    assert again.read_bytes() == found.file.read_bytes()


def test_other_images_make_another_fit_and_a_taken_name_is_refused(cli, fit, photos):
    fit(photos, workers=0)
    assert fit(photos, workers=0).name == "photos-fit"
    write_class_folders(photos, {5: 1}, start=60)
    assert fit(photos, workers=0).name == "photos-fit-2"
    with pytest.raises(search.InputError, match="was started on other images"):
        fit(photos, name="photos-fit")
    for command, cause in [
        ("start --taxonomy reweighting --name photos-fit", "--name"),
        ("benchmark --methods study:photos-fit", "is a fit"),
        ("best photos-fit --recipe recipe.toml", "photos-fit"),
    ]:
        refused = cli(*command.split())
        assert (refused.code, cause in refused.err) == (2, True), refused.err


def test_the_reports_command_resumes_the_same_fit(cli, fit, photos):
    fit(photos, time="9m", image_size=24, workers=0)
    assert "has not finished" in cli("report", "photos-fit", "--out", "out").out
    page = html.unescape(Path("out/index.html").read_text())
    command = shlex.split(page[page.rindex("search fit ./photos") :].partition("<")[0])
    assert cli(*command[1:], "--workers", 0).code == 0
    assert [study.name for study in search.status()] == ["photos-fit"]


def test_the_estimate_holds_on_other_images_and_a_test_folder_stays_shut(fit):
    train = write_class_folders("photos/train", dict.fromkeys(range(6), 80), step=2)
    write_class_folders("photos/test", dict.fromkeys(range(6), 80), start=1, step=2)
    # The test folder has the same writers. In their order, the folds would estimate new ones.
    numbers = np.random.default_rng(0).permutation(480)
    for file, number in zip(sorted(train.glob("*/*")), numbers, strict=True):
        file.rename(file.with_stem(f"shuffled {number}"))
    Path("photos/test/digit 0/bad.png").write_text("")
    found = fit("photos")
    scores = search.evaluate(found.file, "photos/test", skip_bad=True)
    assert (found.small, sum(own.images for own in found.classes)) == (None, 480)
    assert 60 < found.accuracy.low < scores.balanced_accuracy < found.accuracy.high


def test_frames_of_one_scene_do_not_flatter_the_estimate():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(4), 50)
    scenes = np.repeat(random.normal(size=(20, 200)), 10, axis=0)
    frames = as_stored(torch.tensor(scenes + 0.1 * random.normal(size=scenes.shape)))

    def accuracy_in(order):
        folds = assign_folds(random.permutation(200), labels[order])
        rounds = list(leaving_out(folds).values())
        images = TrainingFeatures.of(frames[order], labels[order])
        scores, _ = tune_bonus(HEADS[2], rounds, repeat(images), labels[order], order)
        return np.mean(scores.argmax(axis=1) == labels[order])

    assert accuracy_in(np.arange(200)) < 0.5  # chance is a quarter
    assert accuracy_in(random.permutation(200)) == 1


def test_copies_of_an_image_do_not_flatter_the_estimate(fit):
    found = fit(write_noise("noise", classes=4, count=6, copies=4))
    assert found.accuracy.value < 50  # chance is 25


@pytest.mark.slow
def test_fine_tuning_never_sees_the_fold_that_scores_it(fit, seconds_per_image):
    seconds_per_image(1e-4)
    found = fit(write_noise("noise", classes=3, count=20), workers=2)
    trials = search.trials(found.study)
    assert {trial.params["finetune"] for trial in trials} == {"none", "lora", "full"}
    assert max(trial.value for trial in trials) < 55  # chance is 33
    assert (found.finetune, "was not worth it" in found.answer[-1]) == ("none", True)


@pytest.mark.slow
def test_a_fine_tuning_that_clearly_wins_is_trained_on_all_images_and_learns_more(
    fit, seconds_per_image, monkeypatch
):
    seconds_per_image(1e-4)
    # This backbone's weights are random, so it has more to learn than a real one.
    monkeypatch.setattr("trainers.run.start.TUNING", TUNING.model_copy(update={"adamw_lr": 5e-3}))
    # On patches, the frozen backbone would come too close to the fine-tuned one.
    monkeypatch.setattr("spaces.fit.HEADS", [head for head in HEADS if head.blocks == "last"])
    sizes = dict.fromkeys(range(6), 50)
    found = fit(write_class_folders("photos", sizes, step=2), workers=2)
    assert found.finetune != "none"
    assert found.retraining_gain.low > 0
    assert "was worth +" in found.answer[-1]
    with monkeypatch.context() as patch:
        doubtful = replace(found.retraining_gain, low=-0.1)
        patch.setattr("search.render.fit_answer.retraining_gain", lambda _: doubtful)
        search.report(found.study, out="report")
    assert "It is kept, but that may be luck." in Path("report/index.html").read_text()
    unseen = write_class_folders("unseen", sizes, start=1, step=2)
    frozen = fit("photos", time="0.001s", image_size=16, save="frozen")
    assert search.evaluate(found.file, unseen).accuracy > (
        search.evaluate(frozen.file, unseen).accuracy + 3
    )
    more, reports = write_class_folders("more", {7: 10}), []
    search.learn(found.file, more, "grown.safetensors", on_learned=reports.append)
    assert (reports[0].after, "was fine-tuned on" in reports[0].answer[-1]) == (None, True)
    recalls = {c.name: c.accuracy for c in search.evaluate("grown.safetensors", "more").classes}
    assert recalls["digit 7"] > 50


def test_images_shrink_only_where_the_time_demands_it_and_no_size_was_given(
    fit, photos, monkeypatch
):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("without-features").absolute()))
    found = fit(photos, time="50s")  # 111 images of a second each
    assert found.image_size == 8
    assert "The full size needs --time" in found.answer[-1]
    assert fit(photos, time="1m", image_size=24, save="given").image_size == 24
    assert fit(photos, time="10m", save="roomy").image_size == 16


@pytest.mark.parametrize(
    ("gigabytes", "workers", "batch", "rounds"),
    [(None, 8, 64, 1), (60, 8, 64, 1), (30, 8, 32, 1), (7, 3, 16, 3), (2, 1, 16, 5)],
)
def test_a_fit_is_planned_for_the_workers_and_the_batches_that_memory_holds(
    photos, published, seconds_per_image, monkeypatch, gigabytes, workers, batch, rounds
):
    seconds_per_image(1)
    monkeypatch.setattr(
        "search.planning.fits.memory_bytes",  # as DINOv2's at 224 pixels
        lambda job: 10**9 + 15 * 10**7 * job.recipe().shared.batch_size,
    )
    request = FitRequest.build({"photos": photos, "backbone": published("resnet"), "time": "9h"})
    with Database() as db:
        draft = draft_fit(db, request, ["cpu"] * 8, lambda: gigabytes and gigabytes * 10**9)
    fit, (backbone,) = draft.definition, draft.definition.backbones
    trials = [fit.trials(backbone, finetune, 1)[0] for finetune in ("lora", "full")]
    assert (fit.workers, [own.params["batch_size"] for own in trials]) == (workers, [batch] * 2)
    one_pass = sum(SIZES.values()) * backbone.speeds.per_image
    passes = rounds * (0.8 * 4 + 1) + 4 + 1  # the folds, and then all images
    overheads = (rounds + 1) * FINETUNE_OVERHEAD + 0.5  # and the heads, within half a second
    assert tuning_seconds(fit, backbone, "full", 1) == pytest.approx(
        passes * one_pass + overheads, abs=0.5
    )


def test_a_probe_costs_a_fits_jobs_and_counts_each_images_features_once(
    photos, published, seconds_per_image, monkeypatch
):
    monkeypatch.setenv("SEARCH_CACHE", str(Path("without-features").absolute()))
    seconds_per_image(2)
    request = FitRequest.build({"photos": photos, "backbone": published("resnet"), "time": "1h"})
    with Database() as db:
        draft = draft_fit(db, request, ["cpu"], lambda: None)
    fit, (backbone,) = draft.definition, draft.definition.backbones
    frozen, tuned = fit.trials(backbone, "none"), fit.trials(backbone, "lora", epochs=3)[0]
    one_pass, probe = 2 * sum(SIZES.values()), Probe(draft.dataset, frozen[0], "cpu")

    missing = [sum(probe.feature_seconds(job).values()) for job in (frozen[0], frozen[1], tuned)]
    assert missing == [one_pass, 0, 0]
    assert fit.feature_seconds == one_pass
    for fold, share in ((0, 0.8), (None, 1)):
        seconds = fit_seconds(tuned.finetuning(fold), fit, backbone.speeds)
        assert seconds == pytest.approx((share * 3 * 3.5 + 1) * one_pass + FINETUNE_OVERHEAD)
    LocalContext(draft.dataset, "cpu").run(frozen[0])
    assert not Probe(draft.dataset, frozen[0], "cpu").feature_seconds(frozen[1])


def test_every_listed_backbone_is_tried(fit, photos, published):
    names = [published("vit"), published("resnet")]
    found = fit(photos, backbone=",".join(names), time="15m")
    assert sorted(t.params["backbone"] for t in search.trials(found.study)) == sorted(12 * names)


def test_bad_input_is_refused_before_anything_is_stored(cli, photos, published):
    write_class_folders("single", {0: 9})
    shutil.copytree(photos, "damaged")
    Path("damaged/digit 0/bad.png").write_text("")
    Path("taken").write_text("mine")
    for arguments, cause in [
        ("photos --time 10", "with its unit"),
        ("photos --time 0m", "with its unit"),
        ("photos --save taken", "exists"),
        ("photos --backbone resnet8", "needs a pretrained"),
        ("photos --image-size 18", "multiple of 4"),
        ("single", "at least two classes"),
        ("damaged", "bad.png"),
        ("absent", "absent"),
    ]:
        refused = cli("fit", "--backbone", published("vit"), *arguments.split())
        assert (refused.code, cause in refused.err) == (2, True), refused.err
    assert not [*Path().glob("*.db")]


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10 Min", 600), ("1h30m", 5400), ("1.5 hours", 5400)]
)
def test_a_time_is_read_as_people_write_it(text, seconds):
    assert seconds_in(text) == seconds_in(spelled_time(seconds)) == seconds


def marks_of(classes):
    """Take a string of RIGHT and WRONG for each class, with every image a scene of its own."""
    folds = "0" * sum(map(len, classes))
    return Marks.from_stored({"marks": classes, "mark_groups": [], "mark_folds": folds})


def draw_marks(random, sizes, recalls):
    classes = zip(sizes, recalls, strict=True)
    return marks_of(["".join(np.where(random.random(n) < p, RIGHT, WRONG)) for n, p in classes])


@pytest.mark.parametrize("sizes", [[200] * 6 + [12, 5, 5, 2], [5] * 10, [2] * 30, [100, 100]])
def test_intervals_cover_the_truth_and_an_equal_candidate_seldom_wins(sizes):
    random, covered, wins = np.random.default_rng(0), 0, 0
    for _ in range(400):
        recalls = random.uniform(0.5, 1, len(sizes))
        ours, theirs = (draw_marks(random, sizes, recalls) for _ in range(2))
        expected = as_accuracy(Expectation(ours, []).overall)
        covered += expected.low <= 100 * recalls.mean() <= expected.high
        wins += is_better(ours, theirs)
    assert covered >= 0.93 * 400
    assert wins <= 0.04 * 400


def test_stand_ins_steady_a_few_small_classes_and_give_way_to_many():
    large, stand_ins = [RIGHT * 90 + WRONG * 10] * 6, [(3, *[[0.55, 0.6, 0.65] * 2] * 2)]
    few, many = (Expectation(marks_of(large + [RIGHT * 3] * n), stand_ins) for n in (2, 300))
    assert few.large.mean == many.large.mean == pytest.approx(0.9)
    assert few.small.mean < 0.7 < 0.9 < many.small.mean
    assert Expectation(few.marks, []).small.mean == 1


def test_stand_ins_are_dropped_only_where_small_classes_do_clearly_worse():
    def keeps(small, foretold=1.0):
        marks = marks_of([RIGHT * 100] * 3 + [RIGHT * n + WRONG * (15 - n) for n in small])
        expectation = Expectation(marks, [(15, *[[foretold] * 3] * 2)])
        return bool(expectation.without_misleading_stand_ins().stand_ins)

    assert not keeps([9, 12, 15, 15])
    assert not keeps([12] * 4)
    assert keeps([14, 15, 15, 15])
    assert keeps([15] * 4, foretold=0.5)


def test_stand_ins_show_how_far_one_scene_flatters_a_small_class():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(16), [40] * 6 + [5] * 10)
    scenes = np.repeat(random.normal(size=(58, 200)), 5, axis=0)
    frames = as_stored(torch.tensor(scenes + 0.1 * random.normal(size=scenes.shape)))
    images = TrainingFeatures.of(frames, labels)
    stand_ins = stand_in_accuracies(HEADS[2], 0, images, random.permutation(290))
    assert stand_ins[0][2] == [1] * 6
    faultless = marks_of([RIGHT * 5] * 10)
    assert Expectation(faultless, stand_ins).small.mean < 0.15  # the classes mean nothing


def test_a_stand_in_is_scored_only_on_images_that_it_lost():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(5), [40, 40, 40, 40, 3])
    noise, keys = torch.tensor(random.normal(size=(163, 200))), random.permutation(163)

    def accuracies(features, copies=1):
        images = TrainingFeatures.of(as_stored(features).repeat(copies, 1), np.tile(labels, copies))
        return stand_in_accuracies(HEADS[2], 0, images, np.tile(keys, copies))[0][1]

    assert max(accuracies(noise, copies=2)) < 0.25
    assert accuracies(noise + 50 * torch.eye(200)[labels]) == [1] * 4


def test_a_dearer_candidate_wins_only_by_more_than_noise():
    cheap, lucky, better = (
        SimpleNamespace(
            marks=marks_of([RIGHT * right + WRONG * (100 - right)] * 2),
            experiment=right,
            log_loss=1,
        )
        for right in (70, 71, 80)
    )
    assert choose([cheap, lucky]) is cheap
    assert choose([cheap, lucky, better]) is better
