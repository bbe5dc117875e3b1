"""Masks, unlabelled images and other spellings among a user's class folders."""

import shutil
import unicodedata
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import search
from tests.support.folders import write_noise
from trainers.data.catalog import find_dataset, load_dataset
from trainers.data.folder import classes_in
from trainers.run.preparation import data_options, define_experiment

SIZES = {"érable": 6, "oak tree": 6, "T-shirt": 6, "x": 2}
MASKS = [  # a photo's path, and its mask's
    ("{name}/{n}.jpg", "{name}/{n}.png"),
    ("{name}/Imgs/{n}.jpg", "{name}/Imgs/{n}.png"),
    ("{name}/scan ({n}).png", "{name}/scan ({n})_mask_1.png"),
    ("{name}/img_{n}.png", "{name}/mask_{n}.jpg"),
    ("{name}/{n}.png", "{name}/{n}_Maske.bmp"),
    ("{name}/{n}.png", "{name}/GT/{n}.gif"),
    ("{name}/images/{n}.png", "{name}/masks/{n}.png"),
    ("{name}/Bilder/{n}.png", "{name}/Masken/{n}.png"),
    ("images/{name}/{n}.png", "ground_truth/{name}/{n}.png"),
    ("{name}/{name}{n}.png", "masks/{name}{n}.png"),
]


def load(path, **options):
    return load_dataset(str(Path(path).absolute()), data_options({"one_task": True} | options))


def sizes(data, images=None):
    return Counter(data.class_names[label] for label in (images or data.train).labels)


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def photo(*seed):
    rng = np.random.default_rng(zlib.crc32(repr(seed).encode()))
    return Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8))


def drawing(number, ground=0):
    image = Image.new("L", (12, 12), ground)
    ImageDraw.Draw(image).rectangle([0, 0, number, 3], fill=255 - ground)
    return image


def write_pairs(first, second, draw_first=photo, ground=0):
    for name, count in SIZES.items():
        for n in range(count):
            save(draw_first(name, n), "p/" + first.format(name=name, n=n))
            save(drawing(n, ground), "p/" + second.format(name=name, n=n))


@pytest.mark.parametrize(("photos", "masks"), MASKS)
def test_masks_are_set_aside_wherever_they_lie(photos, masks):
    write_pairs(photos, masks)
    data = load("p")
    assert (sizes(data), data.findings.problems) == (SIZES, [])
    assert all(image.std(axis=2).any() for image in data.train.pixels)  # masks are grey


def test_masks_are_named_and_are_neither_learned_nor_scored():
    write_pairs(*MASKS[0])
    assert "masks are set aside: 20, such as" in load("p").findings.notes[0]
    for part in ("train", "test"):
        for path in (Path("p"), Path(shutil.make_archive("p", "zip", ".", "p"))):
            assert {name: len(files) for name, files in classes_in(path, part).items()} == SIZES


@pytest.mark.parametrize("second", ["{name}/{n}.bmp", "{name}/{n}_2.png", "{name}/more/{n}.png"])
def test_drawings_are_no_masks_of_each_other(second):
    write_pairs("{name}/{n}.png", second, lambda _, n: drawing(n + 5))
    assert sizes(load("p", groups="none")).total() == 40


def test_sketches_that_are_numbered_like_the_photos_stay():
    write_pairs("{name}/{n}.jpg", "{name}/sketches/{n}.png", ground=255)
    assert sizes(load("p", groups="none")).total() == 40


@pytest.mark.parametrize("draw", [photo, lambda _, n: drawing(n)])
def test_a_class_may_be_called_mask(draw):
    for name in ("mask", "no mask", "hat"):
        for n in range(3):
            save(draw(name, n), f"p/{name}/{name} {n}.png")
    assert sizes(load("p", groups="none")).total() == 9


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "_unsorted", "to label", "nan", "test"])
def test_a_folder_of_unlabelled_images_is_no_class(name):
    data = load(write_noise("p", SIZES | {name: 3}))
    assert sizes(data) == SIZES
    assert any(name in note and "set aside" in note for note in data.findings.notes)


@pytest.mark.parametrize(
    "names",
    [
        ["no_label", "torn label"],
        ["NA", "DE", "FR"],
        ["unknown", "other", "none"],
        ["valid", "invalid", "blank"],
        ["A", "a", "B"],
        ["letter_A", "letter_a"],
    ],
)
def test_classes_that_only_sound_alike_or_unlabelled_stay(names):
    wanted = dict.fromkeys(names, 3)
    assert sizes(load(write_noise("p", wanted))) == wanted


def test_a_model_that_knows_a_class_no_label_is_scored_on_it():
    root = write_noise("p", {"cat": 1, "no_label": 1})
    assert list(classes_in(root, "test", known=["cat", "no_label"])) == ["cat", "no_label"]


def test_the_labels_of_a_table_are_merged_like_folders():
    files = sorted(write_noise("p", {"images": 5}).glob("*/*"))
    labels = ["Pants", "pants", "pants", "A", "a"]
    rows = [f"images/{file.name},{label}" for file, label in zip(files, labels, strict=True)]
    Path("p/rows.csv").write_text("\n".join(["path,label", *rows]))
    assert sizes(load("p/rows.csv")) == {"pants": 3, "A": 1, "a": 1}


def test_a_test_folder_inside_each_class_is_the_test_set():
    for name, count in SIZES.items():
        write_noise(f"p/{name}", {"train": count, "test": 1})
    data = load("p", one_task=False, groups="none")
    assert (sizes(data), sizes(data, data.read_test())) == (SIZES, dict.fromkeys(SIZES, 1))
    assert list(map(len, classes_in(Path("p"), "test").values())) == [1] * 4


@pytest.mark.parametrize(("letters", "flip"), [("bdx", False), ("bex", True)])
def test_classes_that_are_mirror_images_are_not_flipped(letters, flip):
    for letter in letters:
        for n in range(6):
            image = Image.new("L", (24, 24))
            place = (11 + n % 3, 11 + n // 3)
            ImageDraw.Draw(image).text(place, letter, fill=255, anchor="mm", font_size=20)
            save(image, f"p/{letter}/{n}.png")
    assert load("p").defaults["flip"] is flip


def test_a_released_study_still_finds_the_images_that_it_took_for_photos_and_classes():
    write_pairs(*MASKS[0])
    write_noise("p", {"no_label": 3, "Oak tree": 3})
    then = load("p", loader="drafting", groups="none")
    assert (len(then.class_names), len(then.train)) == (6, 46)
    experiment = define_experiment(str(Path("p").absolute()), then, one_task=True, groups="none")
    assert find_dataset(experiment, None).fingerprint == then.fingerprint


def test_a_released_study_keeps_the_labels_that_it_took_from_a_table_or_from_folders():
    files = sorted(write_noise("p", {"day": 3, "night": 3}).glob("*/*"))
    labels = ["cat", "Cat", "NA", "cat;dog", "dog", "dog"]
    rows = [f"{f.relative_to('p')},{label}" for f, label in zip(files, labels, strict=True)]
    Path("p/metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    assert sizes(load("p/metadata.csv", loader="drafting")) == Counter(labels)
    assert sizes(load("p", loader="drafting")) == {"day": 3, "night": 3}


@pytest.mark.parametrize("table", ["metadata.jsonl", "metadata.parquet", "labels.xlsx"])
def test_a_released_study_reads_no_table_of_a_kind_that_it_passed_over(table):
    write_noise("p/images", {"cat": 3, "NA": 3})
    Path("p", table).write_text('{"file_name": "images/cat/cat3_00.png", "text": "a cat"}')
    assert sizes(load("p", loader="drafting")) == {"cat": 3, "NA": 3}


def test_the_check_prints_a_line_for_each_kind_of_problem_and_json_has_all(cli):
    root = write_noise("p", SIZES)
    for number in range(30):
        (root / "x" / f"{number}.nef").touch()
        (root / f"{number}.png").touch()
    lines = [line for line in cli("data", "check", root).out.splitlines() if "Warning" in line]
    assert [line.endswith("And 29 more like it.") for line in lines] == [True, True]
    assert len(search.check_data(root).problems) == 60


@pytest.mark.parametrize("seed", range(12))
def test_any_layout_of_the_same_photos_gives_the_same_classes(seed):
    rng = np.random.default_rng(seed)

    def any_of(*options):
        return options[rng.integers(len(options))]

    def respelled(name):
        return any_of(unicodedata.normalize("NFD", name), f"{name} ", name.replace(" ", "  "))

    top = Path("download", any_of("", "photos", "photos/photos"))
    train, test = any_of(("train", "test"), ("Training", "valid"), ("seg_train/a", "seg_test/a"))
    photos, masks = any_of(*MASKS[2:8])
    for split in (train, test):
        for name, count in SIZES.items():
            for n in range(count):
                other = any_of(respelled(name), name.upper() if len(name) > 2 else name)
                folder = other if split == test or n == 0 else name
                save(photo(split, name, n), top / split / photos.format(name=folder, n=n))
                save(drawing(n), top / split / masks.format(name=folder, n=n))
        write_noise(top / split, {any_of("no_label", "unsorted", ".cache"): any_of(0, 2)})
    packing = any_of(None, "zip", "gztar")
    data = load(shutil.make_archive("p", packing, "download") if packing else "download")
    assert (sizes(data), sizes(data, data.read_test())) == (SIZES, SIZES)
    assert data.findings.problems == []


def test_a_class_with_only_a_test_folder_is_not_trained_on_it():
    counts = {f"{name}/{split}": 4 for name in "abc" for split in ("train", "test")}
    write_noise("photos", counts | {"x/test": 3})
    assert list(classes_in(Path("photos"))) == ["a", "b", "c"]
    assert list(classes_in(Path("photos"), "test")) == ["a", "b", "c", "x"]


@pytest.mark.parametrize(
    ("folder", "name"), [("images/owl", "owl"), ("train/owl", "owl"), ("owl/day 1", "owl")]
)
def test_a_folder_that_only_holds_the_classes_to_learn_is_no_class(folder, name):
    write_noise("new", {folder: 3})
    assert list(classes_in(Path("new"), known=["cat", "dog"])) == [name]
