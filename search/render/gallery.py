"""Pictures of a model's mistakes, under which a person corrects their labels."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from search.records import Mistake
from search.results.review import Review
from search.text import printable
from trainers.data.cell_text import label_cell, path_cell

SIDE, QUALITY = 256, 70  # of a picture: about 8 kB
HEADERS = ("path", "label", "suggested", "label score", "suggested score")


@dataclass(frozen=True)
class Card:
    """One image on the page."""

    mistake: Mistake
    label: int
    suggested: int
    file: str  # where it can be opened
    jpeg: bytes | None  # None if its file is gone or has changed

    @classmethod
    def of(cls, review: Review, row: int) -> "Card":
        label, suggested = int(review.marks.labels[row]), int(review.predicted[row])
        file, content = review.files[row], review.hashes[row] if review.hashes else ""
        return cls(review.mistake(row), label, suggested, file, _jpeg(file, content))

    @property
    def name(self) -> str:
        return printable(Path(self.mistake.path).name)

    @property
    def path(self) -> str:
        return path_cell(self.mistake.path)

    @property
    def url(self) -> str:
        return Path(self.file).as_uri()


@dataclass(frozen=True)
class NextFixes:
    """The file that a page's corrections are saved as."""

    name: str
    commands: Mapping[str, str]  # that take it, by what they do


def fixes_name(in_use: Iterable[str | Path]) -> str:
    """Return a name under which a download replaces no earlier corrections."""
    taken = {Path(file).name for file in in_use}
    names = (f"fixes-{number}.csv" if number > 1 else "fixes.csv" for number in count(1))
    return next(name for name in names if name not in taken)


@dataclass(frozen=True)
class Editor:
    """What the page needs to write a file of corrected labels."""

    class_names: Sequence[str]
    file: NextFixes

    @cached_property
    def classes(self) -> list[tuple[str, str]]:
        """Each class as it is shown, and as a table's cell."""
        return [(printable(name), label_cell(name)) for name in self.class_names]


@dataclass(frozen=True)
class Gallery:
    caption: str
    shelves: Sequence[tuple[str, Sequence[Card]]]  # the first few, each with its title
    listed: Sequence[Mistake]  # all of them
    editor: Editor

    @cached_property
    def cards(self) -> list[Card]:
        return [card for _, cards in self.shelves for card in cards]

    def as_csv(self) -> str:
        """Write a table that `learn` reads. Its first character tells a spreadsheet it is UTF-8."""
        writer = csv.writer(text := io.StringIO())
        writer.writerow(HEADERS)
        for each in self.listed:
            labels = map(label_cell, (each.label, each.suggested))
            scores = (f"{score:.4f}" for score in (each.label_score, each.suggested_score))
            writer.writerow([path_cell(each.path), *labels, *scores])
        return f"\ufeff{text.getvalue()}"


def _jpeg(file: str, content: str) -> bytes | None:
    """Return a small copy without metadata, if the file's hash still begins with `content`."""
    from PIL import Image  # the terminal has no need of these

    from trainers.data.contents import content_of
    from trainers.data.decoding import Unreadable, decode, shape_of

    with suppress(Unreadable):
        if content_of(file).hex().startswith(content):
            height, width = shape_of(file)
            scale = min(SIDE / max(height, width), 4)  # JPEG would smear a tiny image
            pixels = decode(file, (max(1, round(scale * height)), max(1, round(scale * width))))[0]
            Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=QUALITY)
            return jpeg.getvalue()
    return None
