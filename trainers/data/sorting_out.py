"""What lies among the training images, and is not meant for training."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from trainers.data.class_names import unlabelled_among
from trainers.data.files import Files
from trainers.data.findings import Findings
from trainers.data.layouts import TESTING, Found, table_of
from trainers.data.listing import count_by_subfolder, file_name
from trainers.data.masks import masks_among
from trainers.data.split_names import NEVER_CLASSES, SplitName, split_named


def labelled_photos(classes: Files, findings: Findings, known: Collection[str] = ()) -> Files:
    """Set aside masks, and the images under a name such as `no_label`, unless that is `known`."""
    unlabelled = [name for name in unlabelled_among({*classes, *known}) if name not in known]
    if count := sum(len(classes[name]) for name in unlabelled):
        findings.notes.append(
            f"Images without a label are set aside: {count}, in {', '.join(sorted(unlabelled))}. "
            "If that is a class, rename it."
        )
    classes = {name: files for name, files in classes.items() if name not in unlabelled}
    if masks := masks_among(classes):
        findings.notes.append(
            f"The photos' masks are set aside: {len(masks)}, such as {min(masks)}."
        )
    return _without(classes, masks)


def with_inner_test_set(found: Found, findings: Findings, known: Collection[str]) -> Found:
    """Never train on a folder for testing. `<class>/test/` serves as the test set."""
    place = found.train_place
    if place.is_file() or table_of(place, Findings()) or found.lists:
        return found
    train = dict(found.train)
    for name in found.train:
        if file_name(name).lower() in NEVER_CLASSES and name not in known:
            del train[name]
            findings.notes.append(
                f"The images in {place / name} are set aside. A test set goes in test/<class>/, "
                "beside train/. If that is a class, rename it."
            )
    inner: dict[str, dict[str, list[str]]] = {split: {} for split in TESTING}
    meant = {name: _meant_for_testing(place / name, files) for name, files in train.items()}
    # If no class has other images beside them, `test` is only their folders' name.
    is_split = any(0 < len(meant[name]) < len(train[name]) for name in train)
    for name in train if is_split else ():
        for file, split in meant[name].items():
            inner[split].setdefault(name, []).append(file)
    held = {file for classes in inner.values() for files in classes.values() for file in files}
    found = replace(found, train=_without(train, held))
    if not held:
        return found
    note = f"Images in a class's own test folder are not for training: {len(held)}"
    findings.notes.append(f"{note}, such as {min(held)}.")
    test = next(filter(None, inner.values()))
    if found.test_place or 2 * len(test) <= len(train):  # a stray folder is no test set
        return found
    return replace(found, find_test=lambda: test, test_place=f"the test folders of {place}")


def _meant_for_testing(folder: Path, files: Sequence[str]) -> dict[str, SplitName]:
    """`lab/test tubes/` is no split, unless there is a `lab/train/` too."""
    below = {file: file[len(str(folder)) + 1 :].split("/")[:-1] for file in files}
    splits = {name: split_named(name) for name in set().union(*below.values())}
    has_train = "train" in splits.values()
    testing = {
        name: split
        for name, split in splits.items()
        if split in TESTING and (has_train or name.lower() in NEVER_CLASSES)
    }
    return {file: testing[name] for file in files for name in below[file] if name in testing}


def report_equal_subfolders(found: Found, findings: Findings) -> None:
    """Splits under names that we do not know look like classes with the same subfolders."""
    place = found.train_place
    if place != found.root or split_named(place.name):
        return
    holders: dict[frozenset[str], list[str]] = {}
    for name, files in found.train.items():
        holders.setdefault(frozenset(count_by_subfolder(place / name, files)), []).append(name)
    for inner, outer in holders.items():
        if len(inner) > 1 and len(outer) > 1 and not any(map(split_named, inner)):
            findings.warn(
                "splits or classes",
                place,
                f"{outer[0]} and {outer[1]} are read as classes, but hold the same folders, such "
                f"as {min(inner)} and {max(inner)}. If those are the classes, rename the outer "
                "folders to train and test.",
            )


def _without(classes: Files, others: Collection[str]) -> Files:
    kept = {name: [file for file in files if file not in others] for name, files in classes.items()}
    return {name: files for name, files in kept.items() if files}
