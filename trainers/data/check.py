"""Everything that is wrong with a dataset, test set included."""

from collections import defaultdict
from collections.abc import Mapping

from spaces.errors import InputError
from trainers.data.dataset import Dataset, Images
from trainers.data.findings import Findings, Part


def check_dataset(dataset: Dataset) -> Images | None:
    """Add to its findings. Return its test images, if they can be read."""
    findings, test = dataset.findings, None
    try:
        test = dataset.read_test()
    except InputError as error:
        if not any(p.part == "test" and p.severity == "error" for p in findings.problems):
            findings.error("test set", "test", str(error), "test")

    check_images(dataset, test)
    return test


def check_images(dataset: Dataset, test: Images | None = None) -> None:
    _report_copies({"train": dataset.train, "test": test}, dataset.findings)


def _report_copies(parts: Mapping[Part, Images | None], findings: Findings) -> None:
    copies: dict[bytes, list[tuple[Part, Images, int]]] = defaultdict(list)
    for part, images in parts.items():
        if images:
            for index, key in enumerate(images.keys):
                copies[key].append((part, images, index))
    for (first_part, first_images, first), *others in copies.values():
        for part, images, index in others:
            same = f"{images.name(index)} is the same image as {first_images.name(first)}"
            if images.labels[index] != first_images.labels[first]:
                findings.warn("two labels", images.name(index), f"{same}, of another class.", part)
            elif part != first_part:
                findings.warn("in train and test", images.name(index), f"{same}.", part)
            elif part == "train" and images.store.groups is None:
                message = f"{same}. A copy can flatter the validation scores."
                findings.warn("copy", images.name(index), message)
