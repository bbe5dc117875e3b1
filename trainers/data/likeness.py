"""How alike two pictures are, from their thumbnails alone. No backbone is needed.

A sketch keeps a picture's detail and drops its exposure. Two sketches show the same scene if, after
some small zoom, turn and shift, their phases agree (Kuglin and Hines, 1975). That is slow, so cheap
descriptors first say which pairs are worth the trial.
"""

import hashlib
from functools import cache
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, ndimage, sparse

from trainers.data.dataset import Pixels
from trainers.data.decoding import Source, decode

LOOK_VERSION = 1  # raise it when the same pictures would look or agree otherwise
SIDE = 64  # of a thumbnail
LEAST_SIDE = 16  # of a picture that can be compared
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
PATCH, STRIDE, WAVES = 5, 4, 192
ZOOMS = (1.08 ** np.arange(-4, 5)).tolist()
FINEST = 0.36  # cycles a pixel; finer detail does not survive resizing
WHITENING = 0.7  # 1 would leave the phases alone, and the noise of empty frequencies with them

# Whether a view is mirrored, and its zoom, turn in degrees and stretch. Those in place come first.
VIEWS = list(product((False, True), [1.0], (0, 90, 180, 270), [1.0]))
IN_PLACE = len(VIEWS)
VIEWS += product([False], ZOOMS, (0, -5, 5, -10, 10, -15, 15), [1])
VIEWS += product([False], ZOOMS[3:6], (-21, 21, -27, 27), [1])
VIEWS += product([False], ZOOMS[1:-1], [0], (0.9, 0.95, 1.05, 1.1))
VIEWS += product([True], ZOOMS[::2], (0, -10, 10), [1])

Floats = NDArray[np.float32]


# What is kept of a picture in order to compare it with others. Equal thumbnails have equal keys.
LOOK = np.dtype([("key", "<i8"), ("sketch", "i1", (SIDE, SIDE)), ("texture", "<f2", (WAVES,))])
Looks = NDArray[np.void]


def look_of(source: Source) -> Looks:
    """A tiny picture gets only its key, as different ones of a class often look the same."""
    thumbnail = decode(source, (3 * SIDE, 3 * SIDE))  # a JPEG's quick decoding is too rough below
    look, pixels = np.zeros((), LOOK), np.asarray(Image.fromarray(thumbnail.pixels).reduce(3))
    look["key"] = int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:7])
    if min(thumbnail.shape) >= LEAST_SIDE:
        look["sketch"], look["texture"] = _sketch(pixels), _texture(pixels)
    return look


def have_detail(looks: Looks) -> NDArray[np.bool_]:
    return np.asarray(looks["sketch"].any(axis=(1, 2)))


def outlines(looks: Looks) -> Floats:
    """Describe where things are. That finds pictures which differ in light, but hardly in view."""
    return _shrunk(looks["sketch"], 4).reshape(len(looks), -1)


def symmetric_outlines(looks: Looks) -> Floats:
    """Describe pictures so that mirroring and quarter turns make no difference."""
    small, middle = _shrunk(looks["sketch"], 2), SIDE // 4
    half = small[:, :middle] + small[:, : middle - 1 : -1]
    quarter = half[:, :, :middle] + half[:, :, : middle - 1 : -1]
    return (quarter + quarter.transpose(0, 2, 1)).reshape(len(looks), -1)


def textures(looks: Looks) -> Floats:
    """Describe what patches there are, and not where. That finds pictures whose view has moved."""
    return looks["texture"].astype(np.float32)


def agreement(pair: Looks, may_have_moved: bool) -> float:
    """Return about 0.1 for two unrelated photos, and up to 1 for copies."""
    first, second = sketches = pair["sketch"].astype(np.float32)
    small_first, small_second = _shrunk(sketches, 2)
    views = _rough_views(len(VIEWS) if may_have_moved else IN_PLACE)
    best = int(_peaks(views @ small_first.ravel(), small_second).argmax())
    return float(_peaks(_views_near(best) @ first.ravel(), second).max())


def _sketch(thumbnail: Pixels) -> Floats:
    """The logarithm makes exposure a sum, which goes with the blur. tanh evens out the contrast."""
    light = np.log(thumbnail @ LUMA + 4)
    detail = light - ndimage.gaussian_filter(light, 2, mode="nearest")
    usual = max(0.002, float(np.median(abs(detail))))
    return np.asarray(127 * np.tanh(detail / usual)).round()


def _texture(thumbnail: Pixels) -> Floats:
    """Average random Fourier features over all patches and their mirror images."""
    waves, phases = _waves()
    light = np.log(thumbnail + np.float32(8))
    light = (light - light.mean()) / max(0.02, light.std())
    patches = sliding_window_view(light, (PATCH, PATCH), (0, 1))[::STRIDE, ::STRIDE]
    both = np.stack([patches, patches[..., ::-1]]).reshape(-1, len(waves))
    return np.asarray(np.cos(both @ waves + phases).mean(axis=0))


@cache
def _waves() -> tuple[Floats, Floats]:
    rng = np.random.RandomState(0)  # whose stream never changes
    waves = 0.35 * rng.standard_normal((3, PATCH**2, WAVES))
    waves -= 0.7 * waves.mean(axis=1, keepdims=True)  # or a patch's colour would drown its pattern
    phases = rng.uniform(0, 2 * np.pi, WAVES)
    return waves.reshape(-1, WAVES).astype(np.float32), phases.astype(np.float32)


def _shrunk(sketches: NDArray[np.int8] | Floats, times: int) -> Floats:
    side = sketches.shape[1] // times
    blocks = sketches.reshape(-1, side, times, side, times)
    return np.asarray(blocks.sum(axis=2, dtype=np.float32).sum(axis=3))


def _peaks(views: Floats, fixed: Floats) -> Floats:
    """Return each view's correlation with a sketch, at its best shift and with detail stressed."""
    side = len(fixed)
    spectra = fft.rfft2(np.concatenate([fixed[None], views.reshape(-1, side, side)]))
    sizes = abs(spectra) + 1
    spectra *= _band(side) * sizes**-WHITENING
    lengths = np.sqrt(2 * (abs(spectra) ** 2).sum(axis=(1, 2))) / side + 1e-6
    peaks = fft.irfft2(spectra[1:] * spectra[0].conj()).max(axis=(1, 2))
    return np.asarray(peaks / (lengths[1:] * lengths[0]))


@cache
def _band(side: int) -> Floats:
    """Leave out purely upright and level stripes, such as borders, which fit at any shift."""
    down, across = np.meshgrid(fft.fftfreq(side), fft.rfftfreq(side), indexing="ij")
    return np.asarray((np.hypot(down, across) < FINEST) & (down != 0) & (across != 0), np.float32)


@cache
def _rough_views(count: int) -> sparse.csr_array:
    return sparse.vstack([_view(SIDE // 2, *view) for view in VIEWS[:count]], "csr")


@cache
def _views_near(index: int) -> sparse.csr_array:
    mirrored, zoom, turn, stretch = VIEWS[index]
    steps = [*product((0.97, 1, 1.03), (-2, 0, 2), [1]), (1, 0, 0.97), (1, 0, 1.03)]
    views = [_view(SIDE, mirrored, zoom * z, turn + t, stretch * s) for z, t, s in steps]
    return sparse.vstack(views, "csr")


def _view(side: int, mirrored: bool, zoom: float, turn: float, stretch: float) -> sparse.csr_array:
    """Return the matrix that resamples a flattened sketch, bilinearly."""
    down, across = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
    points = (-across if mirrored else across) * stretch + 1j * down / stretch
    moved = points * zoom * np.exp(1j * np.radians(turn))
    place = np.stack([moved.imag, moved.real]) + (side - 1) / 2
    corners = np.floor(place) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, :, None]
    is_inside = ((corners >= 0) & (corners < side)).all(axis=1)
    weights = (1 - abs(corners - place)).prod(axis=1)[is_inside]
    sources = (corners[:, 0] * side + corners[:, 1]).astype(int)[is_inside]
    entries = weights.astype(np.float32), (is_inside.nonzero()[1], sources)
    return sparse.csr_array(entries, shape=(side**2, side**2))
