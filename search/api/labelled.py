"""Read labelled images under the names that a saved model has for their classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trainers.data.class_names import merged_by_name
from trainers.data.files import Files
from trainers.data.findings import Findings, Part
from trainers.data.fixes import fixed_files, former_labels
from trainers.data.folder import classes_in
from trainers.model.class_edits import under_present_names
from trainers.model.file import Card


class Labelled(NamedTuple):
    files: Files
    former: dict[str, str]  # the class that each corrected file had


def read_labelled(
    path: str | Path,
    part: Part,
    card: Card,
    findings: Findings,
    class_depth: int | None = None,
    fixes: Sequence[str | Path] | None = None,
) -> Labelled:
    depth, known = class_depth or card.experiment.settled_depth, card.class_names
    filed = merged_by_name(classes_in(Path(path), part, depth, findings, known), known)
    found = under_present_names(card, filed)
    files = under_present_names(card, fixed_files(found, fixes or (), known))
    return Labelled(files, former_labels(found, files))
