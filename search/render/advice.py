"""What a model's held-out answers say to do next, and whether it beats another, in sentences."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from search.render.formatting import counted, some_of
from search.results.pairing import Paired
from search.results.review import Confused, Review
from spaces.fit import LARGE_CLASS

PAIRS, CLASSES_NAMED = 3, 6
RELIABLE = 0.8  # the accuracy below which its suspects need a warning
ALIKE_GROUPS, ALIKE_PERCENT = 3, 5  # the least mistakes that make two classes look alike


def on_labels(review: Review) -> Iterator[str]:
    count, scored = len(review.suspects), int(review.marks.scored.sum())
    if count:
        is_weak = review.marks.hits.sum() < RELIABLE * scored
        doubt = ", though a model that errs this often also suspects right ones" if is_weak else ""
        yield (
            f"Check the labels first: {count} of {scored} may be wrong{doubt}. The report shows "
            "those images, and lets you correct them."
        )


def on_corrections(has_rule: bool) -> str:
    recall = " The rule's recall holds only if they are right." if has_rule else ""
    return (
        "The accuracy takes the corrected labels as true. Its interval also covers the case that "
        f"they only repeat the model's mistakes.{recall} "
        'Score the model on other images with "search evaluate".'
    )


def on_photos(review: Review, for_few: str) -> Iterator[str]:
    """`for_few` says what to do about the classes with few scenes."""
    few = sorted((row.groups or 0, row.name) for row in review.classes)
    few = [(scenes, name) for scenes, name in few if scenes < LARGE_CLASS]
    if few:
        named = [f"{name} ({counted(scenes, 'scene')})" for scenes, name in few]
        yield f"{for_few}: {some_of(named, CLASSES_NAMED)}."
    recalls = [(row, row.recall) for row in review.classes if row.recall]
    mean = fmean(recall.value for _, recall in recalls) if recalls else 0
    weak = [
        f"{row.name} ({recall.value:.0f}%)"
        for row, recall in recalls
        if recall.high < mean and (row.groups or 0) >= LARGE_CLASS
    ]
    if weak:
        yield (
            "Add photos like the mistaken ones to the classes whose recall is below the mean by "
            f"more than noise: {some_of(weak, CLASSES_NAMED)}."
        )
    if not (few or weak):
        yield "No class needs photos more than the others: none is small, or clearly the weaker."


def on_likeness(review: Review) -> Iterator[str]:
    by_pair: dict[frozenset[int], list[Confused]] = {}
    for kind in review.confusions:
        by_pair.setdefault(frozenset([kind.label, kind.taken_for]), []).append(kind)
    names, alike = review.class_names, []
    for worse, *back in by_pair.values():
        rows = [row for kind in (worse, *back) for row in kind.rows]
        scenes = len(np.unique(review.marks.groups[rows]))
        if worse.share >= ALIKE_PERCENT and scenes >= ALIKE_GROUPS:
            first, second = names[worse.label], names[worse.taken_for]
            reverse = "".join(f", and {kind.share:.1f}% the other way" for kind in back)
            alike.append(f"{worse.share:.1f}% of {first} is taken for {second}{reverse}")
    if alike:
        merging = ' If you need not tell them apart, "search learn --rename" merges them.'
        yield (
            f"Some classes look alike to the model: {'; '.join(alike[:PAIRS])}. Check that they "
            f"are labelled by one rule.{merging if len(names) > 2 else ''}"
        )


def on_rival(found: Paired) -> Iterator[str]:
    gain = found.gain
    if gain:
        verdict = f"It cannot be told from {found.rival}"
        if gain.low > 0 or gain.high < 0:
            verdict = f"It is {'better' if gain.low > 0 else 'worse'} than {found.rival}"
        yield (
            f"{verdict}: {gain.value:+.1f} points ({gain.low:+.1f} to {gain.high:+.1f}), with each "
            f"class counting the same. That is on the {counted(found.images, 'image')} that both "
            f"held out, in {counted(found.groups, 'group')} of {found.classes} "
            f"{'class' if found.classes == 1 else 'classes'}."
        )
    else:
        yield (
            f"It cannot be compared with {found.rival}: no image was held out by both under the "
            'same label. Give both models new images, with "search evaluate --against".'
        )
    for count, cause in (
        (found.relabelled, "have been relabelled"),
        (found.seen, "show a scene that one of the two was fitted on"),
    ):
        if count:
            yield f"Images that {cause} are left out of that: {count}."
