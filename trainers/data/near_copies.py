"""Find the pictures that show one scene: bursts, exposures, video frames and re-saved copies."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from trainers.data import likeness
from trainers.data.agreements import Agreements
from trainers.data.dataset import Indices, rows_by_value
from trainers.data.likeness import Floats, Looks
from trainers.data.neighbours import nearest, whitened
from trainers.runtime.progress import announced

SAME_SCENE, COPY = 0.3, 0.7  # the least agreement, among photos that are rich in detail
USUAL_CHANCE = 0.16  # what 19 in 20 pairs of such photos stay below, if they are unrelated
MARGIN, OUTLYING = 0.1, 0.15
PAIRS, DRAWN_FROM = 150, 1000  # that measure such a level
COPY_COSINE = 0.7  # of outlines
SPARE_TRIALS, MOST_MISSES = 4000, 4  # few images can afford more than one miss each

Known = Sequence[tuple[int, object]]  # rows, each with a name of its group


class NearCopies:
    """Joins images into groups, beyond those that are `known`.

    The first `settled` images have been compared with each other before. Two `trusted` ones are
    compared only as copies.
    """

    def __init__(
        self, looks: Looks, labels: Indices, known: Known, settled: int, trusted: set[int]
    ) -> None:
        self.looks, self.keys, self.labels = looks, looks["key"].copy(), labels
        self.sets, self.agreements = DisjointSet(range(len(labels))), Agreements(looks)
        self.conflicts: list[tuple[int, int]] = []  # re-saved copies with different labels
        self._join_equal(enumerate(self.keys.tolist()))
        distinct = np.unique(self.keys, return_index=True)[1]  # in the order of their keys
        self.compared = distinct[likeness.have_detail(looks)[distinct]]
        with threadpool_limits(1, "blas"):  # more only spin between its small products
            self._join_copies()
            self._join_equal(known)
            self._join_scenes(settled, trusted)
        self.agreements.save()

    def groups(self) -> Indices:
        """Return each image's group, as the least key among its members."""
        groups = self.keys.copy()
        for members in map(list, self.sets.subsets()):
            groups[members] = groups[members].min()
        return groups

    def _join_equal(self, values: Iterable[tuple[int, object]]) -> None:
        first: dict[object, int] = {}
        for row, value in values:
            self.sets.merge(first.setdefault(value, row), row)

    def _join_copies(self) -> None:
        found = self._neighbours(likeness.symmetric_outlines, [self.compared], COPY_COSINE)
        for row, others in found:
            joined = self._follow(row, others, COPY, may_have_moved=False)
            self.conflicts += [(row, o) for o in joined if self.labels[o] != self.labels[row]]

    def _join_scenes(self, settled: int, trusted: set[int]) -> None:
        classes = (self.compared[places] for places in rows_by_value(self.labels[self.compared]))
        unsettled = [rows for rows in classes if (rows >= settled).any()]
        for describe, may_have_moved in ((likeness.outlines, False), (likeness.textures, True)):
            found = self._neighbours(describe, unsettled, -1)
            for row, others in announced(found, len(found), "Compared {} of {} images."):
                if row >= settled:
                    doubtful = [other for other in others if not {row, other} <= trusted]
                    self._follow(row, doubtful, SAME_SCENE, may_have_moved)

    def _neighbours(
        self, describe: Callable[[Looks], Floats], parts: list[Indices], least: float
    ) -> list[tuple[int, list[int]]]:
        parts = [rows for rows in parts if len(rows) > 1]
        if not parts:
            return []
        descriptors = whitened(describe(self.looks))
        return [found for rows in parts for found in nearest(descriptors, rows, least)]

    def _follow(self, row: int, others: list[int], least: float, may_have_moved: bool) -> list[int]:
        """Join an image to its neighbours, nearest first, until enough have shown other scenes."""
        joined, misses_left = [], np.clip(SPARE_TRIALS // len(self.compared), 1, MOST_MISSES)
        for other in others:
            if misses_left and not self.sets.connected(row, other):
                agreement = self.agreements.of(row, other, may_have_moved)
                if agreement >= least and agreement >= self._beyond_chance:
                    self.sets.merge(row, other)
                    joined.append(other)
                else:
                    misses_left -= 1
        return joined

    @cached_property
    def _beyond_chance(self) -> float:
        """Return the agreement that these pictures need, going by pairs of them drawn blindly.

        Bare pictures agree by chance, and so do all those of a fixed camera. Where the pictures of
        a class are also alike, as letters are, more is needed. But a class may be just one burst,
        so that can ask only as much as pictures of different classes make plausible.
        """
        strangers, classmates = map(self._drawn_agreements, (False, True))
        # One scene may have several labels, as before and after a defect. That is no chance.
        chance = float(np.quantile(strangers[strangers < np.median(strangers) + OUTLYING], 0.95))
        likely = max(chance + MARGIN, 2 * float(np.median(classmates)))
        plausible = SAME_SCENE + 2.7 * (chance - USUAL_CHANCE)
        return min(likely, plausible, chance + 0.6 * (1 - chance))

    def _drawn_agreements(self, of_one_class: bool) -> NDArray[np.float64]:
        rows = self.compared[:DRAWN_FROM]  # by key, so that more pictures seldom change them
        pairs = (np.stack([rows[:-gap], rows[gap:]], axis=1) for gap in range(1, len(rows)))
        drawn = (
            pair
            for some in pairs
            for pair in some[(np.ptp(self.labels[some], axis=1) == 0) == of_one_class].tolist()
        )
        agreements = [self.agreements.of(row, other, True) for row, other in islice(drawn, PAIRS)]
        return np.array(agreements or [USUAL_CHANCE])
