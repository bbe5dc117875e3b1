"""Read images for a saved model."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainers.data.dataset import Images, Store
from trainers.data.decoding import Source, Unreadable, decode
from trainers.model.file import Card
from trainers.runtime.progress import announced

BATCH = 64
Named = Sequence[tuple[str, Source]]


def read_in_batches(card: Card, named: Named) -> Iterator[tuple[Images, dict[str, str]]]:
    """Decode images as training did. Yield the readable ones, and a sentence on each other one.

    An image's label is its place in `named`.
    """
    starts = range(0, len(named), BATCH)
    for start in announced(starts, len(starts), "Read {} of {} batches of images."):
        places, decoded, problems = [], [], {}
        for place, (name, source) in enumerate(named[start : start + BATCH], start):
            try:
                decoded.append(decode(source, card.stored_shape, card.experiment.loader))
                places.append(place)
            except Unreadable as cause:
                problems[name] = cannot_read(name, cause)
        shape = (-1, *card.stored_shape, 3)
        pixels = np.array([image.pixels for image in decoded], np.uint8).reshape(shape)
        aspects = np.array([image.shape[1] / image.shape[0] for image in decoded])
        store = Store(pixels, aspects, [named[place][0] for place in places])
        yield Images(store, np.arange(len(places)), np.array(places, np.int64)), problems


def cannot_read(name: str, cause: object) -> str:
    return f"Cannot read the image {name}: {cause}."
