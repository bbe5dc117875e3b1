"""The one decoder, for training and for prediction: an image file to upright 8-bit RGB."""

import errno
import io
import os
import stat
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from spaces.errors import MachineFault
from spaces.experiment import Loader
from trainers.data.colours import as_shown, on_ground
from trainers.data.dataset import Pixels
from trainers.data.limits import MAX_FILE_BYTES, MAX_JPEG_PIXELS, MAX_PIXELS

MAX_TILE_SIDE = 256
PHOTO_SIDE = 224
# Every photo fills a square this much larger than the crops, so up to 3:2 none loses detail.
PHOTO_MARGIN = 1.5
SIZE_SAMPLE, TILE_SHARE = 200, 0.9
# Pillow knows more, but as icons, textures, videos and documents, or only by guessing.
PHOTO_FORMATS = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM"]
PHOTO_FORMATS += ["PSD", "QOI", "SGI", "SUN"]
JPEGS = ("JPEG", "MPO")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
DECODING_BYTES = 16  # for each pixel, at most
LASTING_ERRORS = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
LASTING_ERRORS |= {
    errno.EACCES,
    errno.EPERM,
    errno.EINVAL,
}  # EINVAL: a seek to a damaged offset

_T = Image.Transpose
UPRIGHT = {2: _T.FLIP_LEFT_RIGHT, 3: _T.ROTATE_180, 4: _T.FLIP_TOP_BOTTOM, 5: _T.TRANSPOSE}
UPRIGHT |= {6: _T.ROTATE_270, 7: _T.TRANSVERSE, 8: _T.ROTATE_90}
SIDEWAYS = (_T.TRANSPOSE, _T.ROTATE_270, _T.TRANSVERSE, _T.ROTATE_90)
WHITE_IS_ZERO, SIGNED, BY_PLANES = 0, 2, 2  # in a TIFF's tags
# Pillow's names for 16-bit colour, each with that of the other byte order. N is the machine's.
DEEP_COLOUR = {
    f"{bands};16{order}": f"{bands};16{reverse}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, reverse in ("BL", "LB", "NB")
}

Shape = tuple[int, int]  # height, width
Source = str | Path | bytes | Image.Image | Pixels  # a file, a file's content, or an image
ARRAY_CHANNELS = ((), (1,), (3,), (4,))

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # ours is stricter


class Unreadable(Exception):
    """Its message is the cause."""


class DecodedImage(NamedTuple):
    pixels: Pixels
    shape: Shape  # that it had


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


def layout_sample(count: int) -> range:
    """Return the rows whose shapes decide the layout."""
    return range(0, count, 1 + count // SIZE_SAMPLE)


def choose_layout(shapes: Sequence[Shape], size: PhotoSide | int | None) -> Layout:
    """Small images that nearly all have one size are tiles, and keep their shape."""
    image_size, tile_size = (size.pixels, None) if isinstance(size, PhotoSide) else (size, size)
    (height, width), count = Counter(shapes or [(1, 1)]).most_common(1)[0]
    if count >= TILE_SHARE * len(shapes) and max(height, width) <= MAX_TILE_SIDE:
        scale = (tile_size or min(height, width)) / min(height, width)
        return Layout((round(scale * height), round(scale * width)))
    return Layout.for_photos(image_size or min(PHOTO_SIDE, median_low(map(min, shapes))))


def decode(source: Source, shape: Shape, loader: Loader = "careful") -> DecodedImage:
    """Return the pixels in `shape`."""
    is_careful = loader == "careful"
    with _explained(source, MAX_JPEG_PIXELS if is_careful else MAX_PIXELS) as image:
        whole = image.size
        # A JPEG is then decoded at a half, a quarter or an eighth, and a HEIC gives its thumbnail.
        may_draft = image.format in JPEGS if is_careful else loader == "drafting"
        if may_draft and image is not source:  # a caller's image stays as it is
            image.draft(None, (max(shape), max(shape)))
        is_reduced = image.size != whole
        if is_careful and _has_deep_planes(image):
            raise Unreadable("it is a TIFF with a 16-bit plane for each colour. Save it as PNG")
        is_deep = is_careful and image is not source and _has_deep_colour(image)
        image.load()  # which turns a TIFF upright already
        width, height = whole if is_reduced else image.size
        turn = _turn_of(image)
        levels = _in_used_range(image, source) if is_deep else _in_eight_bits(image, is_careful)
        upright = levels if turn is None else levels.transpose(turn)
        rgb = as_shown(upright, image.info.get("icc_profile")) if is_careful else on_ground(upright)
    resized = rgb.resize(shape[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
    had = (width, height) if turn in SIDEWAYS else (height, width)
    return DecodedImage(np.asarray(resized), had)


def sampled_pixels(file: str, side: int) -> DecodedImage:
    """Return a grid of pixels, unblended, with at most this many a side."""
    shape = shape_of(file)
    with _explained(file) as image:
        if image.format in JPEGS:
            image.draft(None, (4 * side, 4 * side))
        size = (min(side, image.width), min(side, image.height))
        grid = _in_eight_bits(image, finds_range=True).resize(size, Image.Resampling.NEAREST)
        return DecodedImage(np.asarray(grid.convert("RGBA"))[..., :3], shape)


def is_photo(file: str) -> bool:
    if _begins_like(file, PHOTO_FORMATS):
        with suppress(Unreadable), _explained(file):  # a text may begin with BM or P1
            return True
    return False


def _begins_like(file: str, formats: Sequence[str]) -> bool:
    _load_formats()
    with suppress(Unreadable), blaming_the_file(file), Path(file).open("rb") as opened:
        start, accepts = opened.read(16), (Image.OPEN[name][1] for name in formats)
        return any(accept and accept(start) is True for accept in accepts)
    return False


@cache
def _load_formats() -> None:
    Image.init()
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice as many
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2)
    try:
        import pillow_heif
    except ImportError:
        Image.register_open("HEIF", _refuse_heic, lambda start: start[8:12] in HEIC_BRANDS)
    else:
        pillow_heif.register_heif_opener()


def _refuse_heic(*_: object) -> NoReturn:
    raise Unreadable("it is HEIC, for which you run pip install '.[heic]' in the project's folder")


def shape_of(file: str) -> Shape:
    with _explained(file) as image:
        if image.format == "TIFF":  # whether its size is upright until then depends on Pillow
            image.load()
        return image.size if _turn_of(image) in SIDEWAYS else (image.height, image.width)


@contextmanager
def blaming_the_file(source: Source) -> Iterator[None]:
    """Turn the system's errors into `Unreadable`, unless they may pass."""
    try:
        if isinstance(source, str | Path):
            _require_ordinary(os.stat(source))  # noqa: PTH116 (Path is slower)
        yield
    except OSError as error:
        if error.errno is None:  # a decoder's
            raise
        if error.errno in LASTING_ERRORS:
            raise Unreadable(error.strerror) from None
        name = source if isinstance(source, str | Path) else "an image"
        raise MachineFault(f"Reading {name} failed: {error.strerror}. Try again.") from None


def _require_ordinary(file: os.stat_result) -> None:
    if not stat.S_ISREG(file.st_mode):  # a pipe would block for ever
        raise Unreadable("it is not a regular file")
    if file.st_size > MAX_FILE_BYTES:
        raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 10**9} GB")


@contextmanager
def _explained(source: Source, jpeg_limit: int = MAX_JPEG_PIXELS) -> Iterator[Image.Image]:
    pixels = MAX_PIXELS  # until its header has been read
    try:
        with blaming_the_file(source), _opened(source) as image:
            pixels = image.width * image.height
            if pixels > (jpeg_limit if image.format in JPEGS else MAX_PIXELS):
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise Unreadable(
            f"it has more than {MAX_PIXELS // 10**6} million pixels, or "
            f"{jpeg_limit // 10**6} million as a JPEG"
        ) from None
    except UnidentifiedImageError:
        raise Unreadable("it is empty, damaged or not an image") from None
    except (Unreadable, MachineFault, MemoryError):
        raise
    except Exception as error:  # decoders raise all kinds
        if "out of memory" in str(error):
            raise MemoryError from None
        # Some call a lack of memory a broken file. This raises MemoryError then, and else is free.
        np.empty(pixels * DECODING_BYTES, np.uint8)
        raise Unreadable(str(error).strip() or type(error).__name__) from None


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
    _load_formats()
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    # Not exif_transpose, which also rewrites the EXIF, and fails on one mistyped tag.
    return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def _in_eight_bits(image: Image.Image, finds_range: bool) -> Image.Image:
    if image.mode == "F":
        raise Unreadable("its pixels are floating-point numbers, whose range is unknown")
    tags = getattr(image, "tag_v2", {})
    if SIGNED in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()):
        raise Unreadable("it is a TIFF of signed numbers, whose range is unknown")
    if not image.mode.startswith("I"):
        return image
    if (bits := tags.get(TiffImagePlugin.BITSPERSAMPLE, [16])[0]) > 16:
        raise Unreadable(f"it is a TIFF of {bits}-bit numbers, whose range is unknown")
    # convert() would clip 16 bits to white.
    numbers = np.asarray(image).clip(0, 2**16 - 1)
    if finds_range and bits == 16:
        bits = _bits_used(numbers)
    levels = (numbers >> (bits - 8)).astype(np.uint8)
    # Pillow inverts such an image only up to 8 bits.
    is_inverted = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO
    return Image.fromarray(255 - levels if is_inverted else levels)


def _has_deep_colour(image: Image.Image) -> bool:
    """Tell 16 bits a channel, of which Pillow keeps the upper 8. Loading forgets that."""
    tiles: Sequence[Any] = getattr(image, "tile", [])
    return any(str(_packing_of(tile.args)[0]) in DEEP_COLOUR for tile in tiles[:1])


def _has_deep_planes(image: Image.Image) -> bool:
    """Pillow reads most of those wrongly, and raises nothing."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, [8])
    is_planar = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == BY_PLANES
    return is_planar and len(image.getbands()) > 1 and bits[0] > 8


def _packing_of(arguments: object) -> tuple[object, ...]:
    return arguments if isinstance(arguments, tuple) and arguments else (arguments,)


def _in_used_range(image: Image.Image, source: Source) -> Image.Image:
    """Read a dark file's lower bytes too, by decoding it again with its byte order reversed."""
    upper = np.asarray(image)[..., :3]
    if upper.max() >= 2 ** (12 - 8):
        return image
    again: Any
    with _opened(source) as again:
        packing, *rest = _packing_of(again.tile[0].args)
        reverse = DEEP_COLOUR[str(packing)]
        arguments = (reverse, *rest) if rest else reverse
        again.tile = [tile._replace(args=arguments) for tile in again.tile]
        numbers = upper.astype(np.uint16) << 8 | np.asarray(again)[..., :3]
    return Image.fromarray((numbers >> (_bits_used(numbers) - 8)).astype(np.uint8))


def _bits_used(numbers: NDArray[np.integer]) -> int:
    """Cameras put fewer bits into files of 16."""
    return next(used for used in (8, 12, 16) if int(numbers.max()) < 2**used)
