"""Datasets by name or path."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from spaces.errors import InputError, MachineFault
from spaces.experiment import AUTO_GROUPS, NO_GROUPS, DataOptions, Experiment
from trainers.data.archives import is_archive, through_archive
from trainers.data.dataset import Dataset, Images
from trainers.data.digits import load_digits
from trainers.data.findings import Findings
from trainers.data.folder import load_folder
from trainers.data.moves import moved_place
from trainers.data.orientation import twin_classes
from trainers.data.sessions import DEFAULT_SHOTS, as_one_task, in_order_of, rearranged
from trainers.data.standard import cifar100, cub200, mini_imagenet
from trainers.data.standard.copies import SearchPaths, downloads
from trainers.data.table_file import is_table

BENCHMARKS = {"cifar100": cifar100, "mini_imagenet": mini_imagenet, "cub200": cub200}
NAMES = ("digits", *BENCHMARKS)
AS_FOUND = DataOptions()


def locate(dataset: str | Path, relative_to: Path = Path()) -> str:
    """A built-in name, or an absolute path that means the same to a worker started elsewhere."""
    path = os.path.abspath(relative_to / dataset)  # noqa: PTH100 (keeps links)
    is_name = dataset == "digits" or (dataset in BENCHMARKS and not _has_lists(Path(path)))
    return str(dataset) if is_name else path


def load_dataset(
    location: str,
    options: DataOptions = AS_FOUND,
    data_root: Path | None = None,
    may_download: bool = False,
    manifest: bytes | None = None,
) -> Dataset:
    """It raises what is wrong with the training images; `read_test` does so for the others."""
    findings = Findings()
    try:
        dataset = survey(location, options, findings, data_root, may_download, manifest)
    except InputError:
        findings.raise_errors("train")  # often its cause, as when an unreadable shot is missed
        raise
    findings.raise_errors("train")

    def read_test() -> Images:
        test = dataset.read_test()
        dataset.findings.raise_errors("test")
        return test

    return replace(dataset, read_test=read_test)


def survey(
    location: str,
    options: DataOptions,
    findings: Findings,
    data_root: Path | None,
    may_download: bool,
    manifest: bytes | None = None,
) -> Dataset:
    """Load as much as can be loaded, and leave the problems in `findings`."""
    with _explaining_errors():
        if location in BENCHMARKS:
            folders = [*filter(None, [data_root]), Path.cwd(), Path.cwd() / "data", downloads()]
            found = BENCHMARKS[location].load(SearchPaths(folders, may_download), options, findings)
        elif location == "digits":
            if options.image_size and not options.keeps_tiles:
                raise InputError("The digits are 8 pixels a side. --image-size is for image files.")
            found = replace(load_digits(), findings=findings)
        else:
            found = _load_path(Path(location), options, findings, may_download, manifest)
    is_built_in = location == "digits" or "standard_split" in found.defaults
    if is_built_in and (options.class_depth or 1) > 1:
        raise InputError("--class-depth is for folders of your own images. Leave it out.")
    if is_built_in and options.groups not in (AUTO_GROUPS, NO_GROUPS):
        raise InputError("--groups is for your own images. Leave it out.")
    dataset: Dataset = as_one_task(found) if options.one_task else rearranged(found, options)
    if not is_built_in and dataset.defaults["loader"] == "careful" and dataset.listed.any():
        dataset = _without_harmful_flips(dataset)

    @cache
    def read_test() -> Images:
        with _explaining_errors():
            test = dataset.read_test()
        _report_untested(dataset, test)
        return test

    return replace(dataset, read_test=read_test)


def _without_harmful_flips(dataset: Dataset) -> Dataset:
    """Turn flips off by default where two classes are mirror images. It reads no spare image."""
    if not (twins := twin_classes(dataset.train.take(dataset.listed), "mirrored")):
        return dataset
    first, second = (dataset.class_names[label] for label in twins)
    note = f"{first!r} and {second!r} may be mirror images: flips are off by default."
    dataset.findings.notes.append(note)
    return replace(dataset, defaults={**dataset.defaults, "flip": False})


def find_dataset(
    experiment: Experiment, data_root: Path | None, manifest: bytes | None = None
) -> Dataset:
    """Load the experiment's images from in or at `data_root`, else from where they were."""
    problems = []
    manifests = [manifest, None] if manifest else [None]  # renamed files give the same images
    for place, listed in product(_places_of(experiment, data_root), manifests):
        try:
            dataset = load_dataset(place, _as_accepted(experiment), data_root, manifest=listed)
        except MachineFault:
            raise
        except InputError as error:
            problems.append(str(error))
            continue
        if dataset.fingerprint == experiment.fingerprint:
            return dataset
        problems.append(
            f"{place} holds other training images or session lists than the study was started "
            f"with (fingerprint {dataset.fingerprint}, not {experiment.fingerprint})."
        )
    said = " ".join(dict.fromkeys(problems))
    raise InputError(f"{said} If the dataset is elsewhere here, give --data-root.")


def find_classes(
    experiment: Experiment, data_root: Path | None, names: Sequence[str]
) -> Dataset | None:
    """Load whichever images the experiment's folder has of these classes, in this order."""
    shots = experiment.shots or (DEFAULT_SHOTS if experiment.base_classes else None)
    split = {"new_classes": tuple(names[experiment.task_sizes[0] :]), "shots": shots}
    options = experiment.model_copy(update=split | {"base_classes": None, "new_below": None})
    for place in _places_of(experiment, data_root):
        with suppress(InputError):
            dataset = load_dataset(place, _as_accepted(options), data_root)
            if set(dataset.class_names) == set(names):
                return replace(in_order_of(names, dataset), task_sizes=experiment.task_sizes)
    return None


def _as_accepted(experiment: Experiment) -> Experiment:
    """Settle the depth of its classes: only a new study is refused for leaving that unclear."""
    return experiment.model_copy(update={"class_depth": experiment.class_depth or 1})


def _places_of(experiment: Experiment, data_root: Path | None) -> list[str]:
    places = [experiment.dataset, moved_place(experiment.dataset)]
    if data_root and experiment.dataset not in NAMES:
        parts = Path(experiment.dataset).parts[1:]
        below = (data_root.joinpath(*parts[start:]) for start in range(len(parts)))
        found = [path for path in below if path.exists() or any(map(is_archive, path.parents))]
        places = [*map(str, found or [data_root]), *places]
    return list(dict.fromkeys(places))


def folders_of(experiment: Experiment, data_root: Path | None) -> list[Path]:
    """List the folders from which a manifest's paths may lead to the experiment's images."""
    places = (through_archive(Path(place)) for place in _places_of(experiment, data_root))
    return [place.parent if place.is_file() else place for place in places]


def require_test_set(dataset: Dataset, fingerprint: str) -> None:
    if dataset.test_fingerprint() != fingerprint:
        raise InputError(
            "The test images here are not those that the study was started with, or their groups "
            "differ, so their scores could not be compared. Restore them, or give another --name: "
            "finished trials are reused."
        )


def _has_lists(folder: Path) -> bool:
    """A user's own folder, whatever its name."""
    return (folder / "train").is_dir() and any(folder.glob("index_list/[sS]*.*"))


def _load_path(
    path: Path, options: DataOptions, findings: Findings, may_download: bool, manifest: bytes | None
) -> Dataset:
    path = through_archive(path)
    if is_table(path):
        return load_folder(path, options, findings, manifest)
    if path.is_file():
        raise InputError(
            f"{path} is neither a folder nor a table. Unpack an archive that is no zip or tar, "
            "and save a table as .csv, .xlsx or .jsonl."
        )
    if not path.is_dir():
        raise InputError(
            f"There is no dataset folder or file {path}. "
            f"Give an existing one, or one of: {', '.join(NAMES)}."
        )
    places = SearchPaths([path, downloads()], may_download)
    for benchmark in () if _has_lists(path) else BENCHMARKS.values():
        if SearchPaths([path], False).find(benchmark.NAMES, benchmark.is_copy):
            dataset: Dataset = benchmark.load(places, options, findings)
            return dataset
    if cifar100.is_export(path) and not _has_lists(path):
        return cifar100.load_export(path, options, findings)
    return load_folder(path, options, findings, manifest)


def _report_untested(dataset: Dataset, test: Images) -> None:
    base, findings = dataset.task_sizes[0], dataset.findings
    if not (test.labels < base).any():
        message = "The test set has no image of any base class. Add some."
        findings.error("missing class", "test", message, "test")
    expected = len(dataset.class_names) if (test.labels >= base).any() else base
    if names := [dataset.class_names[c] for c in np.setdiff1d(range(expected), test.labels)]:
        message = (
            f"Test scores leave out these classes, which have no test images: {', '.join(names)}."
        )
        findings.warn("untested class", names[0], message, "test")
    if expected == base:
        findings.notes.append(
            "The new classes have no test images, so their test accuracy stays unmeasured."
        )


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
