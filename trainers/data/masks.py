"""Tell segmentation masks from photos. A mask is named after a photo, and is flat in colour."""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.data.contents import (
    FILES_AT_ONCE,
    contents_of,
    measuring,
    noted,
)
from trainers.data.decoding import sampled_pixels
from trainers.data.files import Files

MASK_WORD = re.compile(
    "(mask|seg|segmentation|gt|ground|truth|groundtruth|label|ann|anno|annotation|trimap|matte)s?"
)
PHOTO_WORD = re.compile("(im|img|image|photo|rgb|raw|orig|original|sat)s?")
ADDED_WORDS = 2  # at most, after the photo's name
SAMPLE_SIDE, JPEG_NOISE = 64, 12
FEW_COLOURS = 8
# Shares of the pixels that have those colours, and that equal their neighbours. Between the two
# bounds lie drawings with soft strokes, which are neither masks nor the photos of any.
FLAT_FROM, PHOTO_BELOW = (0.9, 0.6), (0.7, 0.5)
SURFACE, SURFACE_VERSION = struct.Struct("<II???"), 1
Words = tuple[str, ...]


class _Surface(NamedTuple):
    width: int
    height: int
    is_flat: bool
    is_photo: bool
    is_mostly_black: bool


def is_mask_name(name: str) -> bool:
    """Return whether a folder is called `masks`, `ground_truth` or the like."""
    words = _words(name)
    return bool(words) and all(map(MASK_WORD.fullmatch, words))


def is_photo_name(name: str) -> bool:
    return any(map(PHOTO_WORD.fullmatch, _words(name)))


def masks_among(classes: Files) -> set[str]:
    """Drawings are flat too, but they have no photo of their name."""
    everything = [file for files in classes.values() for file in files]
    start = _shared_length(everything)
    masks: set[str] = set()
    for name, files in classes.items():
        if is_mask_name(name.partition("/")[0]) and _are_all_masks(files, everything):
            masks.update(files)
        else:
            masks |= _masks_of_class(files, {f for f in files if _mentions_mask(f[start:])})
    return masks


def _are_all_masks(files: Sequence[str], everything: Sequence[str]) -> bool:
    """Tell a folder of the other classes' masks from a class of face masks."""
    photo_of = {file: others[0] for file, others in _with_namesakes(files, everything)}
    surfaces = _surfaces([*photo_of, *photo_of.values()])
    pairs = sum(surfaces[f].is_flat and surfaces[photo].is_photo for f, photo in photo_of.items())
    return 2 * pairs > len(files)


def _masks_of_class(files: Sequence[str], named: set[str]) -> set[str]:
    """`named` are those whose path has a word such as `mask`."""
    namesakes = dict(_with_namesakes(files, files))
    paired = {*namesakes, *(other for others in namesakes.values() for other in others)}
    surfaces = _surfaces(sorted(paired | named) if paired else [])
    flat = {file: others for file, others in namesakes.items() if surfaces[file].is_flat}
    masks = {f for f in flat if any(_is_mask_of(f, other, surfaces) for other in flat[f])}
    if 4 * len(masks) < len(paired):  # most photos would have one
        masks = set()
    if any(file in named and not named.issuperset(others) for file, others in flat.items()):
        masks |= {file for file in named if surfaces[file].is_flat}  # even if its photo is lost
    return masks


def _is_mask_of(file: str, photo: str, surfaces: Mapping[str, _Surface]) -> bool:
    """Judge a flat image that no word calls a mask. Sketches may be numbered like photos."""
    flat, other = surfaces[file], surfaces[photo]
    if not other.is_photo or (flat.width, flat.height) != (other.width, other.height):
        return False
    return flat.is_mostly_black or file.rpartition("/")[0] == photo.rpartition("/")[0]


def _with_namesakes(files: Sequence[str], among: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the files that are named after others, each with a few of those."""
    by_stem: dict[Words, list[str]] = defaultdict(list)
    own, start = set(files), _shared_length(among)
    for file in sorted(among, key=lambda file: (file in own, _mentions_mask(file[start:]))):
        by_stem[_stem(file)].append(file)
    for file in files:
        stem = _stem(file)
        beginnings = filter(None, (stem[: max(0, len(stem) - n)] for n in range(ADDED_WORDS + 1)))
        others = [f for words in beginnings for f in by_stem.get(words, [])[:4] if f != file]
        if others:
            yield file, others


def _shared_length(files: Sequence[str]) -> int:
    """Return the length of the folder that all are in. A table may mix kinds of path."""
    return os.path.commonprefix(files).rfind("/") + 1  # noqa: RUF071


def _mentions_mask(path: str) -> bool:
    return any(map(MASK_WORD.fullmatch, _words(path)))


def _stem(file: str) -> Words:
    name = file.rpartition("/")[2]
    words = _words(name.rpartition(".")[0] or name)
    telling = [w for w in words if not (MASK_WORD.fullmatch(w) or PHOTO_WORD.fullmatch(w))]
    return tuple(telling) or ("",)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _surfaces(files: Iterable[str]) -> dict[str, _Surface]:
    """An unreadable file is neither flat nor a photo. Decoding it for a network reports that."""
    distinct = list(dict.fromkeys(files))
    if not distinct:
        return {}
    keys = [b"surface %d %s" % (SURFACE_VERSION, own or b"") for own in contents_of(distinct)]
    file_of = dict(zip(keys, distinct, strict=True))
    measure = measuring(file_of, lambda file: SURFACE.pack(*_surface_of(file)))
    found = noted(keys, measure, FILES_AT_ONCE, "Looked for masks in {} of {} images.")
    return {
        file: _Surface(*SURFACE.unpack(note or bytes(SURFACE.size)))
        for file, note in zip(distinct, found, strict=True)
    }


def _surface_of(file: str) -> _Surface:
    pixels, (height, width) = sampled_pixels(file, SAMPLE_SIDE)
    levels = np.where(pixels < JPEG_NOISE, 0, np.where(pixels > 255 - JPEG_NOISE, 255, pixels))
    colours = levels.astype(np.int64) @ [2**16, 2**8, 1]
    counts = np.sort(np.unique(colours, return_counts=True)[1])
    in_few_colours = counts[-FEW_COLOURS:].sum() / colours.size
    shares = np.array([in_few_colours, (colours == np.roll(colours, 1, axis=1)).mean()])
    is_flat, is_photo = bool((shares >= FLAT_FROM).all()), bool((shares < PHOTO_BELOW).any())
    return _Surface(width, height, is_flat, is_photo, bool((colours == 0).mean() > 0.5))
