"""Find two classes that differ in little but their orientation, such as b and d, or 6 and 9.

A flip would give their images wrong labels, and a mean over turns would merge them.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainers.data.dataset import Images, rows_by_value
from trainers.data.shelves import NOTES

Floats = NDArray[np.floating]
Change = Literal["mirrored", "turned"]

# Of pictures as [image, row, column, colour]. The first view is the picture itself.
VIEWS: dict[Change, list[Callable[[Floats], Floats]]] = {
    "mirrored": [np.asarray, partial(np.flip, axis=2)],
    "turned": [partial(np.rot90, k=quarters, axes=(1, 2)) for quarters in range(4)],
}
IMAGES_PER_CLASS, SIDE, CELLS = 32, 32, 4
BLURS, DIRECTIONS = (0.6, 1.2, 2.4), 16
SHRINKAGE, LEAST_VARIANCE = 0.1, 1e-6
# The squared distance between two classes' orientations, in units of its noise. A false alarm costs
# every training its flips, but of turns only one option of a search.
MIN_SIGNAL: dict[Change, float] = {"mirrored": 10, "turned": 5}
MAX_SHARE_LEFT = 0.25  # of that distance, once one class is mirrored or turned


def twin_classes(images: Images, change: Change, first_class: int = 0) -> list[int]:
    """Return the labels of two classes of which one looks like the other changed, or none.

    At least one of them is `first_class` or a later one.
    """
    key = f"twins {change} {first_class} {images.fingerprint()}".encode()
    find = partial(_find, images, change, first_class)
    return list(json.loads(NOTES.get_or_compute(key, lambda: json.dumps(find()).encode())))


def _find(images: Images, change: Change, first_class: int) -> list[int]:
    classes = [images.take(rows[:IMAGES_PER_CLASS]) for rows in rows_by_value(images.labels)]
    if all(len(of_class) == 1 for of_class in classes):  # nothing shows how a class varies
        return []
    edges, layouts = [], []
    for pictures in map(_small_pictures, classes):
        views = [view(pictures) for view in VIEWS[change]]
        edges.append(np.stack(list(map(_edges, views)), axis=1))
        layouts.append(np.stack(list(map(_layout, views)), axis=1))
    labels = [int(of_class.labels[0]) for of_class in classes]
    places = [place for place, label in enumerate(labels) if label >= first_class]
    twins = partial(_twins, places=places, min_signal=MIN_SIGNAL[change])
    return sorted(labels[place] for place in twins(edges) or twins(layouts))


def _small_pictures(images: Images) -> Floats:
    whole = map(Image.fromarray, images.pixels)
    small = [picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for picture in whole]
    return np.array(small, np.float32) / 255


def _edges(pictures: Floats) -> Floats:
    """Describe pictures by their colours and their edges' directions, wherever the subject is."""
    from scipy.ndimage import gaussian_filter  # slow to import

    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False, dtype=np.float32)
    directions = np.array([np.cos(angles), np.sin(angles)])
    grey, parts = pictures.mean(axis=3), [pictures.mean(axis=(1, 2)), pictures.std(axis=(1, 2))]
    for blur in BLURS:
        gradients = np.stack(np.gradient(gaussian_filter(grey, (0, blur, blur)), axis=(1, 2)), -1)
        slopes = (gradients.reshape(len(grey), -1, 2) @ directions).clip(min=0)
        # The fourth power lets a subject's outline count for more than its background.
        parts.append(np.log(np.square(np.square(slopes)).mean(axis=1) + 1e-10) / 4)
    return np.concatenate(parts, axis=1)


def _layout(pictures: Floats) -> Floats:
    """Describe pictures by where they are light and where dark."""
    cells = pictures.reshape(len(pictures), CELLS, SIDE // CELLS, CELLS, -1)
    return np.asarray(cells.mean(axis=(2, 4)).reshape(len(pictures), -1))


class _Means(NamedTuple):
    """The classes' means, whitened by how images vary within a class."""

    means: Floats  # [class, view, number]
    squares: Floats  # [class, view]: their squared lengths
    noise: Floats  # [class]: what chance adds to a squared distance from that mean

    def distances(self, place: int) -> tuple[Floats, Floats]:
        """Return how far each view of a class is from every class, less the noise, and that."""
        noise = self.noise[place] + self.noise
        products = self.means[place] @ self.means[:, 0].T
        return self.squares[place, :, None] + self.squares[:, 0] - 2 * products - noise, noise


def _whitened_means(classes: Sequence[Floats]) -> _Means:
    sizes = np.array(list(map(len, classes)))
    residuals = [(rows - rows.mean(axis=0))[:, 0].astype(np.float64) for rows in classes]
    joined = np.concatenate(residuals)
    covariance = joined.T @ joined / (sizes - 1).sum()
    diagonal = np.diag(SHRINKAGE * covariance.diagonal() + LEAST_VARIANCE)
    whitening = np.linalg.cholesky(np.linalg.inv((1 - SHRINKAGE) * covariance + diagonal))
    squares = np.array([np.square(rows @ whitening).sum() for rows in residuals])
    pooled = squares.sum() / (sizes - 1).sum()
    variances = (squares + pooled) / sizes  # with one typical image more, as a few may be alike
    means = np.array([rows.mean(axis=0) for rows in classes]) @ whitening
    return _Means(means, np.square(means).sum(axis=2), variances / sizes)


def _twins(classes: Sequence[Floats], places: Sequence[int], min_signal: float) -> list[int]:
    """Return one of these places and its twin's, or none. A class is [image, view, number]."""
    unchanging = [rows.mean(axis=1, keepdims=True) for rows in classes]
    kinds = _whitened_means(unchanging)
    orientations = _whitened_means([a - b for a, b in zip(classes, unchanging, strict=True)])
    for place in places:
        (of_kind,), _ = kinds.distances(place)
        by_view, noise = orientations.distances(place)
        before, after = by_view[0], by_view[1:].min(axis=0) + of_kind
        # The floor is for drawings whose copies do not vary at all.
        is_clear = before + noise > min_signal * noise.clip(min=1e-3)
        if len(twins := np.flatnonzero(is_clear & (after < MAX_SHARE_LEFT * before))):
            return [place, int(twins[0])]
    return []
