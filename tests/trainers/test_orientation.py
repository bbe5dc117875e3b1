"""Classes that differ only in their orientation, which no default may flip or average away."""

from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image, ImageDraw

import search
from spaces.experiment import DataOptions
from spaces.space import ANY_WAY_UP
from tests.support.scenes import scene
from tests.support.studies import jobs_of
from trainers.data.catalog import load_dataset
from trainers.data.dataset import Images
from trainers.data.orientation import twin_classes

MIRROR, QUARTER, HALF = (
    Image.Transpose[name] for name in ("FLIP_LEFT_RIGHT", "ROTATE_90", "ROTATE_180")
)


def drawn(letter, number, change=None):
    """A letter anywhere on a background of its own."""
    rng = np.random.default_rng([ord(letter), number])
    image = scene(ord(letter), number).resize((96, 96)).point(lambda value: value // 2)
    place = tuple(rng.integers(24, 72, 2).tolist())
    ImageDraw.Draw(image).text(place, letter, "white", anchor="mm", font_size=48, stroke_width=2)
    image = image.resize((32, 32))
    return image if change is None else image.transpose(change)


def letters(last, change):
    """Three base classes, and two new ones of five images."""
    classes = {letter: [drawn(letter, n) for n in range(30)] for letter in "oxs"}
    classes["y1"] = [drawn("F", n) for n in range(5)]
    classes["y2"] = [drawn(last, n, change) for n in range(5, 10)]
    return classes


def as_images(classes):
    labels = np.repeat(range(len(classes)), [len(images) for images in classes])
    return Images.of(np.array([image for images in classes for image in images]), labels)


def write(classes, root):
    for name, images in classes.items():
        (root / name).mkdir(parents=True)
        for number, image in enumerate(images):
            image.save(root / name / f"{number}.png")
    return root


@pytest.mark.parametrize(
    ("last", "change", "mirrored", "turned"),
    [
        ("F", MIRROR, [3, 4], []),
        ("F", QUARTER, [], [3, 4]),
        ("F", HALF, [], [3, 4]),
        ("F", None, [], []),
        ("k", HALF, [], []),
    ],
)
def test_twins_are_found_wherever_their_subject_is(last, change, mirrored, turned):
    images = as_images(letters(last, change).values())
    found = [twin_classes(images, how) for how in ("mirrored", "turned")]
    assert found == [mirrored, turned]


def test_twins_among_the_base_classes_can_be_left_to_a_rehearsal():
    images = as_images(list(letters("F", HALF).values())[::-1])
    assert [twin_classes(images, "turned", first) for first in (1, 2)] == [[0, 1], []]


def test_many_small_classes_of_one_kind_are_no_mirror_images():
    scenes = [[scene(label, n).resize((32, 32)) for n in range(2)] for label in range(200)]
    assert twin_classes(as_images(scenes), "mirrored") == []


def test_twins_are_found_that_differ_only_in_where_their_subject_is():
    rng = np.random.default_rng(0)
    pictures = rng.integers(60, size=(3, 8, 32, 32, 3), dtype=np.uint8)
    for of_class, left in zip(pictures, (13, 2, 24), strict=True):
        of_class[:, 13:19, left : left + 6] = 255
    assert twin_classes(as_images(pictures), "mirrored") == [1, 2]


@pytest.mark.parametrize("sizes", [(1, 1, 1), (4, 1, 1), (3,), (2, 2, 2)])
@pytest.mark.parametrize("change", ["mirrored", "turned"])
def test_blank_classes_and_single_images_are_no_twins(sizes, change):
    blanks = [np.full((size, 9, 14, 3), 40 * (n // 2), np.uint8) for n, size in enumerate(sizes)]
    assert twin_classes(as_images(blanks), change) == []


@pytest.mark.parametrize(("change", "flip"), [(MIRROR, False), (HALF, True)])
def test_new_classes_that_are_mirror_images_are_not_flipped(tmp_path, change, flip):
    folder = write(letters("F", change), tmp_path / "p")
    assert load_dataset(str(folder), DataOptions(groups="none")).defaults["flip"] is flip


def test_no_image_beyond_the_shots_decides_on_flips(tmp_path):
    classes = letters("k", None)
    classes["y1"] += [drawn("F", n) for n in range(20, 45)]
    classes["y2"] = [drawn("F", n, MIRROR) for n in range(50, 80)]
    folder = str(write(classes, tmp_path / "p"))
    with patch("trainers.data.catalog.twin_classes", wraps=twin_classes) as check:
        load_dataset(folder, DataOptions(groups="none", base_classes=3))
    assert np.bincount(check.call_args.args[0].labels)[3:].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("last", "asked", "tried"),
    [
        ("k", {}, {False, True}),
        ("F", {}, {False}),
        ("F", {"settings": {ANY_WAY_UP: True}}, {True}),
    ],
)
def test_a_search_averages_over_turns_only_if_that_merges_no_classes(tmp_path, last, asked, tried):
    folder = write(letters(last, HALF), tmp_path / "p")
    search.start("extended", dataset=folder, groups="none", name="s", workers=0, **asked)
    assert {job.spec["params"][ANY_WAY_UP] for job in jobs_of("s") if job.role == "trial"} == tried
