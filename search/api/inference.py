"""Label image files with a saved model."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from search.execution.devices import find_devices
from search.records import Prediction
from spaces.errors import InputError
from trainers.data.findings import Findings
from trainers.data.listing import images_in
from trainers.data.views import EVALUATION_BATCH
from trainers.engine.progress import announced, log
from trainers.inference import probabilities, read_for
from trainers.model_file import TrainedModel


def label_files(
    model_file: Path, paths: Iterable[Path], top: int, device: str, skip_bad: bool
) -> list[Prediction]:
    if top < 1:
        raise InputError(f"top cannot be {top}: give 1 or more.")
    files = list(dict.fromkeys(file for path in paths for file in _files_at(path)))
    model = TrainedModel.load(model_file, find_devices(device)[0])
    names, predictions = model.card.class_names, []
    starts = range(0, len(files), EVALUATION_BATCH)
    for start in announced(starts, len(starts), "Labelled {} of {} batches."):
        images, unreadable = read_for(model, files[start : start + EVALUATION_BATCH])
        for problem in unreadable.values():
            if not skip_bad:
                raise InputError(f"{problem} Remove it, or give --skip-bad.")
            log.warning("Warning: %s It is skipped.", problem)
        if len(images):
            scores, labels = probabilities(model, images).topk(min(top, len(names)))
            for file, own, ranked in zip(
                images.store.files, scores.tolist(), labels.tolist(), strict=True
            ):
                best = tuple(
                    (names[label], score) for label, score in zip(ranked, own, strict=True)
                )
                predictions.append(
                    Prediction(path=file, label=best[0][0], score=best[0][1], top=best)
                )
    return predictions


def _files_at(path: Path) -> Iterator[str]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir():
        yield str(path)
        return
    findings = Findings()
    if not (files := list(images_in(str(path), findings))):
        raise InputError(f"There are no images in {path}.")
    for problem in findings.problems:
        log.warning("Warning: %s", problem.message)
    yield from files
