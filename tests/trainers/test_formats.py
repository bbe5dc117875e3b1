"""Image files of every kind."""

import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile

from tests.support.folders import write_noise
from trainers.data.catalog import load_dataset
from trainers.data.decoding import Unreadable, decode
from trainers.data.findings import Findings
from trainers.data.listing import images_in
from trainers.run.preparation import data_options

ORANGE = (230, 120, 30)
SIZES = {"a": 6, "b": 6, "c": 6, "x": 2}


def load(path, **options):
    return load_dataset(str(Path(path).absolute()), data_options(options))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *[(f"i.{suffix}", None) for suffix in ("jfif", "avif", "gif", "ppm", "jp2", "tga", "HEIC")],
        ("i.mpo", "MPO"),
        ("i.qoi", "QOI"),
        ("heic.jpg", "HEIF"),
        ("i.jpg_large", "JPEG"),
        ("no suffix", "PNG"),
    ],
)
def test_a_shot_in_any_format_is_read(name, kind):
    pillow_heif.register_heif_opener()
    Image.new("RGB", (8, 8), ORANGE).save(file := write_noise("p", SIZES) / "x" / name, kind)
    data = load("p")
    pixels = data.train.pixels[data.train.store.files.index(str(file.absolute()))]
    assert np.abs(pixels.astype(int) - ORANGE).max() < 6
    assert (data.findings.problems, data.findings.skipped.total()) == ([], 0)


def test_text_is_no_image_and_a_raw_file_is_named():
    Path("notes.txt").write_text("BMW, 1998")
    Path("more.txt").write_text("P1 is the first patient")
    Image.new("RGB", (8, 8)).save("photo.nef", "TIFF")
    assert [*images_in(".", findings := Findings())] == []
    assert [Path(p.path).name for p in findings.problems] == ["photo.nef"]
    assert findings.skipped["other files"] == 2


def tiff(values, bits=16, white_is_zero=False, signed=False):
    data = np.array(values, f"<{'ui'[signed]}{bits // 8}").tobytes()
    tags = {256: len(values), 257: 1, 258: bits, 259: 1, 262: int(not white_is_zero), 273: 134}
    tags |= {277: 1, 278: 1, 279: len(data), 339: 1 + signed}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


@pytest.mark.parametrize(
    ("file", "levels"),
    [
        (tiff([0, 0x4000, 0xFFFF]), [0, 64, 255]),
        (tiff([0, 0x4000, 0xFFFF], white_is_zero=True), [255, 191, 0]),
        (tiff([0, 64, 255], bits=8, white_is_zero=True), [255, 191, 0]),
    ],
    ids=["plain", "white is zero", "8 bits"],
)
def test_a_grey_tiff_has_its_true_levels(file, levels):
    assert decode(file, (1, 3)).pixels[0, :, 0].tolist() == levels


@pytest.mark.parametrize(
    ("bits", "signed", "cause"), [(16, True, "signed"), (8, True, "signed"), (32, False, "32-bit")]
)
def test_a_tiff_of_unknown_range_is_refused_by_name(bits, signed, cause):
    with pytest.raises(Unreadable, match=cause):
        decode(tiff([0, 1, 100], bits, signed=signed), (1, 3))


@pytest.mark.parametrize(("highest", "warnings"), [(200, ["fourth band"]), (255, [])])
def test_a_fourth_band_that_is_never_opaque_gets_a_warning(highest, warnings):
    for file in write_noise("p", SIZES).glob("*/*"):
        image = Image.open(file)
        image.putalpha(Image.fromarray(np.linspace(0, highest, 64).astype("u1").reshape(8, 8)))
        image.save(file)
    for _ in ("decoded", "cached"):
        assert [problem.kind for problem in load("p").findings.problems] == warnings


def test_a_large_jpeg_is_decoded_once_and_small_and_keeps_its_proportions(monkeypatch):
    photo, exif = Image.linear_gradient("L").resize((800, 400)), Image.Exif()
    exif[0x0112] = 6
    for number, file in enumerate(write_noise("p", SIZES).glob("*/*")):
        photo.save(file, "JPEG", exif=exif, comment=str(number))  # copies are decoded once for all
    whole, decoded, real = (
        load("p", image_size=32, draft_jpegs=False).train,
        [],
        ImageFile.ImageFile.load,
    )

    def spy(image):
        decoded.extend([image.size] if image.tile else [])
        return real(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", spy)
    train = load("p", image_size=32).train
    assert decoded == [(100, 50)] * len(train)
    assert train.aspects.tolist() == whole.aspects.tolist() == [0.5] * len(train)
    assert np.abs(train.pixels.astype(int) - whole.pixels).max() <= 2
