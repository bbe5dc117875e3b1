"""`search learn` keeps a model right, and what it needs stays in the private file."""

import os
import shutil
import tracemalloc
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import search
from spaces.fit import HEADS
from tests.support import ROOT
from tests.support.folders import write_class_folders, write_noise
from tests.support.models import frozen_fit
from trainers.data.class_names import merged_by_name
from trainers.model.file import TrainedModel
from trainers.model.known import KnownImages
from trainers.model.private_file import read_private

MODEL = "model.safetensors"


@pytest.fixture(scope="module")
def _fitted(tmp_path_factory, published):
    """Three ones are filed as zeros, one two is among the ones too, and `stray` holds twos."""
    with chdir(folder := tmp_path_factory.mktemp("fitted")), pytest.MonkeyPatch.context() as patch:
        patch.setattr("spaces.fit.HEADS", [HEADS[2]])
        write_class_folders("photos", {0: 10, 1: 10, 2: 10})
        Path("photos/stray").mkdir()
        for number in range(3):
            Path(f"photos/digit 1/00{number}.png").rename(f"photos/digit 0/misfiled{number}.png")
            Path(f"photos/digit 2/00{number}.png").rename(f"photos/stray/00{number}.png")
        shutil.copy("photos/digit 2/009.png", "photos/digit 1/twice.png")
        return folder, frozen_fit("photos", published("resnet"), MODEL)


@pytest.fixture
def fitted(_fitted):
    shutil.copytree(_fitted[0], ".", dirs_exist_ok=True)
    return _fitted[1]


def class_sizes(file):
    sizes = np.bincount(safetensors.numpy.load_file(file)["known_labels"]).tolist()
    return dict(zip(search.load_model(file).class_names, sizes, strict=True))


def test_an_image_under_another_label_loses_its_old_one(cli, fitted, published, monkeypatch):
    write_class_folders("right", {0: 10, 1: 10, 2: 10})
    for file in Path("right").glob("*/*"):  # other names, and other bytes
        Image.open(file).convert("RGB").save(file.with_name(f"copy {file.stem}.bmp"))
        file.unlink()
    done = cli("learn", MODEL, "right", "--save", "new", "--json")
    assert class_sizes("new") == {"digit 0": 10, "digit 1": 10, "digit 2": 10}
    assert (done.json["added"], done.json["removed"]) == ({}, ["stray"])
    assert [tuple(moved.values()) for moved in done.json["relabelled"]] == [
        ("digit 0", "digit 1", 3),
        ("digit 1", "digit 2", 1),
        ("stray", "digit 2", 3),
    ]
    assert "Replaced the label digit 0 by digit 1 on 3 images." in done.err

    monkeypatch.setattr("spaces.fit.HEADS", [HEADS[2]])
    frozen_fit("right", published("resnet"), "refitted")
    images = sorted(Path("right").glob("*/*"))
    ours, refitted = (search.load_model(name).probabilities(images) for name in ("new", "refitted"))
    np.testing.assert_allclose(ours, refitted, atol=5e-3)


def test_labels_that_contradict_each_other_or_leave_one_class_are_refused(cli, fitted):
    write_class_folders("both", {5: 2})
    shutil.copytree("both/digit 5", "both/five")
    shutil.copytree("photos", "one/all")
    write_class_folders("damaged", {5: 2})
    for name in "yz":
        Path(f"damaged/digit 5/{name}.png").touch()
    for folder, causes in [
        ("both", ["both/digit 5/001.png (digit 5) and both/five/001.png (five)"]),
        ("one", ["only the class all"]),
        ("damaged", ["y.png", "z.png"]),
        ("photos", ["all of these images already"]),  # though one of them has two labels
    ]:
        refused = cli("learn", MODEL, folder, "--save", "new", "--class-depth", 1)
        assert (refused.code, all(c in refused.err for c in causes)) == (2, True), refused.err
    assert not list(Path().glob("new*"))


def test_a_model_in_which_no_image_can_be_held_out_has_no_estimate(cli, fitted):
    for number, file in enumerate(sorted(Path("photos").glob("*/[0m]*"))):
        os.renames(file, f"apart/{number}/0.png")
    done = cli("learn", MODEL, "apart", "--save", "new", "--json")
    assert (done.json["after"], len(done.json["removed"])) == (None, 4)
    assert "if it has only one: 0, 1, 10" in done.err


@pytest.mark.parametrize("tunes", [True, False])
def test_a_class_that_is_never_held_out_gets_no_more_bonus_than_the_measured_ones(fitted, tunes):
    network = TrainedModel.load(Path(MODEL), "cpu").network
    known, before = read_private(Path(MODEL)), network.offsets.clone()
    lone = replace(known.take([0]), labels=np.array([len(before)]), groups=np.array([-5]))
    network.fit(KnownImages.joined(known, lone), tunes)
    *measured, unmeasured = network.offsets.tolist()
    assert 0 not in measured
    assert min(measured) <= unmeasured <= max(measured)


def test_spellings_of_a_name_are_one_class(fitted):
    write_class_folders("more", {0: 2, 5: 3, 6: 2}, start=20)
    for old, new in [("digit 0", " DIGIT  0"), ("digit 5", "Café"), ("digit 6", "cafe\u0301 ")]:
        Path("more", old).rename(Path("more", new))
    sizes = class_sizes(search.learn(MODEL, "more", "new"))
    assert sizes == class_sizes(MODEL) | {"digit 0": 15, "Café": 5}
    scores = search.evaluate("new", "more")
    assert {own.name: own.images for own in scores.classes} == {"digit 0": 2, "Café": 5}


def test_a_model_that_tells_letter_cases_apart_keeps_them_apart():
    known = ("Ab", "ab")
    assert merged_by_name({"ab ": ["1"], "Ab": ["2"]}, known) == {"ab": ["1"], "Ab": ["2"]}
    with pytest.raises(search.InputError, match="could be 'Ab' or 'ab'"):
        merged_by_name({"AB": ["1"]}, known)


def test_the_estimates_before_and_after_are_those_of_fits(fitted, published, monkeypatch):
    write_class_folders("photos", {7: 8, 0: 4}, start=20)
    for file in Path("photos/digit 0").glob("02*"):  # learned images follow the known ones
        file.rename(file.with_stem(f"z{file.stem}"))
    reports = []
    assert search.learn(MODEL, "photos", "new", on_learned=reports.append) == Path("new")
    monkeypatch.setattr("spaces.fit.HEADS", [HEADS[2]])
    refitted = frozen_fit("photos", published("resnet"), "refitted")
    assert reports[0].before == fitted.accuracy
    assert vars(reports[0].after) == pytest.approx(vars(refitted.accuracy))
    assert fitted.accuracy != refitted.accuracy
    assert reports[0].added == {"digit 0": 4, "digit 7": 8}


def test_learning_holds_only_a_batch_of_images(published, monkeypatch):
    monkeypatch.setattr("spaces.fit.HEADS", [HEADS[2]])
    monkeypatch.setattr("trainers.model.inference.BATCH", 4)
    frozen_fit(write_noise("photos", {"a": 3, "b": 3}, 260), published("resnet"), MODEL, side=128)

    def peak(count):
        write_noise(f"more {count}", {"c": count})
        tracemalloc.start()
        search.learn(MODEL, f"more {count}", f"grown {count}")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    few, many = peak(10), peak(210)
    assert (many - few) / 200 < 192 * 192 * 3 / 4  # a quarter of its stored pixels


def test_the_private_file_is_found_by_its_content_and_its_lack_is_explained(cli, fitted):
    more = write_class_folders("more", {5: 2}).absolute()
    private = fitted.private_file.rename("renamed.private")
    Path("other.private").write_text("not ours")
    Path("away").mkdir()
    shutil.copy(MODEL, "away/copy")
    assert cli("learn", "away/copy", more, "--save", "away/new").code == 0
    with chdir("away"):  # which has only the grown model's
        lacking = cli("learn", "copy", more, "--save", "x")
        assert f"there is no *{fitted.private_file.name.removeprefix('model')}" in lacking.err
        fitted.private_file.write_bytes(Path("..", private).read_bytes()[:-1] + b"x")
        damaged = cli("learn", "copy", more, "--save", "x")
        assert f"{fitted.private_file} is damaged" in damaged.err
    assert (lacking.code, damaged.code) == (2, 2)


def test_a_private_file_is_its_owners_and_overwrites_nothing(fitted):
    assert fitted.private_file.stat().st_mode & 0o777 == 0o600
    more = write_class_folders("more", {5: 2})
    for _ in range(2):
        search.learn(MODEL, more, "new").unlink()
    (first,) = Path().glob("new*.private")
    first.write_text("mine")
    search.learn(search.learn(MODEL, more, "new"), write_class_folders("last", {6: 2}), "m" * 255)
    assert first.read_text() == "mine"


@pytest.mark.parametrize("release", ["0002-2", "0003"])
def test_a_released_fit_learns_without_a_private_file_and_gives_a_clean_one(release):
    old = ROOT / "tests/releases" / release / "fit.safetensors"
    write_class_folders("more", {0: 9, 1: 5, 2: 2, 3: 4})
    Path("more/digit 0/000.png").rename("more/digit 1/moved.png")
    new = search.learn(old, "more", "new")
    assert class_sizes(new) == {"digit 0": 8, "digit 1": 6, "digit 2": 2, "digit 3": 4}
    for secret in (b"/tmp/", b"known_features", b"known_keys"):
        assert (secret in old.read_bytes(), secret in new.read_bytes()) == (True, False)


def test_a_method_learns_without_an_estimate_and_says_why(cli):
    old = ROOT / "tests/releases/0002/teen.safetensors"
    more = write_noise("more", {"new": 3, "New": 2})
    learned = cli("learn", old, more, "--save", "new", "--json").json
    assert (learned["added"], learned["private_file"], learned["after"]) == ({"new": 5}, None, None)
    assert "keeps no images" in learned["answer"][-1]
    shutil.copytree("more/new", "more/other")
    assert "several labels" in cli("learn", old, more, "--save", "x").err
