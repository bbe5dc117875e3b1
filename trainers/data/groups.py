"""Which of a user's files show one scene. Such a group is never on both sides of a split."""

from dataclasses import replace
from functools import cache

import numpy as np

from spaces.errors import InputError
from spaces.experiment import NO_GROUPS, PICTURES
from trainers.data.files import NO_GROUP, Files
from trainers.data.findings import Findings
from trainers.data.hold_out import IF_WRONG
from trainers.data.layouts import Found
from trainers.data.pictures import Pictures, labelled

SEEN_IN_TRAINING = "test images that show the scene of a training image"


def grouped(found: Found, rule: str, findings: Findings) -> Found:
    """Find the files' groups, and leave out the test images that share one with training."""
    if rule == NO_GROUPS:
        return found
    groups = dict(found.groups) or _of_training(found.train, rule, findings)
    if found.is_relabelled:
        fixed = Pictures.of([i for i in labelled(found.train) if i[0] in groups], rule, findings)
        joined = fixed.regrouped(np.array([groups[file] for file in fixed.files]))
        groups.update(zip(fixed.files, joined.tolist(), strict=True))

    @cache
    def find_test() -> Files:
        classes = found.find_test()
        files = [file for file, _ in labelled(classes)]
        if all(file in groups for file in files):
            return classes  # a study has recorded them
        readable = [image for image in labelled(found.train) if image[0] in groups]
        train, test = (Pictures.of(of, rule, findings) for of in (readable, labelled(classes)))
        known = np.array([groups[file] for file in train.files])
        ours, theirs = train.with_later(known, test, findings)
        groups.update(dict.fromkeys(files, NO_GROUP))
        groups.update(zip(test.files, theirs.tolist(), strict=True))
        seen = {test.files[row] for row in np.flatnonzero(np.isin(theirs, ours))}
        if seen and len(seen) == len(test.files):
            raise InputError(
                f"Every image in {found.test_place} shows the scene of a training image, so none "
                f"can test anything. Give other test images. {IF_WRONG}"
            )
        findings.skipped[SEEN_IN_TRAINING] += len(seen)
        unseen = {name: [f for f in of if f not in seen] for name, of in classes.items()}
        return {name: of for name, of in unseen.items() if of}

    return replace(found, groups=groups, find_test=find_test)


def _of_training(classes: Files, rule: str, findings: Findings) -> dict[str, int]:
    train = Pictures.of(labelled(classes), rule, findings)
    if not train.files:
        return {}
    train.require_stated()
    for doubt in train.unclear_groups(findings):
        findings.error("unclear groups", "", f"{doubt} or give --groups {PICTURES}.")
    groups = train.groups(findings)
    if (count := len(np.unique(groups))) < len(groups):
        findings.notes.append(
            f"The {len(groups)} images form {count} groups, each of one scene. "
            "No group is on both sides of a split."
        )
    return dict(zip(train.files, groups.tolist(), strict=True))
