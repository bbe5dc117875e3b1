"""Tell by its cells, whatever its header, that a column may name patients, videos or such."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

FEWEST_NAMES, FEWEST_NAMES_PER_CLASS = 8, 2  # fewer are the classes again, or a mere grade
DEVIATIONS = 3


def may_name_subjects(images: Iterable[tuple[str, str]]) -> bool:
    """Given each image's cell and label, tell whether many names each go with one label.

    A model can then score by knowing the name's subject again, if a split parts its images.
    """
    by_name: dict[str, Counter[str]] = defaultdict(Counter)
    everything = Counter[str]()
    for name, label in images:
        by_name[name][label] += 1
        everything[label] += 1
    if len(by_name) < max(FEWEST_NAMES, FEWEST_NAMES_PER_CLASS * len(everything)):
        return False
    # Each image after a name's first is one comparison of labels.
    repeats = everything.total() - len(by_name)
    if 10 * repeats < everything.total():
        return False
    differing = sum((labels.total() - 1) * _disagreement(labels) for labels in by_name.values())
    by_chance = repeats * _disagreement(everything)
    return differing < min(by_chance / 2, by_chance - DEVIATIONS * math.sqrt(by_chance))


def _disagreement(labels: Counter[str]) -> float:
    """Return the share of the pairs of images that have two labels."""
    pairs = math.comb(labels.total(), 2)
    return 1 - sum(math.comb(count, 2) for count in labels.values()) / pairs if pairs else 0.0
