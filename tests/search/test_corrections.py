"""Corrected labels are never lost, split no scene, and do not confirm the model that gave them."""

import csv
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import search
from spaces.errors import InputError
from spaces.fit import HEADS
from tests.support.folders import write_noise
from tests.support.models import frozen_fit
from tests.support.scenes import write_bursts
from trainers.model.private_file import read_private

MODEL, SCENES = "model.safetensors", dict.fromkeys("abc", 6)


@pytest.fixture(scope="module", autouse=True)
def _one_head():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spaces.fit.HEADS", HEADS[2:3])
        yield


@pytest.fixture(scope="module")
def _fitted(tmp_path_factory, published, _one_head):
    with chdir(folder := tmp_path_factory.mktemp("fitted")):
        write_bursts("photos", SCENES, shots=2)
        write_bursts("unseen", SCENES, shots=1, first=100)
        for number in range(3):
            Path(f"photos/a/shot1_a{number}.jpg").rename(f"photos/b/shot1_a{number}.jpg")
        frozen_fit("photos", published("resnet"), MODEL)
    return folder


@pytest.fixture(autouse=True)
def _copy(_fitted):
    """The labels mean nothing, and one shot of three bursts is misfiled."""
    shutil.copytree(_fitted, ".", dirs_exist_ok=True)


def write_table(file, header, rows):
    with Path(file).open("w", newline="") as opened:
        csv.writer(opened).writerows([header.split(","), *rows])
    return file


def learn(path, model=MODEL, save="new", **options):
    told = []
    search.learn(model, path, save, on_learned=told.append, **options)
    return told[0]


def count_scenes(model):
    return len(set(read_private(Path(model)).groups))


def every_suggestion(header):
    search.evaluate(MODEL, "unseen", out="scores")
    with Path("scores/mistaken.csv").open(encoding="utf-8-sig") as opened:
        rows = [(row["path"], *[row["suggested"]] * 2) for row in csv.DictReader(opened)]
    return write_table("taken.csv", header, rows), len(rows)


def test_a_report_does_not_overwrite_a_list_that_has_been_edited():
    for _ in range(2):
        search.evaluate(MODEL, "unseen", out="scores")
    edited = (file := Path("scores/mistaken.csv")).read_text().replace(",a,", ",c,")
    file.write_text(edited)
    with pytest.raises(InputError, match=r"mistaken\.csv has been edited"):
        search.evaluate(MODEL, "unseen", fixes=[file], out="scores")
    assert file.read_text() == edited


def test_a_corrected_image_joins_its_scene_in_its_new_class(published):
    rows = [(f"photos/b/shot1_a{number}.jpg", "a") for number in range(3)]
    fixes = write_table("fixes.csv", "path,label", rows)
    frozen_fit("photos", published("resnet"), "refitted", fixes=[fixes])
    learn(fixes, save="taught")
    learn(None, save="merged", rename=["b=a"])
    frozen_fit(write_bursts("sorted", SCENES, shots=2), published("resnet"), "well-sorted")
    for model in ("refitted", "taught", "merged"):
        assert count_scenes(model) == count_scenes("well-sorted") < count_scenes(MODEL), model


def test_an_evaluation_is_not_confirmed_by_the_models_own_suggestions():
    before, (taken, count) = search.evaluate(MODEL, "unseen"), every_suggestion("path,label,note")
    after = search.evaluate(MODEL, "unseen", fixes=[taken], against=MODEL)
    assert after.balanced_accuracy == 100
    assert after.balanced_interval[0] < before.balanced_accuracy
    assert f"have been relabelled are left out of that: {count}." in " ".join(after.answer)


@pytest.mark.parametrize("as_fixes", [False, True])
def test_new_images_that_took_a_suggestion_are_remembered_as_corrected(as_fixes):
    taken, count = every_suggestion("path,label,suggested")
    learn("unseen", fixes=[taken]) if as_fixes else learn(taken)
    assert len(read_private(Path("new")).relabelled) == count > 0


def test_a_folder_whose_mistakes_were_learned_is_not_scored_on_its_easy_images_alone():
    before, (taken, count) = (
        search.evaluate(MODEL, "unseen"),
        every_suggestion("path,label,suggested"),
    )
    assert search.evaluate(MODEL, taken).balanced_interval[0] == 0
    learn(taken)
    after = search.evaluate("new", "unseen", against=MODEL)
    assert f"are left out of that: {count}." in " ".join(after.answer)
    assert (after.images, after.seen_in_training) == (before.images, 0)
    assert f"has learned {count} of these images from a list of mistakes" in " ".join(after.answer)


def test_the_images_of_a_class_that_fixes_have_emptied_still_count_as_seen():
    learn(
        write_table("fixes.csv", "path,label", [(file, "b") for file in Path("photos/c").iterdir()])
    )
    files = [*Path("photos").glob("*/*"), *Path("unseen").glob("*/*")]
    both = write_table(
        "both.csv", "path,label", [(file, "ab"[n % 2]) for n, file in enumerate(files)]
    )
    assert search.evaluate("new", both).seen_in_training == 36


def test_learning_and_scoring_refuse_a_column_that_may_name_patients():
    files = enumerate(sorted(write_noise("more", {"a": 20, "b": 20}).glob("*/*")))
    table = write_table(
        "more.csv", "path,label,MRN", [(f, f.parent.name, n // 4) for n, f in files]
    )
    for command in (learn, lambda path: search.evaluate(MODEL, path)):
        with pytest.raises(InputError, match="same 'MRN'"):
            command(table)


def test_former_labels_follow_their_classes_and_end_with_the_correction():
    def former(model):
        names = search.load_model(model).class_names
        return [names[label] for label in read_private(Path(model)).relabelled.values()]

    learn(write_table("fixes.csv", "path,label", [("photos/c/shot0_c0.jpg", "b")]))
    learn(None, "new", "fewer", forget=["a"])
    learn(None, "new", "merged", rename=["c=b"])
    learn("photos", "new", "undone")
    assert list(map(former, ("new", "fewer", "merged", "undone"))) == [["c"], ["c"], [], []]


def test_a_reports_table_among_the_photos_is_not_taken_for_their_labels(published):
    rows = [("a/shot0_a0.jpg", "b", "b"), ("a/shot0_a1.jpg", "c", "c")]
    fixes = write_table("photos/fixes.csv", "path,label,suggested", rows)
    frozen_fit("photos", published("resnet"), "refitted", fixes=[fixes])
    assert len(read_private(Path("refitted"))) == 36


def test_a_class_of_one_scene_is_named_as_not_measured():
    said = " ".join(learn(write_bursts("more", {"d": 1}, shots=3, first=50)).answer)
    assert "after, on 3 of the 4. Not measured, as they have only one scene to train on: d." in said


def test_a_correction_keeps_the_name_of_its_images_group():
    first, second, third = sorted(write_noise("more", {"x": 3}).glob("*/*"))
    learn(write_table("one.csv", "path,label,group", [(first, "a", "P9")]), save="grown")
    learn(write_table("fixes.csv", "path,label", [(first, "b")]), "grown")
    test = write_table("two.csv", "path,label,group", [(second, "b", "P9"), (third, "a", "Q1")])
    assert search.evaluate("new", test).seen_in_training == 1
    assert np.count_nonzero(read_private(Path("new")).stated) == 1


@pytest.mark.slow
def test_an_exports_scores_leave_out_the_scenes_that_the_model_knows(cli):
    files = [*Path("photos").glob("*/*"), *Path("unseen").glob("*/*")]
    table = write_table("both.csv", "path,label", [(file, file.parent.name) for file in files])
    said = " ".join(cli("export", MODEL, "--onnx", "model.onnx", "--check", table).err.split())
    scores = search.evaluate(MODEL, table)
    assert f"predict is right on {scores.accuracy:.1f}% of 18 labelled images" in said
    assert "No score counts the 36 images" in said


@pytest.mark.slow
def test_an_export_is_checked_on_all_images_and_scored_on_the_labelled_ones(cli):
    known = sorted(Path("unseen").iterdir())[0]
    shutil.copytree(known, f"mixed/{known.name}")
    write_noise("mixed", {"strange": 4})
    labelled = len(list(known.iterdir()))
    said = " ".join(cli("export", MODEL, "--onnx", "model.onnx", "--check", "mixed").err.split())
    assert f"On {labelled + 4} images, it agrees" in said
    assert f"% of {labelled} labelled images" in said
