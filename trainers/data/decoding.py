"""The one decoder, for training and for prediction: an image file to upright 8-bit RGB."""

import io
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from trainers.data.dataset import Pixels

MAX_PIXELS = 80_000_000
MAX_TILE_SIDE = 256
PHOTO_SIDE = 224
# Every photo fills a square this much larger than the crops, so up to 3:2 none loses detail.
PHOTO_MARGIN = 1.5
SIZE_SAMPLE, TILE_SHARE = 200, 0.9

_T = Image.Transpose
UPRIGHT = {2: _T.FLIP_LEFT_RIGHT, 3: _T.ROTATE_180, 4: _T.FLIP_TOP_BOTTOM, 5: _T.TRANSPOSE}
UPRIGHT |= {6: _T.ROTATE_270, 7: _T.TRANSVERSE, 8: _T.ROTATE_90}

Shape = tuple[int, int]  # height, width
Source = str | Path | bytes | Image.Image | Pixels  # a file, a file's content, or an image
ARRAY_CHANNELS = ((), (1,), (3,), (4,))

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # ours is stricter


class Unreadable(Exception):
    """Its message is the cause."""


@dataclass(frozen=True)
class Layout:
    """The shape that every image is stored in, and for photos the side of their crops."""

    shape: Shape
    crop_side: int | None = None

    @classmethod
    def for_photos(cls, side: int) -> "Layout":
        return cls((round(PHOTO_MARGIN * side),) * 2, side)


@dataclass(frozen=True)
class PhotoSide:
    """An image size that applies to photos, and leaves tiles as they are."""

    pixels: int


Wanted = Layout | PhotoSide | int | None


def choose_layout(files: Sequence[str], size: PhotoSide | int | None) -> Layout:
    """Small images that nearly all have one size are tiles, and keep their shape."""
    image_size, tile_size = (size.pixels, None) if isinstance(size, PhotoSide) else (size, size)
    shapes = []
    for file in files[:: 1 + len(files) // SIZE_SAMPLE]:
        with suppress(Unreadable):
            shapes.append(_open(file).size[::-1])
    (height, width), count = Counter(shapes or [(1, 1)]).most_common(1)[0]
    if count >= TILE_SHARE * len(shapes) and max(height, width) <= MAX_TILE_SIDE:
        scale = (tile_size or min(height, width)) / min(height, width)
        return Layout((round(scale * height), round(scale * width)))
    return Layout.for_photos(image_size or min(PHOTO_SIDE, median_low(map(min, shapes))))


def decode(source: Source, shape: Shape) -> tuple[Pixels, Shape]:
    """The pixels in `shape`, and the shape that they had."""
    image = _open(source)
    resized = image.resize(shape[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
    return np.asarray(resized), (image.height, image.width)


def _open(source: Source) -> Image.Image:
    try:
        with _opened(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            # Not exif_transpose, which also rewrites the EXIF, and fails on one mistyped tag.
            turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            return _as_rgb(image if turn is None else image.transpose(turn))
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than {MAX_PIXELS // 10**6} million pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("it is empty, damaged or not an image") from None
    except Exception as error:  # decoders raise all kinds
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from None


def _opened(source: Source) -> AbstractContextManager[Image.Image]:
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim < 2 or source.shape[2:] not in ARRAY_CHANNELS:
            raise Unreadable(
                f"it is {source.dtype} {list(source.shape)}, and an array must be uint8 "
                "[row, column] or [row, column, RGB]"
            )
        source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    if isinstance(source, Image.Image):
        return nullcontext(source)  # it is the caller's to close
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise Unreadable("its pixels are floating-point numbers, whose range is unknown")
    if image.mode.startswith("I"):  # convert() would clip 16 bits to white
        image = Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        # On white, as viewers show it: dropping alpha turns a black drawing all black.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
