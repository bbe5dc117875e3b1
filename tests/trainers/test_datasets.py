import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from spaces.errors import InputError
from tests.support.folders import swap, without_lists
from tests.support.jobs import digits
from tests.support.messy import make_messy
from trainers.data import cache, decoding
from trainers.data.catalog import load_dataset
from trainers.encoders.views import EvaluationView, Preprocessing
from trainers.run.preparation import data_options

RELEASED = ("3ea5b32d41299cab", "54df5b81418bd65c")


def load(folder, **options):
    return load_dataset(str(folder), data_options(options))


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
        (lambda f: shutil.rmtree(f / "index_list"), "no gap that would show which are new"),
        (lambda f: shutil.rmtree(f / "train"), "has no train/ folder"),
        (lambda f: (f / "index_list/session_2.txt").unlink(), "without gaps"),
        (lambda f: (f / "index_list/session_2.txt").write_text("\n"), "session_2.txt is empty"),
        (lambda f: (f / "index_list/session_2.txt").write_bytes(b"\xff\xfea"), "as UTF-8"),
        (lambda f: (f / "train/four/01.png").unlink(), "line 2: 'train/four/01.png' is not"),
        (lambda f: append(f, "test/four/00.png"), "line 11: 'test/four/00.png' is not"),
        (lambda f: append(f, "train/four/../../test/four/00.png"), "line 11"),
        (lambda f: append(f, "train/four/00.png"), "listed twice"),
        (lambda f: append(f, "train/one/00.png"), "'one' is already in session_1.txt"),
        (lambda f: (f / "train/two/03.png").write_bytes(b"\x89PNG"), "image .*two/03.png"),
        (lambda f: replace_image(f, "1", (9000, 9000)), "03.png: it has more than 80 million"),
        (lambda f: (f / "test/six/link.png").symlink_to("gone"), "link.png: No such file"),
        (
            lambda f: [shutil.rmtree(f / "test" / n) for n in ("zero", "one", "two", "three")],
            "no image of any base class",
        ),
    ],
)
def test_a_damaged_dataset_is_refused_with_the_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        load(folder).read_test()


def test_a_folder_has_the_fingerprint_that_the_first_release_gave_it(folder):
    assert (load(folder).fingerprint, digits().fingerprint) == RELEASED


def test_a_messy_copy_that_keeps_the_pixels_is_the_same_dataset(folder, tmp_path):
    clean = load(folder)
    make_messy(folder, tmp_path / "aside")
    messy = load(folder)
    assert messy.fingerprint == clean.fingerprint
    assert messy.read_test().fingerprint() == clean.read_test().fingerprint()
    assert messy.findings.problems == []
    assert messy.findings.skipped.total() > 8


def test_a_list_finds_a_name_whose_accents_macos_stored_apart(folder):
    (folder / "train/four/09.png").rename(folder / unicodedata.normalize("NFD", "train/four/é.png"))
    append(folder, unicodedata.normalize("NFC", "train/four/é.png"))
    assert load(folder).listed.sum() == 141


def test_racing_loads_build_the_cache_once_and_an_interrupted_build_is_done_again(
    folder, monkeypatch
):
    decoded, real = [], cache.decode

    def decode(file, *how):
        decoded.append(file)
        if len(decoded) == 100:
            raise KeyboardInterrupt
        return real(file, *how)

    monkeypatch.setenv("SEARCH_CACHE", "empty")
    monkeypatch.setattr(cache, "decode", decode)
    with pytest.raises(KeyboardInterrupt):
        load(folder)
    before = len(decoded)
    with ThreadPoolExecutor(4) as pool:
        assert {data.fingerprint for data in pool.map(load, [folder] * 4)} == {RELEASED[0]}
    assert len(decoded) - before == 240


def test_photos_of_mixed_sizes_keep_their_proportions_through_the_cache(folder):
    for number, file in enumerate(sorted(folder.rglob("*.png"))):
        photo = Image.new("RGB", [(90, 60), (60, 120), (70, 70)][number % 3])
        x, y = photo.width // 2, photo.height // 2
        half = min(x, y) // 2
        photo.paste("white", (x - half, y - half, x + half, y + half))
        photo.save(file)
    data = load(folder, image_size=28)
    assert (data.defaults["crop_side"], data.train.shape) == (28, (42, 42))
    cropping = Preprocessing(torch.zeros(3), torch.ones(3), crop_side=28, centre_crop=True)
    view = EvaluationView(data.train, cropping)
    white = next(iter(view))[:3, 0] > 127
    assert white.any(dim=1).sum(dim=1).tolist() == white.any(dim=2).sum(dim=1).tolist() == [16] * 3


def test_image_size_resizes_tiles_and_an_odd_one_is_named(folder):
    replace_image(folder, "L", (12, 8))
    data = load(folder, image_size=16)
    assert (data.train.shape, data.read_test().shape, data.defaults["pad"]) == ((16, 16),) * 2 + (
        2,
    )
    assert [problem.kind for problem in data.findings.problems] == ["stretched"]


def test_new_classes_are_inferred_from_the_counts_and_val_serves_as_the_test_set(folder):
    (without_lists(folder) / "test").rename(folder / "val")
    data = load(folder)
    assert (data.class_names[-2:], data.task_sizes) == (("four", "six"), (6, 2))
    assert (data.listed.all(), len(data.read_test())) == (True, 80)
    assert "four, six" in data.findings.notes[0]


@pytest.mark.parametrize(("keep", "tested"), [(5, 0), (10, 2)])
def test_class_folders_alone_give_a_fifth_for_testing_but_never_a_scarce_shot(folder, keep, tested):
    data = load(without_lists(folder, keep=keep) / "train")
    test = data.read_test()
    assert np.bincount(test.labels, minlength=8).tolist() == [6] * 6 + [tested] * 2
    assert np.bincount(data.train.labels).tolist() == [24] * 6 + [keep - tested] * 2
    assert not set(test.store.files) & set(data.train.store.files)
    assert load(folder / "train", split_seed=2).read_test().fingerprint() == test.fingerprint()


@pytest.mark.parametrize(
    ("options", "sizes", "new", "shots"),
    [
        ({"ways": 3}, (4, 3, 1), ("five", "four", "seven", "six"), 5),
        ({"shots": 2}, (4, 2, 2), ("five", "four", "seven", "six"), 2),
        ({"base_classes": 6}, (6, 2), ("seven", "six"), 5),
        ({"base_classes": 3, "ways": 5}, (3, 5), ("zero", "five", "four", "seven", "six"), 5),
        ({"new_classes": ["two, six"]}, (6, 2), ("two", "six"), 5),
        ({"new_classes": ["six,two", "five,six"]}, (5, 2, 1), ("six", "two", "five"), 5),
        ({"max_sessions": 1}, (4, 2), ("five", "four"), 5),
        ({"max_sessions": 3}, (4, 2, 2), ("five", "four", "seven", "six"), 5),
        ({"ways": 1, "max_sessions": 3, "shots": 2}, (4, 1, 1, 1), ("five", "four", "seven"), 2),
    ],
)
def test_any_dataset_can_be_split_another_way(folder, options, sizes, new, shots):
    data = load(folder, **options)
    assert (data.task_sizes, data.class_names[sizes[0] :]) == (sizes, new)
    assert np.bincount(data.train.labels[data.listed]).tolist() == [30] * sizes[0] + [shots] * len(
        new
    )
    for images in (data.train, data.read_test()):
        assert all(
            f"/{data.class_names[c]}/" in images.name(i) for i, c in enumerate(images.labels)
        )


def test_a_split_seed_draws_other_shots_and_the_same_ones_again():
    first, again, other = (load("digits", split_seed=seed).listed for seed in (2, 2, 3))
    assert np.array_equal(first, again)
    assert first.sum() == other.sum() == digits().listed.sum()
    assert len({listed.tobytes() for listed in (first, other, digits().listed)}) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 31}, "class 'five' has 30 images"),
        ({"base_classes": 8}, "at least 2 must be base classes and 1 new"),
        ({"new_classes": ["sevn"]}, "Did you mean seven"),
        ({"ways": 0}, "ways cannot be 0"),
        ({"max_sessions": 0}, "max.sessions cannot be 0"),
    ],
)
def test_an_impossible_split_is_refused(folder, options, message):
    with pytest.raises(InputError, match=message):
        load(folder, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_every_exif_orientation_comes_out_upright(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := f"photo{suffix}", exif=exif)
    with Image.open(file) as image:
        assert np.array_equal(decoding.decode(file, (16, 16))[0], ImageOps.exif_transpose(image))


def test_train_can_be_a_class_and_an_unlabelled_test_folder_hides_no_val(folder):
    (without_lists(folder) / "test").rename(folder / "val")
    shutil.copytree(folder / "val/one", folder / "test")
    assert len(load(folder).read_test()) == 80
    (folder / "train/one").rename(folder / "train/train")
    assert "train" in load(folder / "train").class_names


def test_a_base_class_that_is_made_new_is_tested_though_other_new_ones_cannot_be(folder):
    data = load(without_lists(folder) / "train", base_classes=5)
    assert data.read_test().labels.max() == 5
