"""Read labelled images under the names that a saved model has for their classes."""

from pathlib import Path
from typing import NamedTuple

from search.requests.models import EvaluateRequest, LearnRequest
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
    request: EvaluateRequest | LearnRequest, part: Part, card: Card, findings: Findings
) -> Labelled:
    assert request.path is not None
    depth, known = request.class_depth or card.experiment.settled_depth, card.class_names
    filed = merged_by_name(classes_in(Path(request.path), part, depth, findings, known), known)
    found = under_present_names(card, filed)
    files = under_present_names(card, fixed_files(found, request.fixes or (), known))
    return Labelled(files, former_labels(found, files))
