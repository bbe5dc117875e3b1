"""Rename, merge and forget a model's classes. A fit's head must be fitted again afterwards."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spaces.errors import InputError, require_known
from trainers.data.class_names import class_key, merged_by_name
from trainers.data.files import Files
from trainers.data.listing import as_text
from trainers.model.file import Card, TrainedModel
from trainers.model.known import NO_LABEL
from trainers.runtime.progress import log
from trainers.runtime.results import DecisionRule


@dataclass(frozen=True)
class ClassEdits:
    renamed: Mapping[str, str]  # the new names, by the old ones
    forgotten: Sequence[str]

    @classmethod
    def parse(
        cls, rename: Iterable[str] | Mapping[str, str], forget: Iterable[str], known: Sequence[str]
    ) -> Self:
        """Take a mapping as it is, and read a list of OLD=NEW."""
        pairs = (
            rename.items() if isinstance(rename, Mapping) else [_split(e, known) for e in rename]
        )
        forgotten = list(dict.fromkeys(_class_named(name, known) for name in forget))
        wanted: dict[str, str] = {}
        for given, new in pairs:
            old = _class_named(given, known)
            if not new.strip():
                raise InputError(f"--rename gives {old!r} an empty name. Give OLD=NEW.")
            if old in forgotten or wanted.setdefault(old, new) != new:
                raise InputError(f"{old!r} is named twice. Rename it once, or forget it.")
        names, renamed = [name for name in known if name not in {*wanted, *forgotten}], {}
        for old, new in wanted.items():  # another spelling of a name that stays is that name
            (renamed[old],) = merged_by_name({as_text(new): ()}, names)
            names = list(dict.fromkeys([*names, renamed[old]]))
        if len(names) < 2:
            raise InputError("That would leave the model fewer than two classes.")
        return cls(renamed, forgotten)

    def __bool__(self) -> bool:
        return bool(self.renamed or self.forgotten)

    def on_model(self, model: TrainedModel) -> TrainedModel:
        before, known = model.card.class_names, model.known
        after = {n: self.renamed.get(n, n) for n in before if n not in self.forgotten}
        number_of = {name: label for label, name in enumerate(dict.fromkeys(after.values()))}
        if known:
            numbers = [number_of[after[name]] if name in after else NO_LABEL for name in before]
            known = known.renumbered(np.array(numbers))
        elif len(number_of) < len(before):
            raise InputError(
                "Only a model of `search fit` can forget or merge classes. Train this one again."
            )
        former = model.card.renamed | {_digest(old): old for old in self.renamed}
        renamed = {digest: after[name] for digest, name in former.items() if name in after}
        card = model.card.model_copy(update={"class_names": tuple(number_of), "renamed": renamed})
        return replace(model, card=card, known=known).with_rule(_renamed_rule(card.rule, after))

    def on_files(self, files: Files) -> Files:
        """Give images that are still filed under an old name the new one."""
        edited: dict[str, list[str]] = {}
        for name, of_class in files.items():
            if name in self.forgotten:
                raise InputError(
                    f"{name!r} is to be forgotten, but {of_class[0]} would teach it again. Leave "
                    "its images out, or learn them with a second command."
                )
            edited.setdefault(self.renamed.get(name, name), []).extend(of_class)
        return edited


def present_name(card: Card, name: str) -> str:
    """Return the class that this name has become, or the name itself."""
    now = card.renamed.get(_digest(name))
    return now if now in card.class_names and name not in card.class_names else name


def under_present_names(card: Card, files: Files) -> Files:
    """Folders and tables often keep a name that an earlier command has changed in the model."""
    present: dict[str, list[str]] = {}
    for name, of_class in files.items():
        if (now := present_name(card, name)) != name:
            log.info("The images of %r count as %r, to which the model has renamed it.", name, now)
        present.setdefault(now, []).extend(of_class)
    return present


def _digest(name: str) -> str:
    return hashlib.sha256(class_key(name).encode(errors="surrogateescape")).hexdigest()


def _renamed_rule(rule: DecisionRule | None, after: Mapping[str, str]) -> DecisionRule | None:
    if not rule:
        return None
    positive = dict.fromkeys(after[name] for name in rule.positive if name in after)
    for old, new in after.items():
        if new in positive and old not in rule.positive:
            raise InputError(
                f"{new!r} would join a positive class with another one, so the model's rule could "
                "not tell whether to catch it. Run `search fit --positive` on the merged classes."
            )
    return replace(rule, positive=tuple(positive))


def _split(entry: str, known: Sequence[str]) -> tuple[str, str]:
    """A name may hold = too, so split after the longest one that is a class."""
    splits = [(entry[:at], entry[at + 1 :]) for at, sign in enumerate(entry) if sign == "="]
    if not splits:
        raise InputError(f"--rename takes OLD=NEW, not {entry!r}.")
    keys = set(map(class_key, known))
    return next((pair for pair in reversed(splits) if class_key(pair[0]) in keys), splits[0])


def _class_named(given: str, known: Sequence[str]) -> str:
    (name,) = merged_by_name({given: ()}, known)
    require_known("class", name, known)
    return name
