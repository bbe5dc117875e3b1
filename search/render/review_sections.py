"""The tables and galleries that a fit's report and an evaluation's have in common."""

from dataclasses import replace
from typing import Protocol

from search.records import Accuracy
from search.render.answer import Missing, Section
from search.render.formatting import UNKNOWN, counted, number, percent
from search.render.gallery import Card, Editor, Gallery, NextFixes
from search.render.table import Cell, Number, Table
from search.results.review import Confused, Review
from search.text import printable

# However many there are, the page shows no more than these.
CLASSES, CONFUSIONS, SUSPECTS, SHELVES, ON_A_SHELF = 100, 15, 240, 15, 6


class Reviewed(Protocol):
    @property
    def review(self) -> Review: ...

    @property
    def pictured(self) -> Review: ...

    @property
    def next_fixes(self) -> NextFixes: ...


def classes(subject: Reviewed) -> Table:
    review = subject.review
    rows: list[dict[str, Cell]] = [
        {
            "class": row.name,
            "images": row.images,
            "mistakes": number(row.mistakes),
            "recall": _with_ends(row.recall),
            "precision": _with_ends(row.precision),
        }
        for row in review.classes
    ]
    caption = (
        "In %, with 95% intervals, and the weakest class first. Recall is the share of a class's "
        "images that get its label, and its mean is the accuracy with each class counting the "
        "same. Precision is the share of a label's images that are of that class, so it holds "
        "only where the classes are as common as here."
    )
    if review.steadied:
        caption += (
            " A small class has too few images to go by, so its recall is not a plain count: it "
            "also draws on large classes that were cut down to its size."
        )
    return replace(Table.of(rows, caption), on_page=CLASSES)


def confusions(subject: Reviewed) -> Table:
    names = subject.review.class_names
    rows: list[list[Cell]] = [
        [names[kind.label], names[kind.taken_for], len(kind.rows), percent(kind.share)]
        for kind in subject.review.confusions[:CONFUSIONS]
    ]
    if not rows:
        raise Missing("The model made no mistake on held-out images.")
    headers = ["class", "taken for", "images", "% of the class"]
    return Table(headers, rows, "The confusions that take the largest share of their class.")


def suspects(subject: Reviewed) -> Gallery:
    review = _pictured(subject)
    rows = review.suspects
    caption = "The model is not sure that any label is wrong. One may still be among its mistakes."
    if rows:
        caption = (
            f"{counted(len(rows), 'label')} may be wrong, by confident learning. The likeliest "
            f"{'come first' if len(rows) <= SUSPECTS else f'{SUSPECTS} are here'}. Some are only "
            "hard images, so look at each before you change it."
        )
    return _gallery(subject, caption, [("", rows[:SUSPECTS])], rows)


def mistaken(subject: Reviewed) -> Gallery:
    review = _pictured(subject)
    kinds = review.confusions
    shelves = [(_title(review, kind), list(kind.rows[:ON_A_SHELF])) for kind in kinds[:SHELVES]]
    rows, shown = [row for kind in kinds for row in kind.rows], sum(len(s) for _, s in shelves)
    caption = "The model made no mistake on held-out images."
    if rows:
        caption = (
            f"{shown} of {counted(len(rows), 'mistake')} on held-out images. The confusion that "
            "takes the largest share of its class comes first, and in each the surest mistake."
        )
    return _gallery(subject, caption, shelves, rows)


def _title(review: Review, kind: Confused) -> str:
    name, other = (printable(review.class_names[n]) for n in (kind.label, kind.taken_for))
    total = counted(int(review.marks.scored[kind.label]), "image")
    return f"{name} taken for {other}: {len(kind.rows)} of {total} ({kind.share:.1f}%)"


def _pictured(subject: Reviewed) -> Review:
    review = subject.pictured
    if not review.marks.is_scored.any():
        raise Missing("No image could be held out.")
    if not review.files or review.confidences is None:
        raise Missing("It needs a fit of image files that this release has made.")
    return review


def _gallery(
    subject: Reviewed, caption: str, shelves: list[tuple[str, list[int]]], rows: list[int]
) -> Gallery:
    review = subject.pictured
    gallery = Gallery(
        caption,
        [(title, [Card.of(review, row) for row in shown]) for title, shown in shelves],
        list(map(review.mistake, rows)),
        Editor(review.class_names, subject.next_fixes),
    )
    if lost := sum(card.jpeg is None for card in gallery.cards):
        caption += (
            f" Files that have moved or changed have no picture: {lost}. If the whole folder has "
            "moved, give its new place as --data-root."
        )
    return replace(gallery, caption=caption)


def _with_ends(share: Accuracy | None) -> Number:
    if not share:
        return UNKNOWN
    value, low, high = (f"{part:.1f}" for part in (share.value, share.low, share.high))
    return Number(f"{value} ({low}–{high})", value, low=low, high=high)


GALLERIES = (
    Section("suspects", "Suspect labels", suspects),
    Section("mistaken", "Mistakes", mistaken),
)
REVIEW_SECTIONS = (
    Section("classes", "Recall and precision by class", classes),
    Section("mistakes", "Confusions", confusions),
    *GALLERIES,
)
