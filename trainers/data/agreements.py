"""How well pairs of pictures agree. The cache remembers it, so a new photo costs only its pairs."""

import struct

from trainers.data.likeness import LOOK_VERSION, Looks, agreement
from trainers.data.shelves import NOTES

ENTRY = struct.Struct("<q?d")  # the other picture's key, whether it may have moved, the agreement


class Agreements:
    """Each pair is noted under the lesser of its two keys."""

    def __init__(self, looks: Looks) -> None:
        self.looks, self.keys = looks, looks["key"].tolist()
        self.notes = NOTES.get(list(map(_name_of, self.keys)))
        self.changed: set[bytes] = set()

    def of(self, row: int, other: int, may_have_moved: bool) -> float:
        first, second = sorted((row, other), key=self.keys.__getitem__)
        name, asked = _name_of(self.keys[first]), (self.keys[second], may_have_moved)
        note = self.notes.get(name, b"")
        for key, has_moved, value in ENTRY.iter_unpack(note):
            if (key, has_moved) == asked:
                return float(value)
        value = agreement(self.looks[[first, second]], may_have_moved)
        self.notes[name] = note + ENTRY.pack(*asked, value)
        self.changed.add(name)
        return value

    def save(self) -> None:
        NOTES.put({name: self.notes[name] for name in self.changed})


def _name_of(key: int) -> bytes:
    return b"agreements %d %d" % (LOOK_VERSION, key)
