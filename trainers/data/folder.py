"""A user's own images, wherever they were found, as sessions and a test set."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count, filterfalse
from pathlib import Path

from spaces.errors import InputError
from spaces.experiment import SUBFOLDERS, DataOptions
from trainers.data.archives import is_archive, through_archive, unpacked
from trainers.data.class_names import merged_by_name
from trainers.data.dataset import Dataset
from trainers.data.files import Files, FileSplit, load_files
from trainers.data.findings import Findings, Part, summarised
from trainers.data.groups import grouped
from trainers.data.hold_out import held_out_groups
from trainers.data.label_table import read_table, table_against_folders
from trainers.data.layouts import (
    TESTING,
    Found,
    advice,
    class_folders,
    find_images,
    has_split_folders,
    table_of,
    unwrapped,
    wrapped_in,
)
from trainers.data.limits import MAX_CLASSES, MAX_IMAGES, require_at_most
from trainers.data.listing import as_text, count_by_subfolder, file_name, in_class_order
from trainers.data.manifest import as_listed, manifest_of
from trainers.data.session_lists import plain_path, read_sessions
from trainers.data.sessions import choose_new_classes
from trainers.data.sorting_out import labelled_photos, report_equal_subfolders, with_inner_test_set
from trainers.data.split_names import split_named
from trainers.data.table_file import is_table
from trainers.runtime.progress import log
from trainers.runtime.randomness import Chance, generator

TEST_EVERY = 5
MIN_NEW_CLASS_TO_TEST = 10


def load_folder(
    root: Path, options: DataOptions, findings: Findings, manifest: bytes | None = None
) -> Dataset:
    # What is wrong with files that came after a manifest is no concern of its study.
    unheard = Findings(table_groups=findings.table_groups)
    found = _find_classes(root, options, unheard if manifest else findings)
    found = as_listed(root, found, manifest) if manifest else found
    train = _by_name({name: found.train[name] for name in in_class_order(found.train)})
    fewest, in_words = (2, "two") if options.one_task else (3, "three")
    if len(train) < fewest:
        needs = "" if found.train_place.is_file() else "a folder of images for each class, and "
        raise InputError(
            f"{found.train_place} needs {needs}at least {in_words} classes. "
            f"Found: {', '.join(train) or 'none'}.{advice(found.root) if needs else ''}"
        )

    @cache
    def find_test() -> Files:
        test = found.find_test()
        for name in sorted(test.keys() - train.keys()):
            report = findings.warn if found.lists else findings.error
            message = f"Class {name!r} is in {found.test_place} but has no training images."
            report("missing class", name, message, "test")
        return _by_name(test)

    found_here = grouped(replace(found, train=train, find_test=find_test), options.groups, findings)
    split = replace(_in_sessions(found_here, options, findings), groups=found_here.groups)
    dataset = load_files(split, options, findings)
    unreadable = [problem.path for problem in findings.problems if problem.kind == "unreadable"]
    list_files = cache(partial(manifest_of, root, found_here, unreadable))
    recorded = {} if found.lists else {"new_below": options.new_below}
    return replace(dataset, defaults={**dataset.defaults, **recorded}, manifest=list_files)


def _find_classes(root: Path, options: DataOptions, findings: Findings) -> Found:
    findings.is_careful = options.loader == "careful"
    found = find_images(root, findings, options.class_depth or 1)
    require_at_most(MAX_CLASSES, len(found.train), "classes", root)
    require_at_most(MAX_IMAGES, sum(map(len, found.train.values())), "images", root)
    if not findings.is_careful:
        return found
    named = [*options.new_classes, *(found.train if found.lists else ())]  # so they are classes
    found = replace(found, train=labelled_photos(found.train, findings, named))
    if (options.class_depth or 1) == 1:
        report_equal_subfolders(found, findings)
    _check_depth(options.settled_depth, found.train_place, found.train)
    found = with_inner_test_set(found, findings, named)
    train = merged_by_name(found.train, findings=findings)

    def find_test() -> Files:
        photos = labelled_photos(found.find_test(), findings, train)
        return merged_by_name(photos, list(train), findings)

    return replace(found, train=train, find_test=cache(find_test))


def classes_in(
    path: Path,
    part: Part = "train",
    depth: int | None = None,
    findings: Findings | None = None,
    known: Sequence[str] = (),
) -> Files:
    """Images to learn or to score. Shots are too few to lose, so a problem with them is refused."""
    findings = findings or Findings()
    findings.known_classes = known
    if os.path.normpath(path) != str(path):  # a table's files are spelled without an inner ..
        path = path.resolve()
    path = unwrapped(unpacked(path), known) if is_archive(path) else through_archive(path)
    if not (path.is_dir() or is_table(path)):
        raise InputError(f"There is no folder or table {path}.")
    while path.is_dir() and (inner := wrapped_in(path, part, known)):
        path = inner
    unheard = replace(findings, problems=[], notes=[])  # but for what it finds of groups
    table = table_of(path, unheard) if path.is_dir() else path
    if path.is_dir() and has_split_folders(path):
        return classes_in(_split_for(part, path, depth), part, depth, findings, known)
    if table:
        found = labelled_photos(_rows_for(part, table, findings), findings, known)
    else:
        found = labelled_photos(class_folders(path, findings, "train", depth or 1), findings, known)
        if part == "train":  # in scoring, a wrong depth shows as classes that the model lacks
            _check_depth(depth, path, found)
        splits = with_inner_test_set(Found(path, found, path), findings, known)
        found = splits.find_test() if part == "test" and splits.test_place else splits.train
    if part == "train" and table == path:  # it picks a few images, such as those to correct
        findings.problems = [problem for problem in findings.problems if problem.kind != "unlisted"]
    is_damaged = any(problem.kind != "unlisted" for problem in findings.problems)
    if (is_damaged and part == "train") or not found:
        advice = [] if table else [f"{path} needs a folder of images for each class."]
        raise InputError(*summarised(findings.problems), *findings.notes, *advice)
    for line in summarised(findings.problems):
        log.warning("Warning: %s", line)
    for note in findings.notes:
        log.info("%s", note)
    return _by_name({as_text(name): files for name, files in found.items()})


def _check_depth(depth: int | None, place: Path, classes: Files) -> None:
    """Refuse a depth that cannot apply, and the lack of one where the classes are in doubt."""
    if place.is_file() or table_of(place, Findings()):
        if depth and depth > 1:
            raise InputError(f"The classes of {place} come from a table. Leave out --class-depth.")
    elif depth is None:
        if table := table_against_folders(place):
            raise InputError(
                f"{table} labels the images in {place} otherwise than their folders do. Give that "
                "file in place of the folder, or --class-depth 1 if the folders are the classes."
            )
        for name, files in classes.items():
            counts = count_by_subfolder(place / name, files)
            inner = in_class_order(filterfalse(split_named, counts))
            is_only_a_holder = len(files) - counts.total() <= 1  # one image may be a cover
            if len(inner) > 1 and is_only_a_holder:
                raise InputError(
                    f"{place / name} has its images in {len(inner)} subfolders, so it could be one "
                    f"class or several. Give --class-depth 2 if {name}/{inner[0]} is a class, or "
                    f"--class-depth 1 if all of {name} is one. Give --groups {SUBFOLDERS} if each "
                    "subfolder shows one scene, such as a video or a part."
                )


def _split_for(part: Part, folder: Path, depth: int | None) -> Path:
    found = find_images(folder, Findings(), depth or 1)
    place = found.train_place if part == "train" else found.test_place
    if not isinstance(place, Path):
        raise InputError(f"{folder} has no test images with labels. Give the folder to score.")
    log.info("Only the images in %s are used.", place)
    return place


def _rows_for(part: Part, file: Path, findings: Findings) -> Files:
    table = read_table(file, findings)
    if len(table) == 1:
        return next(iter(table.values()))
    for split in (wanted := (part,) if part == "train" else TESTING):
        if table.get(split):
            log.info("Only the %s rows of %s are used.", split, file)
            return table[split]
    raise InputError(f"{file} has no {' or '.join(wanted)} rows with labels.")


def _in_sessions(found: Found, options: DataOptions, findings: Findings) -> FileSplit:
    train, test_place = found.train, found.test_place or found.root
    if options.one_task:
        if found.test_place:
            findings.notes.append(f"Nothing in {test_place} is opened, so you can evaluate on it.")
        everything = {(name, file) for name in train for file in train[name]}
        return FileSplit(train, [everything], found.find_test, test_place)
    if found.lists:
        start = len(str(found.root)) + 1
        entries = {plain_path(f[start:]): (name, f) for name in train for f in train[name]}
        listed = read_sessions(found.lists, entries, findings)
        return FileSplit(train, listed, found.find_test, found.test_place or found.root / "test")

    new = choose_new_classes({name: len(train[name]) for name in train}, options, findings)
    order = sorted(train, key=lambda name: name in new)
    in_the_end = order[options.base_classes :] if options.base_classes else new
    held_out = {} if found.test_place else _hold_out(found, in_the_end, findings)
    kept = {name: _without(train[name], held_out.get(name, ())) for name in train}
    groups = ([name for name in kept if name not in new], new)
    sessions = [{(name, file) for name in group for file in kept[name]} for group in groups]
    find_test = found.find_test if found.test_place else lambda: held_out
    return FileSplit(kept, sessions, find_test, test_place)


def _by_name(classes: Files) -> Files:
    """So that moving images into subfolders changes no result."""
    return {name: sorted(files, key=file_name) for name, files in classes.items()}


def _without(files: Sequence[str], others: Sequence[str]) -> list[str]:
    return list(filterfalse(set(others).__contains__, files))


def _hold_out(found: Found, new: Sequence[str], findings: Findings) -> Files:
    """A fifth of each class, whatever the split seed, so that shot draws share their test set."""
    classes = found.train
    spared = [name for name in new if len(classes[name]) < MIN_NEW_CLASS_TO_TEST]
    but = f", but for new ones with under {MIN_NEW_CLASS_TO_TEST} images" if spared else ""
    findings.notes.append(f"There is no test set, so a fifth of each class is held out{but}.")
    alone = count(-1, -1)
    group_of = {f: found.groups.get(f, next(alone)) for files in classes.values() for f in files}
    shuffled, wanted = {}, {}
    for name, files in classes.items():
        rng = generator(0, Chance.TEST_SHARE, zlib.crc32(os.fsencode(name)))
        shuffled[name] = [group_of[files[place]] for place in rng.permutation(len(files))]
        wanted[name] = 0 if name in spared else max(1, len(files) // TEST_EVERY)
    tested = held_out_groups(shuffled, wanted, kept=2)  # one to train on, and one to validate
    return {name: [f for f in files if group_of[f] in tested] for name, files in classes.items()}
