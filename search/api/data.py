"""Look at a dataset before training on it."""

from dataclasses import asdict
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from search.api.use_case import use_case
from search.records import ClassCounts, DataCheck, DataProblem
from search.requests.data import CheckDataRequest
from spaces.errors import InputError
from trainers.data.catalog import locate, survey
from trainers.data.check import check_dataset
from trainers.data.dataset import Dataset
from trainers.data.findings import Findings
from trainers.data.listing import as_text
from trainers.data.sessions import NO_NEW_CLASSES, as_one_task
from trainers.data.splits import classes_without_spares, partition_for_testing, partition_for_tuning
from trainers.run.preparation import data_options


@use_case(CheckDataRequest)
def check_data(request: CheckDataRequest) -> DataCheck:
    """Describe a dataset's classes and sessions, and everything that is wrong with it.

    Example:
        print(search.check_data("images").problems)
    """
    findings, options = Findings(), data_options(request.choices())
    location, contents = locate(request.dataset), {}
    try:
        dataset = survey(location, options, findings, request.data_folder, may_download=True)
    except InputError as error:
        if not any(problem.message in str(error) for problem in findings.problems):
            findings.error("layout", request.dataset, str(error))
    else:
        if any(problem.kind == NO_NEW_CLASSES for problem in findings.problems):
            dataset = as_one_task(dataset)  # and not in a split that was just refused
        elif not any(p.severity == "error" and p.part == "train" for p in findings.problems):
            _check_partitions(dataset, options.split_seed)
        contents = _contents(dataset)

    problems = sorted(dict.fromkeys(findings.problems), key=lambda problem: problem.severity)
    return DataCheck(
        dataset=location,
        **contents,
        ok=all(problem.severity == "warning" for problem in problems),
        notes=tuple(map(as_text, findings.notes)),
        skipped=dict(+findings.skipped),
        problems=tuple(
            DataProblem(**{key: as_text(text) for key, text in asdict(problem).items()})
            for problem in problems
        ),
    )


def _check_partitions(dataset: Dataset, seed: int) -> None:
    try:
        partition_for_testing(dataset, seed)
        if classes_without_spares(
            dataset
        ):  # otherwise --validation spare works, whatever a rehearsal does
            partition_for_tuning(dataset, "rehearsal", seed)
    except InputError as error:
        dataset.findings.error("too few images", "train", str(error))


def _contents(dataset: Dataset) -> dict[str, Any]:
    test, names = check_dataset(dataset), list(map(as_text, dataset.class_names))
    train, listed = dataset.train, dataset.listed
    labels = {
        "train": train.labels[listed],
        "spare": train.labels[~listed],
        "test": test.labels if test else np.empty(0, np.int64),
        "groups": np.unique([train.labels, train.groups], axis=1)[0],
    }
    counts = {key: np.bincount(of, minlength=len(names)).tolist() for key, of in labels.items()}
    sessions = [range(*bounds) for bounds in pairwise([0, *accumulate(dataset.task_sizes)])]
    side = dataset.defaults.get("crop_side")
    return {
        "fingerprint": dataset.fingerprint,
        "image_size": (side, side) if side else dataset.train.shape,
        "standard_split": dataset.defaults.get("standard_split"),
        "sessions": tuple(tuple(names[label] for label in session) for session in sessions),
        "classes": tuple(
            ClassCounts(
                name=names[label], session=number, **{key: counts[key][label] for key in counts}
            )
            for number, session in enumerate(sessions)
            for label in session
        ),
    }
