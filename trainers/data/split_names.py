"""What people call their splits, in folders and in tables."""

import re
from typing import Literal

SplitName = Literal["train", "test", "validation", "unlabelled"]
WORDS: dict[SplitName, str] = {
    "train": "train(ing)?",
    "test": "test(ing)?",
    "validation": "val(id(ation|ate)?)?|dev|eval(uation)?",
    "unlabelled": "pred(ict(ions?)?)?|unlabell?ed|inference",
}
NEVER_CLASSES = ("test", "testing", "val", "validation")  # `valid` has `invalid` beside it
_SUFFIX = "(set|data(set)?|images|imgs)?"


def split_named(name: str) -> SplitName | None:
    """Return the one split that a name mentions, as `seg_train` and `TestSet1` do."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [
        split
        for split, pattern in WORDS.items()
        if any(re.fullmatch(f"({pattern}){_SUFFIX}", word) for word in words)
    ]
    return found[0] if len(found) == 1 else None
