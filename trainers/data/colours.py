"""From an image's own numbers to the 8-bit RGB that is shown."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
NEAR_WHITE = 224
MIN_CLEAR_OR_OPAQUE = 0.1  # the share of such pixels, where a band is transparency


def on_ground(image: Image.Image, ground: str = "white") -> Image.Image:
    """Dropping alpha would turn a black drawing all black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    return flat.convert("RGB")


def as_shown(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return it in sRGB, on a ground that it stands out from."""
    rgb = _flattened(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")
    transform = _to_srgb(profile) if isinstance(profile, bytes) else None
    if transform is None:
        return rgb
    if transform.input_mode == "CMYK":
        return transform.apply(image) if image.mode == "CMYK" else rgb
    if transform.input_mode == "L":
        return transform.apply(rgb.convert("L")) if Image.getmodebase(image.mode) == "L" else rgb
    return transform.apply(rgb)


def _flattened(layer: Image.Image) -> Image.Image:
    rgb, alpha = layer.convert("RGB"), np.asarray(layer.getchannel("A"))
    clear_or_opaque = np.count_nonzero((alpha == 0) | (alpha == 255)) / alpha.size
    is_one_colour = rgb.getcolors(1) is not None
    if not alpha.any() or (clear_or_opaque < MIN_CLEAR_OR_OPAQUE and not is_one_colour):
        return rgb  # the band is something else, such as infrared
    is_white = np.asarray(rgb.convert("L")) >= NEAR_WHITE
    return on_ground(layer, "grey" if 2 * alpha.sum(where=is_white) > alpha.sum() else "white")


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space]
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, UnicodeError, ImageCms.PyCMSError):
        return None  # viewers ignore a damaged profile too
