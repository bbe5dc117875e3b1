"""A user's own folder: `train/` with `test/` or `val/`, or class folders alone."""

import os
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from spaces.errors import InputError
from spaces.experiment import DataOptions
from trainers.data.dataset import Dataset
from trainers.data.files import Files, FileSplit, load_files
from trainers.data.findings import Findings, Part, abridged
from trainers.data.listing import as_text, file_name, images_in, subfolders
from trainers.data.session_lists import plain_path, read_sessions
from trainers.data.sessions import choose_new_classes
from trainers.engine.progress import log
from trainers.engine.randomness import Stream, generator

TEST_FOLDERS = ("test", "val", "valid", "validation")
TEST_EVERY = 5
MIN_NEW_CLASS_TO_TEST = 10


def load_folder(root: Path, options: DataOptions, findings: Findings) -> Dataset:
    # A split has class folders. So `train` can be a class, and an unlabelled `test` is no split.
    inside = {name.lower(): root / name for name in reversed(subfolders(root, Findings()))}
    parts = {
        name: folder
        for name, folder in inside.items()
        if name == "index_list"
        or (name in ("train", *TEST_FOLDERS) and subfolders(folder, Findings()))
    }
    train_folder = parts.get("train", root)
    test_folder = next((parts[name] for name in TEST_FOLDERS if name in parts), None)
    if "train" not in parts and (test_folder or "index_list" in parts):
        raise InputError(f"{root} has no train/ folder beside {test_folder or 'index_list'}.")
    by_path = _classes(train_folder, findings, "train")
    train = _by_name(by_path) if options.by_name else by_path
    fewest, in_words = (2, "two") if options.one_task else (3, "three")
    if len(train) < fewest:
        raise InputError(
            f"{train_folder} needs a folder of images for each class, and at least {in_words} "
            f"classes. Found: {', '.join(train) or 'none'}."
        )

    if "train" in parts:
        _report_unused(
            inside.values(), [train_folder, test_folder, parts.get("index_list")], findings
        )
    _report_hidden_splits(train_folder, train, findings)

    def find_test() -> Files:
        found = _classes(test_folder, findings, "test") if test_folder else {}
        for name in found.keys() - by_path.keys():
            report = findings.warn if "index_list" in parts else findings.error
            message = f"Class {name!r} is in {test_folder} but not in {train_folder}."
            report("missing class", name, message, "test")
        return _by_name(found) if options.by_name else found

    if options.one_task:
        if test_folder:
            findings.notes.append(f"{test_folder} is not opened, so you can evaluate on it.")
        everything = {(name, file) for name in train for file in train[name]}
        split = FileSplit(train, [everything], find_test, test_folder or root)
    elif "index_list" in parts:
        start = len(str(root)) + 1
        entries = {plain_path(f[start:]): (name, f) for name in train for f in train[name]}
        sessions = read_sessions(parts["index_list"], entries, findings)
        split = FileSplit(train, sessions, find_test, test_folder or root / "test")
    else:
        new = choose_new_classes({name: len(train[name]) for name in train}, options, findings)
        order = sorted(train, key=lambda name: name in new)
        in_the_end = order[options.base_classes :] if options.base_classes else new
        held_out: Files = {} if test_folder else _hold_out(train, in_the_end, findings)
        kept = {name: _without(train[name], held_out.get(name, ())) for name in train}
        groups = ([name for name in kept if name not in new], new)
        sessions = [{(name, file) for name in group for file in kept[name]} for group in groups]
        split = FileSplit(
            kept, sessions, find_test if test_folder else lambda: held_out, test_folder or root
        )
    dataset = load_files(split, options, findings)
    # Recorded only where it matters, so that a flat folder's experiment is as it always was.
    return replace(dataset, defaults={**dataset.defaults, "by_name": train != by_path})


def classes_in(root: Path, strict: bool = True) -> Files:
    """Images to learn or to score. Shots are too few to lose, so `strict` refuses any problem."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    findings = Findings()
    found = _classes(root, findings, "train")
    if (strict and findings.problems) or not found:
        advice = f"{root} needs a folder of images for each class."
        raise InputError("\n".join([*abridged(findings.problems), advice]))
    for line in abridged(findings.problems):
        log.warning("Warning: %s", line)
    return _by_name({as_text(name): files for name, files in found.items()})


def _classes(folder: Path, findings: Findings, part: Part) -> dict[str, list[str]]:
    found = {}
    for name in subfolders(folder, findings):
        if files := list(images_in(str(folder / name), findings, part)):
            found[name] = files
        elif part == "train":
            is_harmless = (folder.parent / "index_list").is_dir()  # the lists say what is a class
            message = f"{folder / name} holds no images. Add some, or remove it."
            (findings.warn if is_harmless else findings.error)(
                "empty class", folder / name, message
            )
    return found


def _report_unused(
    folders: Iterable[Path], used: Collection[Path | None], findings: Findings
) -> None:
    for folder in sorted(set(folders) - set(used)):
        message = f"{folder} is not used. Beside train/, only the first of these that has class "
        findings.warn("unused folder", folder, f"{message}folders is: {', '.join(TEST_FOLDERS)}.")


def _report_hidden_splits(folder: Path, classes: Files, findings: Findings) -> None:
    """Images that were meant for testing, and lie where they are trained on."""
    for name, files in classes.items():
        for own in sorted(map(Path, {file.rpartition("/")[0] for file in files})):
            if any(part.lower() in TEST_FOLDERS for part in own.relative_to(folder).parts):
                message = f"The images in {own} count as training images of {name!r}. A test set "
                findings.warn("test folder", own, f"{message}goes in test/<class>/, beside train/.")


def _by_name(classes: Files) -> Files:
    """So that moving images into subfolders changes no result."""
    return {name: sorted(files, key=file_name) for name, files in classes.items()}


def _without(files: Sequence[str], others: Sequence[str]) -> list[str]:
    return list(filterfalse(set(others).__contains__, files))


def _hold_out(classes: Files, new: Sequence[str], findings: Findings) -> Files:
    """A fifth of each class, whatever the split seed, so that shot draws share their test set."""
    tests_new = all(len(classes[name]) >= MIN_NEW_CLASS_TO_TEST for name in new)
    kind = "class" if tests_new else "base class"
    findings.notes.append(f"There is no test folder, so a fifth of each {kind} is held out.")
    held_out = {}
    for name, files in classes.items():
        if tests_new or name not in new:
            rng = generator(0, Stream.TEST_SHARE, zlib.crc32(os.fsencode(name)))
            count = min(max(1, len(files) // TEST_EVERY), len(files) - 1)
            held_out[name] = [files[i] for i in sorted(rng.permutation(len(files))[:count])]
    return held_out
