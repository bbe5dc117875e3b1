"""An estimate is for new scenes, and it covers the choice among candidates."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from sqlalchemy import select, update

import search
from search.results.fit import as_accuracy, final_choice
from search.results.results import read_results
from spaces.fit import FitDefinition
from spaces.heads import WhitenedSettings
from spaces.jobs import CrossValidation
from storage.database import Database
from storage.schema import jobs
from tests.support.folders import write_noise
from tests.support.jobs import digits, make_job
from tests.support.scenes import write_bursts
from tests.support.scripted import work_off
from trainers.model.classifier import as_stored
from trainers.model.cross_validation import correction_for
from trainers.model.known import KnownImages
from trainers.model.private_file import read_private
from trainers.validation.expectation import Expectation, balanced, gain
from trainers.validation.marks import Marks


@pytest.fixture
def fit(published, seconds_per_image):
    seconds_per_image(1)
    usual = {"backbone": published("resnet"), "time": "20m", "workers": 1}
    return lambda photos, **options: search.fit(photos, **usual | options)


def test_resaved_copies_do_not_inflate_the_estimate(fit):
    rng = np.random.default_rng(0)
    for name in "abcd":
        Path("photos", name).mkdir(parents=True)
        for number in range(5):
            image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((400, 300))
            for width in range(240, 401, 40):
                image.resize((width, width * 3 // 4)).save(f"photos/{name}/{width}_{number}.jpg")
    found = fit("photos")
    assert found.accuracy.low < 25 < found.accuracy.high  # the labels mean nothing
    assert [(row.images, row.groups) for row in found.classes] == [(25, 5)] * 4
    assert "The 100 images form 20 groups" in " ".join(found.answer)
    blind = fit("photos", groups="none", save="blind")
    assert blind.accuracy.low > found.accuracy.high
    assert ["new scenes" in each.answer[1] for each in (found, blind)] == [True, False]


def test_learning_the_rest_of_a_folder_keeps_its_files_in_order_for_the_folds(fit):
    write_noise("all", dict.fromkeys("ab", 20))
    shutil.copytree("all", "half")
    for file in sorted(Path("half").glob("*/*"))[::2]:
        file.unlink()
    grown = search.learn(fit("half").file, "all", "grown.safetensors")
    whole = fit("all", save="whole.safetensors").file
    assert read_private(grown).keys.tolist() == read_private(whole).keys.tolist()


def test_a_model_is_calibrated_on_occasions_that_its_folds_have_not_seen():
    rng, (labels, occasions, _) = np.random.default_rng(0), np.indices((2, 5, 20)).reshape(3, -1)
    points = rng.normal(size=(2, 5, 32))[labels, occasions] + 0.1 * rng.normal(size=(200, 32))
    known = KnownImages.of(as_stored(torch.tensor(points)), labels, rng.permutation(200))
    correction = correction_for(WhitenedSettings(), known, torch.device("cpu"))
    assert correction.calibration.scale < 5  # the labels say nothing of a new occasion


def test_a_class_of_one_scene_is_learned_and_has_no_estimate(fit):
    write_bursts("photos", {"a": 6, "b": 6, "c": 1}, shots=4)
    found = fit("photos")
    assert (found.classes[-1].name, found.classes[-1].accuracy) == ("c", None)
    assert "on 2 of the 3 classes" in found.answer[1]
    assert search.predict(found.file, "photos/c/shot0_c0.jpg")[0].label == "c"


def test_one_scene_of_each_class_gives_a_model_and_no_estimate(cli, fit, url):
    found = fit(write_bursts("photos", dict.fromkeys("abc", 1), shots=5), storage=url)
    assert found.accuracy is None
    assert found.answer[1].startswith("There is no estimate")
    assert {shot.label for shot in search.predict(found.file, "photos/b")} == {"b"}
    for command in ("status", "trials photos-fit", "best photos-fit", "report photos-fit --out r"):
        assert cli(*command.split(), "--storage", url).code == 0
    assert json.loads(cli("best", "photos-fit", "--json", "--storage", url).out)["value"] is None


def covers(marks, truth):
    expected = as_accuracy(Expectation(marks, []).overall)
    return expected.low <= 100 * truth <= expected.high


def test_intervals_over_groups_hold_where_those_over_images_do_not():
    rng, by_group, by_image = np.random.default_rng(0), 0, 0
    for _ in range(200):
        groups = np.repeat(range(100), rng.integers(1, 20, 100))
        labels, folds, right = groups // 25, groups % 5, (rng.random(100) < 0.7)[groups]
        by_group += covers(Marks(labels, groups, folds, right), 0.7)
        by_image += covers(Marks(labels, np.arange(len(groups)), folds, right), 0.7)
    assert by_image < 0.6 * 200 < 0.93 * 200 <= by_group


def test_intervals_hold_where_a_bad_day_is_bad_for_every_class():
    rng, (labels, days) = np.random.default_rng(0), np.indices((30, 20)).reshape(2, -1)
    drawn = (rng.random(600) < rng.uniform(0.3, 1, 20)[days] for _ in range(200))
    assert sum(covers(Marks(labels, days, days % 5, right), 0.65) for right in drawn) >= 0.9 * 200


def test_a_test_sets_interval_holds_where_three_sites_supply_every_class():
    rng, (labels, sites, _) = np.random.default_rng(0), np.indices((50, 3, 2)).reshape(3, -1)
    drawn = (rng.random(300) < rng.uniform(0.3, 1, 3)[sites] for _ in range(200))
    shares = (balanced(Marks(labels, sites, 0 * sites, right)) for right in drawn)
    assert sum(abs(share.mean - 0.65) <= share.half_width for share in shares) >= 0.9 * 200


def test_one_group_in_two_classes_hardly_widens_an_interval():
    labels, alone = np.arange(100) // 50, np.arange(100)
    right, shared = alone % 10 > 0, np.where(alone == 50, 0, alone)
    first, second = (balanced(Marks(labels, g, 0 * g, right)).half_width for g in (alone, shared))
    assert first < second < 1.1 * first


def test_equal_models_of_small_classes_rarely_differ_in_cross_validation():
    rng, labels, folds = np.random.default_rng(0), np.arange(50) // 5, np.arange(50) % 5

    def marks():
        points, right = np.eye(10)[labels] * 2 + rng.normal(size=(50, 10)), np.zeros(50, bool)
        for fold in range(5):
            means = points[folds != fold].reshape(10, 4, 10).mean(axis=1)
            distances = ((points[folds == fold, None] - means) ** 2).sum(axis=2)
            right[folds == fold] = distances.argmin(axis=1) == np.arange(10)
        return Marks(labels, np.arange(50), folds, right)

    gains = (gain(marks(), marks()) for _ in range(400))
    assert sum(abs(found.mean) > found.half_width for found in gains) <= 0.05 * 400


def test_the_best_of_many_equal_candidates_is_not_expected_to_be_better():
    rng, labels, folds = np.random.default_rng(0), np.arange(100) // 50, np.arange(100) % 5
    job = make_job(digits())
    spec = CrossValidation.of(job.recipe(), experiment=job.experiment, seed=1).model_dump()

    def trial(number):
        right = rng.random(100) < 0.5
        result = Marks(labels, np.arange(100), folds, right).to_stored()
        result["losses_without"] = [1 - right[folds != fold].mean() for fold in range(5)]
        result |= {"metrics": {"log_loss": 1 - right.mean()}, "stand_ins": []}
        return SimpleNamespace(id=number, spec=spec, result=result)

    def history():
        rows = list(map(trial, range(12)))
        return SimpleNamespace(competing=lambda: rows, definition=FitDefinition.model_construct())

    chosen = [final_choice(history()) for _ in range(30)]
    assert np.mean([100 - 100 * trial.log_loss for trial in chosen]) > 56  # what they scored
    assert np.mean([trial.overall.value for trial in chosen]) == pytest.approx(50, abs=2.5)


def test_a_benchmark_says_what_it_left_out_of_its_test_set_and_keeps_the_groups(cli):
    write_bursts("photos/train", dict.fromkeys("abcd", 6), shots=2)
    write_bursts("photos/test", dict.fromkeys("abcd", 3), shots=2, first=5)
    flags = "--base-classes 3 --image-size 16 --backbone resnet8 --epochs 1 --seeds 1 --workers 1"
    done = cli(
        "benchmark", "--dataset", "photos", "--methods", "prototype", "--name", "b", *flags.split()
    )
    assert done.code == 0, done.err
    cli("report", "b", "--out", "report")
    for said in (cli("best", "b").out, Path("report/index.html").read_text()):
        assert "show the scene of a training image: 8" in " ".join(said.split())
    with Database() as db, db.transaction() as connection:
        stored = connection.scalars(select(jobs.c.predictions)).all()
    assert any(len(p["labels"]) == 16 and len(set(p["groups"])) == 8 for p in stored if p)


def test_a_difference_between_rows_is_less_sure_on_few_scenes():
    search.benchmark(methods=["teen", "prototype"], seeds=1, name="b", workers=0)
    work_off(lambda job, recipe: 70 if recipe.method == "teen" else 60)

    def width():
        with Database() as db:
            comparison = read_results(db, "b").comparison
            low, high = comparison.gain(*comparison.candidates[:2]).over_images
        return high - low

    by_image = width()
    with Database() as db, db.transaction() as connection:
        for job_id, stored in connection.execute(select(jobs.c.id, jobs.c.predictions)).all():
            grouped = stored | {"groups": [n // 10 for n in range(len(stored["labels"]))]}
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(predictions=grouped))
    assert width() > 2.5 * by_image


def test_evaluate_leaves_out_the_scenes_that_the_model_knows_and_says_so(cli, fit):
    write_bursts("photos/train", dict.fromkeys("ab", 4), shots=1)
    write_bursts("photos/test", dict.fromkeys("ab", 3), shots=2, first=3)
    found = fit("photos")
    said = cli("evaluate", found.file, "photos/test").out
    assert "% of 8 images" in said
    assert "leaves out 4 images" in " ".join(said.split())
    assert search.evaluate(found.file, "photos/test", groups="none").images == 12
    assert search.evaluate(found.file, "photos/train").is_on_seen
    found.private_file.unlink()
    assert search.evaluate(found.file, "photos/test").seen_in_training is None


def test_learning_more_shots_of_known_scenes_does_not_raise_the_estimate(fit):
    found, told = fit(write_bursts("photos", dict.fromkeys("abc", 10), shots=1)), []
    more = write_bursts("more", dict.fromkeys("abc", 10), shots=3)
    search.learn(found.file, more, "grown.safetensors", on_learned=told.append)
    assert told[0].after.value < 60  # the labels mean nothing
    assert 30 <= len(set(read_private(Path("grown.safetensors")).groups)) < 33  # of 90 images


def test_a_group_that_a_table_names_lasts_through_learning_and_evaluating(fit):
    files = sorted(write_noise("data", {"a": 8, "b": 8}).glob("*/*"))
    for table, chosen in {"old": "0123", "new": "45", "test": "67"}.items():
        listed = (file for file in files if file.stem[-1] in chosen)
        rows = [f"{f},{f.parent.name},{f.parent.name}{'01230414'[int(f.stem[-1])]}" for f in listed]
        Path(f"{table}.csv").write_text("\n".join(["path,label,group", *rows]))
    found = fit("old.csv")
    assert search.evaluate(found.file, "test.csv").seen_in_training == 2
    grown = search.learn(found.file, "new.csv", "grown.safetensors")
    assert len(set(read_private(grown).groups)) == 10
    assert search.evaluate(grown, "test.csv").is_on_seen


def test_learn_and_evaluate_take_their_part_of_a_split_folder_and_name_lost_classes(fit):
    write_bursts("photos/train", dict.fromkeys("ab", 4), shots=1)
    write_bursts("photos/test", {"a": 2, "b": 1}, shots=1, first=3)
    found = fit("photos")
    scores = search.evaluate(found.file, "photos")
    assert (scores.images, scores.unscored) == (1, ("b",))
    write_bursts("photos/train", dict.fromkeys("abc", 1), shots=1, first=9)
    grown = search.learn(found.file, "photos", "grown.safetensors")
    assert search.load_model(grown).class_names == ("a", "b", "c")
    assert len(read_private(grown)) == 11


def test_only_the_same_pixels_replace_a_label_since_a_crack_may_be_thin(fit, caplog):
    found, told = fit(write_bursts("photos", dict.fromkeys("ab", 4), shots=1)), []
    Path("more/b").mkdir(parents=True)
    Image.open("photos/a/shot0_a0.jpg").save("more/b/converted.png")
    Image.open("photos/a/shot0_a3.jpg").save("more/b/recompressed.jpg", quality=80)
    spotted = Image.open("photos/a/shot0_a2.jpg")
    spotted.paste("black", (40, 30, 48, 31))
    spotted.save("more/b/spotted.png")
    search.learn(found.file, "more", "grown.safetensors", on_learned=told.append)
    assert [(row.old, row.new, row.images) for row in told[0].relabelled] == [("a", "b", 1)]
    assert told[0].added == {"b": 2}
    assert "is a near copy of an image that the model knows" in caplog.text
    assert "converted.png" not in caplog.text
