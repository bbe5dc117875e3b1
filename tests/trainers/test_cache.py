"""The cache never misleads, stays within its size, and is its owner's alone."""

import errno
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import search
from spaces.errors import InputError
from spaces.experiment import DataOptions
from tests.support.disks import room_for
from tests.support.folders import write_noise
from trainers.data import cache, contents, decoding
from trainers.data.cached_weights import cached_weights, keep_weights
from trainers.data.catalog import load_dataset
from trainers.data.dataset import Images
from trainers.data.moves import remember_move
from trainers.data.shelves import FEATURES, PIXELS

SIZES = dict.fromkeys("abc", 8)
TILE, PHOTO = 8, 120  # sides that are stored inside the database, and in files
VALUES = {b"%d" % n: np.random.default_rng(n).bytes(700 * n) for n in range(1, 60)}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE", "cache")


@pytest.fixture
def decoded(monkeypatch):
    files, real = [], cache.decode
    monkeypatch.setattr(cache, "decode", lambda file, *how: files.append(file) or real(file, *how))
    return files


def load(**options):
    return load_dataset(str(Path("p").absolute()), DataOptions(one_task=True, **options))


def originals():
    return np.stack([Image.open(file) for file in sorted(Path("p").glob("*/*"))])


def stored_files():
    return [file for file in Path("cache").rglob("*") if file.is_file()]


def stored_bytes():
    return sum(file.stat().st_size for file in stored_files())


def filled():
    return FEATURES.fill(VALUES, lambda keys: {key: VALUES[key] for key in keys}, 8, "")


@pytest.mark.parametrize("side", [TILE, PHOTO])
def test_one_added_photo_is_the_only_one_that_is_decoded_and_stored(side, decoded):
    write_noise("p", SIZES, side)
    assert load().fingerprint
    before = search.cache().parts["pixels"]
    Path("p/a").rename("p/renamed")
    write_noise("p", {"b": 1}, side)
    decoded.clear()
    data = load()
    assert data.train.fingerprint() == Images.of(originals(), data.train.labels).fingerprint()
    assert [Path(file).name for file in decoded] == ["b1_00.png"]
    pages = 2 * 4096  # the database grows by whole ones
    assert search.cache().parts["pixels"] <= before + 3 * side**2 + pages


def test_a_second_load_reads_no_file_and_no_pixels(monkeypatch):
    monkeypatch.setattr(contents, "CLOCK_TICK_NS", 0)
    write_noise("p", SIZES)
    first = load().fingerprint
    monkeypatch.setattr(contents, "content_of", pytest.fail)
    monkeypatch.setattr(cache.CachedPixels, "__getitem__", pytest.fail)
    assert load().fingerprint == first


DAMAGES = {
    "zeroed start": lambda old: bytes(min(len(old), 6 * 4096)) + old[6 * 4096 :],
    "zeroed end": lambda old: old[: len(old) // 2].ljust(len(old), b"\0"),
    "cut off": lambda old: old[: len(old) // 2],
    "emptied": lambda old: b"",
    "one bit": lambda old: old and old[:-99] + bytes([old[-99] ^ 1]) + old[-98:],
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", [".db", ".val"])
def test_what_is_damaged_is_computed_again(damage, suffix):
    write_noise("p", SIZES, PHOTO)
    before, _ = load(), filled()
    fingerprint = before.fingerprint
    for file in Path("cache").rglob(f"*{suffix}"):
        file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert np.array_equal(before.train.pixels, originals())
    assert load().fingerprint == fingerprint
    assert filled() == VALUES
    assert FEATURES.get(list(VALUES)) == VALUES


def test_a_value_under_another_key_is_not_believed_and_nothing_is_unpickled():
    FEATURES.put({b"a": b"first", b"b": b"second", b"c": b"third"})
    with closing(sqlite3.connect("cache/features/cache.db")) as database, database:
        database.execute("UPDATE Cache SET value = (SELECT value FROM Cache WHERE rowid = 1)")
        pickled = b"cos\nmkdir\n(S'unpickled'\ntR."
        database.execute("UPDATE Cache SET mode = 4, value = ? WHERE rowid = 3", [pickled])
    assert FEATURES.get([b"a", b"b", b"c"]) == {b"a": b"first"}
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("clear", [lambda: shutil.rmtree("cache"), lambda: search.cache("clear")])
def test_the_cache_can_be_removed_while_it_is_in_use(clear):
    write_noise("p", SIZES, PHOTO)
    images = load().train
    clear()
    assert np.array_equal(images.pixels, originals())
    assert search.cache().parts["pixels"] > images.nbytes


def test_a_photo_that_changes_under_a_loaded_dataset_is_named_and_misleads_no_later_load():
    write_noise("p", SIZES, PHOTO)
    images, file = load().train, Path("p/a/a8_00.png")
    old = file.read_bytes()
    search.cache("clear")
    shutil.copy("p/b/b8_00.png", file)
    with pytest.raises(InputError, match=r"a8_00\.png has changed"):
        images.fingerprint()
    file.write_bytes(old)
    assert np.array_equal(load().train.pixels, originals())


@pytest.mark.parametrize("size", [9_000, 40_000])
def test_the_least_recently_used_is_dropped_and_its_space_comes_back(monkeypatch, size):
    monkeypatch.setenv("SEARCH_CACHE_SIZE", "2MB")
    for number in range(300):
        PIXELS.put({b"%d" % number: bytes(size)})
        assert PIXELS.get([b"0"])
    assert PIXELS.get([b"0", b"1", b"299"]).keys() == {b"0", b"299"}
    assert 500_000 < stored_bytes() < 2_000_000
    monkeypatch.setenv("SEARCH_CACHE_SIZE", "200kB")
    PIXELS.get([b"0"])
    assert stored_bytes() < 200_000


def test_a_dataset_that_is_larger_than_the_cache_works_and_keeps_a_part(monkeypatch, decoded):
    monkeypatch.setenv("SEARCH_CACHE_SIZE", "1MB")
    write_noise("p", SIZES, PHOTO)
    images, _ = load().train, FEATURES.put({b"dear": b"feature"})
    for _ in range(2):
        decoded.clear()
        assert np.array_equal(images.pixels, originals())
        assert 0 < len(decoded) < len(images) / 2
    assert stored_bytes() < 10**6 < images.nbytes
    assert FEATURES.get([b"dear"])


@pytest.mark.parametrize("size", ["50", "much", "-1GB"])
def test_a_size_without_a_meaning_is_refused(cli, monkeypatch, size):
    monkeypatch.setenv("SEARCH_CACHE_SIZE", size)
    assert "such as 50GB" in cli("cache").err


def test_damaged_weights_are_not_used_and_are_stored_again():
    fingerprint = keep_weights(b"weights")
    cached_weights(fingerprint).write_bytes(b"weighty")
    with pytest.raises(InputError, match="missing or damaged"):
        cached_weights(fingerprint)
    assert cached_weights(keep_weights(b"weights")).read_bytes() == b"weights"
    assert search.cache().parts["weights"] == 7


def test_old_weights_make_room_but_not_those_in_use(monkeypatch):
    monkeypatch.setenv("SEARCH_CACHE_SIZE", "10kB")
    first = cached_weights(keep_weights(bytes(600)))
    old = first.with_stem("0" * 16)
    old.write_bytes(bytes(300))
    second = cached_weights(keep_weights(bytes(700)))
    assert (first.exists(), old.exists(), second.exists()) == (True, False, True)


@pytest.mark.parametrize("size", [0, 36_000])
@pytest.mark.parametrize("side", [40, PHOTO])
def test_a_full_disk_is_named_and_spoils_nothing(side, size):
    write_noise("p", SIZES, side)
    with pytest.raises(InputError, match=r"cache.* is full"), room_for(size):
        load(skip_bad=True)
    assert np.array_equal(load().train.pixels, originals())


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (MemoryError(), MemoryError),
        (OSError("out of memory when reading image file"), MemoryError),
        (OSError(errno.EIO, "Input/output error"), InputError),
        (OSError(errno.EMFILE, "Too many open files"), InputError),
    ],
)
def test_a_passing_fault_is_not_blamed_on_the_image_or_remembered(monkeypatch, fault, raised):
    def fail(image, finds_range):
        raise fault

    write_noise("p", SIZES)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_in_eight_bits", fail)
        with pytest.raises(raised) as caught:
            load(skip_bad=True)
    assert "skip-bad" not in str(caught.value)
    assert np.array_equal(load().train.pixels, originals())


def test_no_failure_is_remembered(monkeypatch):
    monkeypatch.setattr(contents, "CLOCK_TICK_NS", 0)
    write_noise("p", SIZES)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_in_eight_bits", lambda image, finds_range: 1 / 0)
        with pytest.raises(InputError, match="Cannot read the image"):
            load()
    assert np.array_equal(load().train.pixels, originals())


def test_only_the_owner_can_read_a_new_cache():
    before = os.umask(0)
    try:
        write_noise("p", SIZES, PHOTO)
        load(), filled(), keep_weights(b"weights"), remember_move("old", "new")
    finally:
        os.umask(before)
    everything = [Path("cache"), *Path("cache").rglob("*")]
    assert [path for path in everything if path.stat().st_mode & 0o077] == []


def write(*names):
    for name in names:
        Path("cache", name).parent.mkdir(0o755, parents=True, exist_ok=True)
        Path("cache", name).write_text("old")


def test_an_earlier_releases_cache_is_closed_and_its_copies_are_removed():
    key = "5e" * 16
    write(f"{key}.json", f"{key}.pixels", f"{key}.json.lock", f"features/{key}", "datasets/a.tar")
    write_noise("p", SIZES)
    load()
    assert [file.name for file in stored_files() if file.read_bytes() == b"old"] == ["a.tar"]
    assert {Path("cache", part).stat().st_mode & 0o777 for part in ("", "datasets")} == {0o700}


def test_the_command_shows_the_cache_and_clears_only_what_can_be_computed_again(cli):
    others = ["notes.txt", f"{'5e' * 16}.json", "features/mine.npy", "weights/best.safetensors"]
    others += ["pixels/cat.png", "datasets/a.tar", "moved/somewhere"]
    write(*others)
    mode = Path("cache").stat().st_mode
    write_noise("p", SIZES, PHOTO)
    load(), filled(), keep_weights(b"weights")
    shown = cli("cache", "--json").json
    assert shown["total_bytes"] == stored_bytes() - 3 * len(others)
    assert all(shown["parts"].values())
    assert shown["dataset_bytes"] == 3
    assert "holds 0 MB of at most" in cli("cache", "clear").out
    left = {str(file.relative_to("cache")) for file in stored_files() if file.stat().st_size}
    assert (left, Path("cache").stat().st_mode) == (set(others), mode)
