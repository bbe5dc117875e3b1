"""The scenes of images that are to be scored, and which of them a model was fitted on."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spaces.errors import InputError
from spaces.experiment import NO_GROUPS
from trainers.data.findings import Findings
from trainers.data.pictures import Pictures
from trainers.model.file import Card
from trainers.model.private_file import read_private
from trainers.runtime.progress import log

Truth = Mapping[str, str]  # each file's class


@dataclass(frozen=True)
class Scenes:
    groups: Mapping[str, int]  # by file, where they were looked for
    seen: set[str] | None  # the files whose scene the model knows; None if that cannot be told
    # Those that it learned from a report's mistakes. They are not among `seen`, as without them
    # only the easy images would be left.
    learned_mistakes: Set[str] = frozenset()


def scenes_of(file: Path, card: Card, truth: Truth, rule: str | None, findings: Findings) -> Scenes:
    own_rule = card.experiment.groups
    rule = rule or own_rule
    if rule == NO_GROUPS:
        return Scenes({}, None)
    scored, known = Pictures.of(list(truth.items()), rule, findings), None
    if rule != own_rule:
        scored.require_stated()
    if doubts := scored.unclear_groups(findings):
        raise InputError(*(f"{doubt}." for doubt in doubts))
    if card.experiment.one_task and own_rule != NO_GROUPS:
        try:
            known = read_private(file)
        except InputError:
            log.info("Without its private file, scenes that %s knows cannot be left out.", file)
    if not (known and scored.files):
        groups = scored.groups(Findings()).tolist() if scored.files else []
        return Scenes(dict(zip(scored.files, groups, strict=True)), None)
    pictures = known.pictures(card.class_names, rule)
    ours, theirs = pictures.with_later(known.groups, scored, Findings())
    seen = {scored.files[row] for row in np.flatnonzero(np.isin(theirs, ours))}
    is_mistake = np.isin(scored.looks["key"], pictures.looks["key"][known.is_from_a_report])
    mistakes = {scored.files[row] for row in np.flatnonzero(is_mistake)}
    if len(seen) == len(scored.files):  # then none of them tests it
        mistakes.clear()
    return Scenes(dict(zip(scored.files, theirs.tolist(), strict=True)), seen - mistakes, mistakes)
