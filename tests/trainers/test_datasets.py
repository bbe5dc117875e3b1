import shutil

import numpy as np
import pytest
from PIL import Image

from spaces.errors import InputError
from tests.support import swap
from tests.trainers.jobs import digits
from trainers.data import decoding
from trainers.data.catalog import load_dataset


def load(folder):
    return load_dataset(str(folder))


def test_digits_has_six_base_classes_then_two_sessions_of_two_way_five_shot():
    data = digits()
    test = data.read_test()
    assert data.task_sizes == (6, 2, 2)
    assert np.bincount(data.train.labels[data.listed])[6:].tolist() == [5] * 4
    assert (len(data.train), len(test)) == (1442, 355)
    assert not {image.tobytes() for image in test.pixels} & {i.tobytes() for i in data.train.pixels}


def test_a_folder_numbers_its_classes_by_session_then_by_name(folder):
    data = load(folder)
    assert data.class_names == ("one", "three", "two", "zero", "five", "four", "seven", "six")
    assert data.task_sizes == (4, 2, 2)
    assert np.bincount(data.train.labels[data.listed]).tolist() == [30] * 4 + [5] * 4
    first_six = data.read_test().pixels[data.read_test().labels == 7][0]
    assert np.array_equal(first_six[..., 1], Image.open(folder / "test/six/00.png"))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \t\n\n").rstrip(),
        lambda text: "\n".join(f"./{line}" for line in reversed(text.split())),
    ],
)
def test_lists_as_people_save_them_read_like_clean_ones(folder, resave):
    clean = load(folder).fingerprint
    for file in (folder / "index_list").iterdir():
        file.write_bytes(resave(file.read_text()).encode())
    assert load(folder).fingerprint == clean


def test_stray_files_and_linked_classes_change_nothing(folder, tmp_path):
    clean = load(folder).fingerprint
    for stray in (
        "train/.DS_Store",
        "train/six/._00.png",
        "train/six/Thumbs.db",
        "index_list/a.txt",
    ):
        (folder / stray).write_text("not an image")
    (folder / "train/one").symlink_to((folder / "train/one").rename(tmp_path / "elsewhere"))
    assert load(folder).fingerprint == clean


def test_session_10_comes_after_session_9(folder):
    for number in range(4, 12):
        shutil.copytree(folder / "train/six", folder / f"train/c{number}")
        (folder / f"index_list/session_{number}.txt").write_text(f"train/c{number}/00.png")
    assert load(folder).class_names[-3:] == ("c9", "c10", "c11")


def test_the_fingerprint_follows_training_pixels_and_lists_but_not_place_or_test_set(folder):
    clean = load(folder).fingerprint
    folder = folder.rename(folder.with_name("moved"))
    shutil.rmtree(folder / "test")
    assert load(folder).fingerprint == clean

    swap(folder / "train/one/00.png", folder / "train/two/00.png")
    other_pixels = load(folder).fingerprint
    append(folder, "train/four/09.png")
    assert len({clean, other_pixels, load(folder).fingerprint}) == 3


def test_images_are_decoded_once(folder, monkeypatch):
    first = load(folder)
    monkeypatch.setattr(decoding.Image, "open", lambda file: pytest.fail(f"decoded {file} again"))
    assert np.array_equal(load(folder).train.pixels, first.train.pixels)


def test_a_drawing_on_a_transparent_background_keeps_its_strokes(folder):
    drawing = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    drawing.save(folder / "train/five/00.png")
    assert load(folder).train.pixels[0, 0, :2].tolist() == [[0] * 3, [255] * 3]


def append(folder, line):
    with (folder / "index_list/session_2.txt").open("a") as file:
        file.write(line)


def replace_image(folder, mode, size):
    Image.new(mode, size).save(folder / "train/two/03.png")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no dataset folder"),
        (lambda f: shutil.rmtree(f / "index_list"), "has no index_list/ folder"),
        (lambda f: (f / "index_list/session_2.txt").unlink(), "without gaps"),
        (lambda f: (f / "index_list/session_2.txt").write_text("\n"), "session_2.txt is empty"),
        (lambda f: (f / "index_list/session_2.txt").write_text("a", "utf-16"), "not UTF-8"),
        (lambda f: (f / "train/four/01.png").unlink(), "line 2: 'train/four/01.png' is not"),
        (lambda f: append(f, "test/four/00.png"), "line 11: 'test/four/00.png' is not"),
        (lambda f: append(f, "train/four/../../test/four/00.png"), "line 11"),
        (lambda f: append(f, "train/four/00.png"), "listed twice"),
        (lambda f: append(f, "train/one/00.png"), "'one' is already in session_1.txt"),
        (lambda f: (f / "train/two/03.png").write_bytes(b"\x89PNG"), "image .*two/03.png"),
        (lambda f: replace_image(f, "L", (9, 8)), "two/03.png is 9×8 but"),
        (lambda f: replace_image(f, "L", (257, 8)), "at most 256 pixels"),
        (lambda f: replace_image(f, "I;16", (8, 8)), "more than 8 bits"),
        (lambda f: (f / "test/six/link.png").symlink_to("gone"), "link.png: No such file"),
        (lambda f: shutil.rmtree(f / "test/six"), "no images of: six"),
    ],
)
def test_a_damaged_dataset_is_refused_with_the_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        load(folder).read_test()
