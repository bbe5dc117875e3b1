"""Hold out a share of each class, in whole groups. A group may have images of several classes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Class = TypeVar("Class", bound=Hashable)
IF_WRONG = "If the images do show different scenes, give --groups none."


def held_out_groups(
    shuffled: Mapping[Class, Sequence[int]], wanted: Mapping[Class, int], kept: int
) -> set[int]:
    """Choose groups until each class has given its wanted images, or is down to `kept` groups.

    `shuffled` has each image's group, by class. A class that wants to give none keeps them all.
    """
    sizes: dict[int, Counter[Class]] = defaultdict(Counter)
    for name, groups in shuffled.items():
        for group in groups:
            sizes[group][name] += 1
    left = Counter(name for members in sizes.values() for name in members)
    held_out, given = set[int](), Counter[Class]()

    for name, groups in shuffled.items():
        most = 2 * wanted[name]  # a larger group goes only if no other can
        for group in sorted(dict.fromkeys(groups), key=lambda g: max(most, sizes[g][name])):
            members = sizes[group]
            if given[name] >= wanted[name] or (given[name] and members[name] > most):
                break
            if group not in held_out and all(wanted[c] and left[c] > kept for c in members):
                held_out.add(group)
                given.update(members)
                left.subtract(members.keys())
    return held_out
