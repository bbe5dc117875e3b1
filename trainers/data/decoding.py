"""Image files to one uint8 array, decoded once and then mapped from the cache."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageOps
from platformdirs import user_cache_path

from spaces.errors import InputError
from trainers.data.dataset import Pixels
from trainers.pulse import pulse

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
MAX_SIDE = 256
DECODER_VERSION = 1  # raise it when the same files would decode to other pixels


def read_images(files: Sequence[Path]) -> Pixels:
    folder = Path(os.environ.get("SEARCH_CACHE") or user_cache_path("fscil-search")).expanduser()
    cached = folder / f"{_signature(files)}.npy"
    if not cached.exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(cached.with_suffix(".lock")):
                if not cached.exists():  # else a racing worker has built it
                    partial = cached.with_suffix(".partial.npy")
                    np.save(partial, _decode_all(files))
                    partial.replace(cached)
        except OSError as error:
            raise InputError(
                f"Cannot write decoded images to {folder}: {error.strerror}. "
                "Set SEARCH_CACHE to a writable folder."
            ) from None
    pixels: Pixels = np.load(cached, mmap_mode="r")
    return pixels


def _signature(files: Sequence[Path]) -> str:
    # ctime, unlike mtime, also changes when two files swap names or a copy keeps its date.
    try:
        stats = [(str(file), (stat := file.stat()).st_size, stat.st_ctime_ns) for file in files]
    except OSError as error:
        raise InputError(f"Cannot read the image {error.filename}: {error.strerror}.") from None
    return hashlib.sha256(json.dumps([DECODER_VERSION, stats]).encode()).hexdigest()[:32]


def _decode_all(files: Sequence[Path]) -> Pixels:
    first = _decode(files[0])
    pixels = np.empty((len(files), *first.shape), np.uint8)
    for row, file in enumerate(pulse.over(files)):
        image = _decode(file)
        if image.shape != first.shape:
            raise InputError(
                f"{file} is {describe_size(image)} but {files[0]} is {describe_size(first)}. "
                "Resize all images to one size."
            )
        pixels[row] = image
    return pixels


def _decode(file: Path) -> Pixels:
    try:
        with Image.open(file) as image:
            if max(image.size) > MAX_SIDE:
                raise InputError(
                    f"{file} is {image.width}×{image.height}. "
                    f"Resize the images to at most {MAX_SIDE} pixels a side."
                )
            if image.mode.startswith(("I", "F")):  # convert() would clip these to white
                raise InputError(f"{file} has more than 8 bits a channel. Save it with 8.")
            # On white, as viewers show it: dropping alpha turns a black drawing all black.
            upright = ImageOps.exif_transpose(image).convert("RGBA")
            shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
            return np.asarray(shown.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file} ({error}). Replace it.") from None


def describe_size(image: Pixels) -> str:
    return f"{image.shape[1]}×{image.shape[0]}"
