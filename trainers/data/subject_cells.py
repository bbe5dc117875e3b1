"""Tell by its cells, whatever its header, that a column may name patients, videos or such."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from trainers.data.findings import Findings
from trainers.data.label_cells import is_missing
from trainers.data.table_columns import GROUP_HEADERS, is_headed

FEWEST_REPEATED = 8  # fewer values are a mere grade
FEWEST_BEYOND_CLASSES = 6  # fewer are the classes again
DEVIATIONS = 3
SIZE_HEADERS = ("(image|img)?(width|height|size)", "[wh]")
FRACTION = r"-?\d*[.,]\d*[1-9]\d*"


def unclear_groups(class_of: Mapping[str, str], findings: Findings) -> Iterator[str]:
    """Describe each column that may name these files' subjects, or as well kinds of a class."""
    stated = [group for file in class_of if (group := findings.table_groups.get(file))]
    if len(set(stated)) < len(stated):
        return
    yield from _lost_groups(class_of, findings)
    for table, files, columns in findings.other_columns:
        rows = {file: row for row, file in files.items() if file in class_of}
        for header, cells in columns.items():
            named = [(cells[row].casefold(), class_of[file]) for file, row in rows.items()]
            named = [(cell, label) for cell, label in named if not is_missing(cell)]
            fractions = sum(bool(re.fullmatch(FRACTION, cell)) for cell, _ in named)
            is_measured = is_headed(header, *SIZE_HEADERS) or 10 * fractions > len(named)
            if not is_measured and may_name_subjects(named):
                yield (
                    f"In {table}, images with the same {header!r} mostly have the same label. If "
                    "that column names what several photos show, such as a patient, head it "
                    "'group', or the scores will be too high. If it does not, remove it"
                )


def _lost_groups(class_of: Mapping[str, str], findings: Findings) -> Iterator[str]:
    for table, columns, cause in findings.unmatched_tables:
        if columns is None:
            yield f"{table} may name the groups, and cannot be read. {cause} Mend that table"
            continue
        stems, classes = {Path(file).stem for file in class_of}, set(class_of.values())
        named = {Path(cell).stem for cells in columns.values() for cell in cells}
        if 2 * len(stems & named) < len(stems):  # it is about other images
            continue
        for header, cells in columns.items():
            if is_headed(header, *GROUP_HEADERS) and not set(cells) <= classes:
                yield (
                    f"The column {header!r} of {table} cannot give the groups, as its rows lead to "
                    f"no images. {cause} Mend or remove that table"
                )


def may_name_subjects(images: Iterable[tuple[str, str]]) -> bool:
    """Given each image's cell and label, tell whether many names each go with one label.

    A model can then score by knowing the name's subject again, if a split parts its images.
    """
    by_name: dict[str, Counter[str]] = defaultdict(Counter)
    everything = Counter[str]()
    for name, label in images:
        by_name[name][label] += 1
        everything[label] += 1
    repeated = [labels for labels in by_name.values() if labels.total() > 1]
    if len(repeated) < FEWEST_REPEATED or len(by_name) - len(everything) < FEWEST_BEYOND_CLASSES:
        return False
    names = Counter(label for labels in by_name.values() for label in labels)
    if all(names[label] > 0.9 * count for label, count in everything.items()):
        return False  # such as checksums, with a few copies
    # Each image after a name's first is one comparison of labels.
    differing = sum((labels.total() - 1) * _disagreement(labels) for labels in repeated)
    by_chance = (everything.total() - len(by_name)) * _disagreement(everything)
    return differing < min(by_chance / 2, by_chance - DEVIATIONS * math.sqrt(by_chance))


def _disagreement(labels: Counter[str]) -> float:
    """Return the share of the pairs of images that have two labels."""
    pairs = math.comb(labels.total(), 2)
    return 1 - sum(math.comb(count, 2) for count in labels.values()) / pairs
