"""Find classes that are mirror images, such as b and d. A flip would give them wrong labels."""

import json

import numpy as np
from PIL import Image

from trainers.data.dataset import Images, rows_by_value
from trainers.data.shelves import NOTES

IMAGES_PER_CLASS, SIDE = 32, 16
SHIFTS = range(-2, 3)  # sideways, as letters are not quite centred
MAX_SHARE_LEFT = 0.5  # of the distance between two classes, once one is mirrored


def mirrored_classes(images: Images) -> list[int]:
    """Return the labels of two such classes, or none. It goes by each class's mean picture."""
    key = b"mirrored " + images.fingerprint().encode()
    note = NOTES.get_or_compute(key, lambda: json.dumps(_find(images)).encode())
    return list(json.loads(note))


def _find(images: Images) -> list[int]:
    classes = [images.take(rows[:IMAGES_PER_CLASS]) for rows in rows_by_value(images.labels)]
    pictures = np.array([_mean_picture(of_class) for of_class in classes], np.float32)
    means = pictures.reshape(len(classes), -1)
    squares = (means**2).sum(axis=1)
    for place, picture in enumerate(pictures):
        shifted = np.array([np.roll(picture, shift, axis=1) for shift in SHIFTS])
        views = np.array([shifted, shifted[:, :, ::-1]]).reshape(2, len(SHIFTS), -1)
        nearest = int((squares - 2 * views[1] @ means.T).min(axis=0).argmin())
        before, after = np.linalg.norm(views - means[nearest], axis=2).min(axis=1)
        if after < MAX_SHARE_LEFT * before:
            return [int(classes[place].labels[0]), int(classes[nearest].labels[0])]
    return []


def _mean_picture(images: Images) -> Image.Image:
    mean = Image.fromarray(images.pixels.mean(axis=0).round().astype(np.uint8))
    return mean.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
