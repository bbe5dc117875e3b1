"""Which of a user's files show one scene. Such a group is never on both sides of a split."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from spaces.errors import InputError
from spaces.experiment import AUTO_GROUPS, NO_GROUPS, PICTURES, SUBFOLDERS
from trainers.data.contents import FILES_AT_ONCE, content_of, contents_of, in_threads
from trainers.data.dataset import Indices
from trainers.data.decoding import Unreadable, decode
from trainers.data.files import Files
from trainers.data.findings import Findings
from trainers.data.hold_out import IF_WRONG
from trainers.data.layouts import Found
from trainers.data.likeness import LOOK, LOOK_VERSION, SIDE, Looks, look_of
from trainers.data.listing import file_name
from trainers.data.near_copies import NearCopies
from trainers.data.shelves import PIXELS

UNREADABLE = -1  # in place of a group
SEEN_IN_TRAINING = "test images that show the scene of a training image"


@dataclass(frozen=True)
class Pictures:
    """Those of some labelled files that can be read."""

    files: list[str]
    classes: list[str]
    looks: Looks
    stated: dict[int, str]  # the groups that the user has given, by row

    @classmethod
    def of(cls, classes: Files, rule: str, findings: Findings) -> Self:
        labelled = [(file, name) for name, files in classes.items() for file in files]
        looks = _looks_of([file for file, _ in labelled])
        readable = [pair for pair, look in zip(labelled, looks, strict=True) if look]
        names = dict(_stated(classes, rule, findings))
        return cls(
            [file for file, _ in readable],
            [name for _, name in readable],
            np.frombuffer(b"".join(filter(None, looks)), LOOK),
            {row: names[file] for row, (file, _) in enumerate(readable) if names.get(file)},
        )

    def groups(self, findings: Findings) -> Indices:
        found = NearCopies(self.looks, _numbered(self.classes), list(self.stated.items()))
        for row, other in found.conflicts:
            message = f"{self.files[row]} is a near copy of {self.files[other]}, of another class."
            findings.warn("two labels", self.files[row], message)
        return found.groups()

    def groups_with(self, groups: Indices, later: "Pictures") -> tuple[Indices, Indices]:
        """Return the groups of these pictures, which are given, and of later ones, once joined."""
        count = len(groups)
        known = [*enumerate(groups.tolist()), *self.stated.items()]
        known += [(count + row, name) for row, name in later.stated.items()]
        looks, labels = np.concatenate([self.looks, later.looks]), self.classes + later.classes
        joined = NearCopies(looks, _numbered(labels), known).groups()
        return joined[:count], joined[count:]


def grouped(found: Found, rule: str, findings: Findings) -> Found:
    """Find the files' groups, and leave out the test images that share one with training."""
    if rule == NO_GROUPS:
        return found
    read_train = cache(lambda: Pictures.of(found.train, rule, findings))
    if not (found.groups or read_train().files):
        return found
    groups = dict(found.groups) or _of_training(read_train(), rule, findings)
    read_train.cache_clear()  # most work never reads the test set

    @cache
    def find_test() -> Files:
        classes = found.find_test()
        if all(file in groups for files in classes.values() for file in files):
            return classes  # a study has recorded them
        train, test = read_train(), Pictures.of(classes, rule, findings)
        ours, theirs = train.groups_with(np.array([groups[file] for file in train.files]), test)
        read_train.cache_clear()
        groups.update({file: UNREADABLE for files in classes.values() for file in files})
        groups.update(zip(test.files, theirs.tolist(), strict=True))
        seen = {test.files[row] for row in np.flatnonzero(np.isin(theirs, ours))}
        if seen and len(seen) == len(test.files):
            raise InputError(
                f"Every image in {found.test_place} shows the scene of a training image, so none "
                f"can test anything. Give other test images. {IF_WRONG}"
            )
        findings.skipped[SEEN_IN_TRAINING] += len(seen)
        unseen = {name: [f for f in files if f not in seen] for name, files in classes.items()}
        return {name: files for name, files in unseen.items() if files}

    return replace(found, groups=groups, find_test=find_test)


def _of_training(train: Pictures, rule: str, findings: Findings) -> dict[str, int]:
    if rule not in (AUTO_GROUPS, PICTURES) and not train.stated:
        lack = "lies in a subfolder of its class" if rule == SUBFOLDERS else "has that in its name"
        raise InputError(
            f"--groups is {rule!r}, and no image {lack}. Give {AUTO_GROUPS}, {PICTURES}, "
            f"{SUBFOLDERS}, {NO_GROUPS}, or a regular expression such as '^(.*)_[0-9]+'."
        )
    groups = train.groups(findings)
    if (count := len(np.unique(groups))) < len(groups):
        findings.notes.append(
            f"The {len(groups)} images form {count} groups, each of one scene. "
            "No group is on both sides of a split."
        )
    return dict(zip(train.files, groups.tolist(), strict=True))


def _stated(classes: Files, rule: str, findings: Findings) -> Iterator[tuple[str, str]]:
    """Yield files with the names of the groups that the user has given them."""
    if rule == AUTO_GROUPS:
        yield from findings.table_groups.items()
    elif rule == SUBFOLDERS:
        for name, files in classes.items():
            for file in files:
                _, in_class, below = file.rpartition(f"/{name}/")
                yield file, below.rpartition("/")[0] if in_class else ""
    elif rule != PICTURES:
        try:
            pattern = re.compile(rule)
        except re.error as error:
            raise InputError(f"--groups {rule!r} is no regular expression: {error}.") from None
        for files in classes.values():
            for file in files:
                if match := pattern.search(file_name(file)):
                    yield file, "/".join(match.groups("")) or match[0]


def _looks_of(files: Sequence[str]) -> list[bytes | None]:
    """Return None for an unreadable file. Decoding it for training reports that."""
    contents = contents_of(files)
    keys = [b"look %d %s" % (LOOK_VERSION, content or b"") for content in contents]
    file_of = {key: f for key, f, content in zip(keys, files, contents, strict=True) if content}

    def look(key: bytes) -> bytes | None:
        with suppress(Unreadable):
            thumbnail = decode(file_of[key], (SIDE, SIDE))
            if key.endswith(content_of(file_of[key])):  # or it has changed meanwhile
                return look_of(thumbnail).tobytes()
        return None

    message = "Sketched {} of {} images."
    with threadpool_limits(1, "blas"):  # the files already have a thread each
        found = PIXELS.fill(file_of, lambda some: in_threads(look, some), FILES_AT_ONCE, message)
    return [found.get(key) for key in keys]


def _numbered(names: Sequence[str]) -> Indices:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])
