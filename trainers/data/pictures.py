"""Labelled files, with all that tells their groups: their looks, and what the user has stated."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from spaces.errors import InputError
from spaces.experiment import AUTO_GROUPS, COLUMN, NO_GROUPS, PICTURES, SUBFOLDERS
from trainers.data.cache import DECODER_VERSION
from trainers.data.class_names import class_key
from trainers.data.contents import FILES_AT_ONCE, contents_of, measuring
from trainers.data.dataset import Indices
from trainers.data.files import Files
from trainers.data.findings import Findings
from trainers.data.likeness import LOOK, LOOK_VERSION, Looks, look_of
from trainers.data.listing import as_text, file_name
from trainers.data.near_copies import Known, NearCopies
from trainers.data.shelves import PIXELS
from trainers.data.subject_cells import unclear_groups

Labelled = Sequence[tuple[str, str]]  # files, each with its class


def labelled(classes: Files) -> Labelled:
    return [(file, name) for name, files in classes.items() for file in files]


@dataclass(frozen=True)
class Pictures:
    files: list[str]
    classes: list[str]
    looks: Looks
    stated: Indices  # a hash of the name that the user has given each one's group, or 0
    rule: str

    @classmethod
    def of(cls, images: Labelled, rule: str, findings: Findings) -> Self:
        """Leave out unreadable files. Decoding them for a network reports that."""
        looks = _looks_of([file for file, _ in images])
        readable = [image for image, look in zip(images, looks, strict=True) if look]
        names = (_stated(file, name, rule, findings) for file, name in readable)
        return cls(
            [file for file, _ in readable],
            [name for _, name in readable],
            np.frombuffer(b"".join(filter(None, looks)), LOOK),
            np.array([_hash_of(name) if name else 0 for name in names], np.int64),
            rule,
        )

    def require_stated(self) -> None:
        """Refuse a rule that names no group, since a mistyped one reads as a regular expression."""
        if self.rule not in (AUTO_GROUPS, PICTURES) and not self.stated.any():
            lacks = {SUBFOLDERS: "lies in a subfolder of its class", COLUMN: "has a table's group"}
            raise InputError(
                f"--groups is {self.rule!r}, and no image {lacks.get(self.rule, 'is named so')}. "
                f"Give {AUTO_GROUPS}, {PICTURES}, {COLUMN}, {SUBFOLDERS}, {NO_GROUPS}, or a "
                "regular expression such as '^(.*)_[0-9]+'. In a table, head the column 'group'."
            )

    def unclear_groups(self, findings: Findings) -> list[str]:
        """Begin a refusal for each column that may hold groups, unless the rule settles them."""
        class_of = dict(zip(self.files, self.classes, strict=True))
        return list(unclear_groups(class_of, findings)) if self.rule == AUTO_GROUPS else []

    def groups(self, findings: Findings, known: Known = ()) -> Indices:
        found = self._near_copies(known, settled=len(known))

        def is_given_again(earlier: int, later: int) -> bool:
            return earlier < len(known) and self.looks["key"][earlier] == self.looks["key"][later]

        for earlier, later in map(sorted, found.conflicts):
            message = (
                f"{self.files[later]} is a near copy of {self.files[earlier]}, which has the "
                f"other label {self.classes[earlier]!r}."
            )
            if later >= len(known) and not is_given_again(earlier, later):
                findings.warn("two labels", self.files[later], message)
        return found.groups()

    def regrouped(self, groups: Indices) -> Indices:
        """Join these groups further after a change of labels, as scenes are sought by class."""
        return self._near_copies(list(enumerate(groups.tolist())), settled=0).groups()

    def with_later(
        self, groups: Indices, later: "Pictures", findings: Findings
    ) -> tuple[Indices, Indices]:
        """Join later pictures to these, whose groups are given. Return the groups of both."""
        both = Pictures(
            self.files + later.files,
            self.classes + later.classes,
            np.concatenate([self.looks, later.looks]),
            np.concatenate([self.stated, later.stated]),
            later.rule,
        )
        joined = both.groups(findings, list(enumerate(groups.tolist())))
        return joined[: len(groups)], joined[len(groups) :]

    def _near_copies(self, known: Known, settled: int) -> NearCopies:
        stated = [(row, f"stated {name}") for row, name in enumerate(self.stated.tolist()) if name]
        labels = np.unique(self.classes, return_inverse=True)[1]
        trusted = set() if self.rule == AUTO_GROUPS else {row for row, _ in stated}
        return NearCopies(self.looks, labels, [*known, *stated], settled, trusted)


def _stated(file: str, class_name: str, rule: str, findings: Findings) -> str:
    """Return the name that the user has given a file's group, if any."""
    if rule in (AUTO_GROUPS, COLUMN):
        return findings.table_groups.get(file, "")
    if rule == PICTURES:
        return ""
    if rule == SUBFOLDERS:
        folders = class_key(file.rpartition("/")[0]) + "/"
        _, is_in_class, below = f"/{folders}".rpartition(f"/{class_key(class_name)}/")
        return below.partition("/")[0] if is_in_class else folders.split("/")[-2]
    try:
        match = re.search(rule, file_name(file))
    except re.error as error:
        raise InputError(f"--groups {rule!r} is no regular expression: {error}.") from None
    return ("/".join(match.groups("")) or match[0]) if match else ""


def _hash_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(as_text(name).encode()).digest()[:7])


def _looks_of(files: Sequence[str]) -> list[bytes | None]:
    contents = contents_of(files)
    keys = [b"look %d %d %s" % (LOOK_VERSION, DECODER_VERSION, own or b"") for own in contents]
    file_of = {key: f for key, f, content in zip(keys, files, contents, strict=True) if content}
    look = measuring(file_of, lambda file: look_of(file).tobytes())
    with threadpool_limits(1, "blas"):  # the files already have a thread each
        found = PIXELS.fill(file_of, look, FILES_AT_ONCE, "Sketched {} of {} images.")
    return [found.get(key) for key in keys]
