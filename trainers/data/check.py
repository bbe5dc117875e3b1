"""Everything that is wrong with a dataset, test set included."""

import hashlib
from collections import defaultdict

from spaces.errors import InputError
from trainers.data.dataset import Dataset, Images
from trainers.data.findings import Part


def check_dataset(dataset: Dataset) -> Images | None:
    """Add to its findings. Return its test images, if they can be read."""
    findings, test = dataset.findings, None
    try:
        test = dataset.read_test()
    except InputError as error:
        if not any(p.part == "test" and p.severity == "error" for p in findings.problems):
            findings.error("test set", "test", str(error), "test")

    copies: dict[bytes, list[tuple[Part, Images, int]]] = defaultdict(list)
    parts: dict[Part, Images | None] = {"train": dataset.train, "test": test}
    for part, images in parts.items():
        if images:
            pixels = (image for chunk in images.chunks() for image in chunk)
            for index, image in enumerate(pixels):
                copies[hashlib.sha256(image).digest()].append((part, images, index))
    for (first_part, first_images, first), *others in copies.values():
        for part, images, index in others:
            same = f"{images.name(index)} is the same image as {first_images.name(first)}"
            if images.labels[index] != first_images.labels[first]:
                findings.warn("two labels", images.name(index), f"{same}, of another class.", part)
            elif part != first_part:
                findings.warn("in train and test", images.name(index), f"{same}.", part)
    return test
