"""Image files of every kind."""

import io
import struct
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageFile

from tests.support.folders import write_noise
from trainers.data import decoding
from trainers.data.catalog import load_dataset
from trainers.data.decoding import Unreadable, decode
from trainers.data.findings import Findings
from trainers.data.listing import images_in
from trainers.run.preparation import data_options

ORANGE = (230, 120, 30)
SRGB = ImageCms.createProfile("sRGB")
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


def test_a_tiff_with_a_plane_of_sixteen_bits_for_each_colour_is_refused():
    tags = {256: 1, 257: 1, 258: 16, 259: 1, 262: 2, 277: 3, 278: 1, 284: 2}
    entries = {tag: struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()}
    entries |= {
        273: struct.pack("<HHII", 273, 3, 3, 134),
        279: struct.pack("<HHII", 279, 3, 3, 140),
    }
    header = b"II*\0" + struct.pack("<IH", 8, 10) + b"".join(map(entries.get, sorted(entries)))
    planes = struct.pack("<9H", 146, 148, 150, 2, 2, 2, 0x4000, 0x8000, 0xC000)
    with pytest.raises(Unreadable, match="plane for each colour"):
        decode(header + bytes(4) + planes, (1, 1))


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_twelve_bits_in_a_file_of_sixteen_keep_their_detail():
    file = tiff([0, 0x400, 0xFFF])
    assert decode(file, (1, 3)).pixels[0, :, 0].tolist() == [0, 64, 255]
    assert decode(file, (1, 3), "drafting").pixels[0, :, 0].tolist() == [0, 4, 15]


def colour_png(numbers):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    height, width, bands = numbers.shape
    header = struct.pack(">IIBB3x", width, height, 16, {3: 2, 4: 6}[bands])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in numbers))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def colour_tiff(numbers, order="<", deflated=False):
    data = numbers.astype(f"{order}u2").tobytes()
    data, (height, width, bands) = zlib.compress(data) if deflated else data, numbers.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 122}
    tags |= {277: bands, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize(
    "write",
    [
        colour_png,
        lambda numbers: colour_png(np.dstack([numbers, np.full((4, 5), 0xFFFF)])),
        colour_tiff,
        partial(colour_tiff, order=">"),
        partial(colour_tiff, deflated=True),
        partial(colour_tiff, order=">", deflated=True),
    ],
)
def test_a_colour_file_of_sixteen_bits_is_read_in_the_range_that_it_uses(write, bits):
    numbers = np.random.default_rng(0).integers(0, 2**bits, (4, 5, 3))
    assert (decode(write(numbers), (4, 5)).pixels == numbers >> (bits - 8)).all()
    assert (decode(write(numbers), (4, 5), "drafting").pixels == numbers >> 8).all()


@pytest.mark.parametrize("highest", [0, 200, 255])
def test_a_fourth_band_that_is_no_transparency_is_dropped(highest):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8)
    pixels[..., 3] = np.linspace(0, highest, 64).reshape(8, 8)
    assert (decode(saved(Image.fromarray(pixels)), (8, 8)).pixels == pixels[..., :3]).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "alpha"), [(255, 255), (240, 255), (255, 150), (0, 255), (0, 150)])
def test_a_drawing_of_any_shade_stands_out_from_a_transparent_ground(mode, ink, alpha):
    drawing = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    drawing.putpixel((0, 0), (ink, ink, ink, alpha))
    stroke, ground = decode(saved(drawing.convert(mode)), (8, 8)).pixels[0, :2, 0].tolist()
    assert abs(stroke - ground) > 60


def wide_gamut_profile():
    """The built-in sRGB profile, with the primaries and the gamma of ProPhoto RGB."""
    data = bytearray(ImageCms.ImageCmsProfile(SRGB).tobytes())
    places = dict(struct.unpack_from(">4sI", data, 132 + 12 * n) for n in range(data[131]))
    numbers = {b"rXYZ": (0.7977, 0.288, 0), b"gXYZ": (0.1352, 0.7119, 0)}
    numbers |= {b"bXYZ": (0.0313, 0.0001, 0.8249), b"rTRC": (1.8, 1, 0, 0, 0)}
    for tag, values in numbers.items():
        start = places[tag] + (12 if tag == b"rTRC" else 8)
        struct.pack_into(f">{len(values)}i", data, start, *(round(65536 * v) for v in values))
    return bytes(data)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF", "AVIF"])
def test_a_colour_profile_is_applied_except_by_a_released_loader(kind):
    pillow_heif.register_heif_opener()
    profile = wide_gamut_profile()
    wide = ImageCms.profileToProfile(Image.new("RGB", (8, 8), ORANGE), SRGB, io.BytesIO(profile))
    file = saved(wide, kind, icc_profile=profile)
    assert np.abs(decode(file, (8, 8)).pixels.astype(int) - ORANGE).max() < 8
    assert np.abs(decode(file, (8, 8), "drafting").pixels.astype(int) - wide).max() < 8


def test_a_grey_profile_is_applied_and_a_damaged_one_is_ignored():
    grey = wide_gamut_profile().replace(b"RGB ", b"GRAY", 1).replace(b"rTRC", b"kTRC")
    for profile, level in ((grey, 119), (grey[:200], 100), (b"nonsense", 100)):
        file = saved(Image.new("L", (8, 8), 100), icc_profile=profile)
        assert decode(file, (8, 8)).pixels[0, 0].tolist() == [level] * 3


def test_a_heic_file_gives_its_image_and_not_its_thumbnail():
    pillow_heif.register_heif_opener()
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8))
    file = saved(noise, "HEIF", thumbnails=[64])
    whole = decode(file, (48, 48), "plain").pixels
    assert (decode(file, (48, 48)).pixels == whole).all()
    assert (decode(file, (48, 48), "drafting").pixels != whole).any()


def test_heic_without_its_extra_is_refused_with_the_remedy(monkeypatch):
    pillow_heif.register_heif_opener()
    file = saved(Image.new("RGB", (8, 8)), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setitem(Image.OPEN, "HEIF", Image.OPEN["HEIF"])  # so that it is put back
    monkeypatch.setattr(decoding, "_load_formats", decoding._load_formats.__wrapped__)
    with pytest.raises(Unreadable, match=r"HEIC.*\[heic\]"):
        decode(file, (8, 8))
    assert decode(saved(Image.new("RGB", (8, 8)), "AVIF"), (8, 8)).shape == (8, 8)


def test_a_large_jpeg_is_decoded_once_and_small_and_keeps_its_proportions(monkeypatch):
    photo, exif = Image.linear_gradient("L").resize((800, 400)), Image.Exif()
    exif[0x0112] = 6
    for number, file in enumerate(write_noise("p", SIZES).glob("*/*")):
        photo.save(file, "JPEG", exif=exif, comment=str(number))  # copies are decoded once for all
    whole, decoded, real = (
        load("p", image_size=32, loader="plain").train,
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
