"""Read what a fit's chosen model made of each held-out image, and which file that is."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from search.results.fit import FitTrial
from search.results.results import StudyResults
from search.results.review import Review
from spaces.fit import FitDefinition
from storage.studies import read_manifest, read_predictions
from trainers.validation.expectation import SMALL_CLASS_VARIANCE

SAMPLE = 50  # files, which tell where the photos are now


def review_of(results: StudyResults, chosen: FitTrial) -> Review:
    """Take each fold from the trial that has marked it, to agree with the estimate."""
    assert isinstance(results.definition, FitDefinition)
    marks = chosen.marks
    scored = np.flatnonzero(marks.is_scored)
    predicted, confidences = marks.labels.copy(), np.full((len(marks.labels), 2), np.nan)
    folds = np.unique(marks.folds[scored]).tolist()
    jobs = {fold: chosen.marked_by.get(fold, chosen.row) for fold in folds}
    for job in {job.id: job for job in jobs.values()}.values():
        stored = read_predictions(results.db, job)
        is_its = np.isin(marks.folds[scored], [fold for fold in folds if jobs[fold].id == job.id])
        places = np.argsort(stored["labels"], kind="stable")[is_its]  # marks go by class
        predicted[scored[is_its]] = np.array(stored["predictions"])[places]
        if stored.get("confidences"):
            confidences[scored[is_its]] = np.array(stored["confidences"])[places]
    return Review(
        class_names=results.definition.class_names,
        marks=marks,
        predicted=predicted,
        confidences=None if np.isnan(confidences[scored]).any() else confidences,
        steadied=chosen.expectation.steadied,
        small_class_variance=SMALL_CLASS_VARIANCE,
    )


def with_files(review: Review, results: StudyResults, data_root: Path | None = None) -> Review:
    """Add the files that the fit has listed. They need not be there any more."""
    from trainers.data.catalog import folders_of  # these import the decoders
    from trainers.data.manifest import used_files

    manifest = read_manifest(results.db, results.history.root.id)
    by_class = used_files(manifest) if manifest else {}
    listed = [entry for name in review.class_names for entry in by_class.get(name, ())]
    if len(listed) != len(review.predicted):
        return review
    paths, hashes = zip(*listed, strict=True)
    folder = _holding(paths, folders_of(results.definition.experiment, data_root))
    return replace(review, files=[os.path.normpath(folder / p) for p in paths], hashes=hashes)


def _holding(paths: Sequence[str], folders: Sequence[Path]) -> Path:
    sample = paths[:: 1 + len(paths) // SAMPLE]
    return max(folders, key=lambda folder: sum(os.path.isfile(folder / p) for p in sample))  # noqa: PTH113
