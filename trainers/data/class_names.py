"""When two names are those of one class."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from spaces.errors import InputError
from trainers.data.files import Files
from trainers.data.findings import Findings
from trainers.runtime.progress import log

# `unknown`, `other` and `none` are not here, as they are often meant as classes.
NO_CLASS = re.compile(
    "(no|not|un|to|tobe|without|missing)(label|sort|tag|annotat|classif|categori[sz]|assign)"
    "(s|e|y|ed|led|ged|ied|ions?)?(images|photos|data)?|na|nan|null"
)
# `no label` is a defect beside `torn label`, but not beside `label 1`.
LACKING_LABEL, NUMBERED = re.compile("(no|without|missing)labels?"), re.compile(r"label(\d+|.)")
# Among other codes, `NA` is Namibia, sodium or a syllable. An inspection's verdicts are no codes.
CODE = re.compile("(?!ok|ng|no)[a-z]{2}")
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def unlabelled_among(names: Collection[str]) -> list[str]:
    """Return the names that stand for no class, such as `no_label` and `unsorted`."""
    found = [name for name in names if any(map(NO_CLASS.fullmatch, _bare(name).split("/")))]
    meant = meant_as_classes(found, set(names).difference(found))
    return [name for name in found if name not in meant]


def meant_as_classes(marks: Iterable[str], classes: Collection[str]) -> set[str]:
    """Of the marks for a missing label, return those that are a class beside these others."""
    others = list(map(_bare, classes))
    are_of_labels = any("label" in name and not NUMBERED.fullmatch(name) for name in others)
    are_codes = 2 * sum(bool(CODE.fullmatch(name)) for name in others) > len(others)
    return {
        mark
        for mark in marks
        if (are_of_labels and LACKING_LABEL.fullmatch(_bare(mark)))
        or (are_codes and _bare(mark) == "na")
        or (NUMBER.fullmatch(mark) and _is_signed_scale(classes))
    }


def _is_signed_scale(classes: Collection[str]) -> bool:
    """`-1` is a class beside 1, or 0 and 1, or -2. Beside 0, 1 and 2 it marks a missing label."""
    numbers = [float(name) for name in classes if NUMBER.fullmatch(name)]
    return 0 < len(numbers) == len(classes) and (min(numbers) < 0 or max(numbers) <= 1)


def _bare(name: str) -> str:
    return re.sub("[-_ ]", "", class_key(name))


def class_key(name: str) -> str:
    """Return a name without what people do not mean: letter case, Unicode form and stray spaces."""
    return _tidy(unicodedata.normalize("NFD", name).casefold())


def merged_by_name(
    files: Files, known: Sequence[str] = (), findings: Findings | None = None
) -> dict[str, list[str]]:
    """Join the spellings of each class. It gets its `known` name, or its commonest spelling."""
    classes: dict[str, list[str]] = {}
    for name in known:
        classes.setdefault(class_key(name), []).append(name)
    spellings: dict[str, list[str]] = {}
    for name in sorted(files, key=lambda name: (-len(files[name]), name)):
        spellings.setdefault(class_key(name), []).append(_tidy(name))
    for key, names in spellings.items():
        if _are_letters(names):
            had = classes.setdefault(key, [])
            had += sorted(set(names).difference(map(_tidy, had)))
        else:
            classes.setdefault(key, names[:1])

    spelled = {name: _one_of(classes[class_key(name)], name) for name in files}
    merged: dict[str, list[str]] = {}
    for name, paths in files.items():
        merged.setdefault(spelled[name], []).extend(paths)
    if others := [name for name in files if _composed(spelled[name]) != _composed(name)]:
        note = (
            f"Other spellings of a class: {len(others)}. For example, {others[0]!r} is taken as "
            f"the class {spelled[others[0]]!r}."
        )
        (findings.notes.append if findings else log.info)(note)
    return merged


def _are_letters(spellings: Sequence[str]) -> bool:
    """`A` and `a` are two classes, and so are `letter A` and `letter a`."""
    differ_only_at_end = len(set(spellings)) > 1 and len({name[:-1] for name in spellings}) == 1
    return differ_only_at_end and not spellings[0][-2:-1].isalpha()


def _one_of(classes: Sequence[str], name: str) -> str:
    """A model may tell `A` from `a`. Then only the exact name says which is meant."""
    if name in classes:
        return name
    exact = [known for known in classes if _tidy(known) == _tidy(name)]
    if len(exact or classes) > 1:
        raise InputError(f"{name!r} could be {' or '.join(map(repr, classes))}. Rename it to one.")
    return (exact or classes)[0]


def _tidy(name: str) -> str:
    return "/".join(" ".join(part.split()) or part for part in _composed(name).split("/"))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
