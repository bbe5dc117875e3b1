"""Corrected labels: tables of `path,label` that overrule a dataset's own, and change no file.

An image is known by its file's content, so a fix holds for each copy of it.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from spaces.errors import InputError
from trainers.data.class_names import merged_by_name
from trainers.data.files import Files
from trainers.data.folder import classes_in
from trainers.data.listing import as_text
from trainers.data.manifest import hashes_of, relabelled, used_files
from trainers.runtime.progress import log

Tables = Sequence[str | Path]


def fixed_files(files: Files, tables: Tables, known: Collection[str]) -> Files:
    if not tables:
        return files
    hashes, fixed = hashes_of(files), dict[str, list[str]]()
    label_of = _labels_by_hash(tables, [*dict.fromkeys([*known, *files])], set(hashes.values()))
    for name, of_class in files.items():
        for file in of_class:
            fixed.setdefault(label_of.get(hashes[file], name), []).append(file)
    return fixed


def former_labels(files: Files, fixed: Files) -> dict[str, str]:
    """Return the class that each corrected file had."""
    now = {file: name for name, of_class in fixed.items() for file in of_class}
    return {
        file: name for name, of_class in files.items() for file in of_class if now[file] != name
    }


def fixed_manifest(manifest: bytes | None, tables: Tables) -> bytes | None:
    if not tables:
        return manifest
    if not manifest:
        raise InputError("--fixes is for your own images. Leave it out.")
    classes = used_files(manifest)
    hashes = {content for files in classes.values() for _, content in files}
    return relabelled(manifest, _labels_by_hash(tables, list(classes), hashes))


def relabelled_rows(
    found: bytes | None, fixed: bytes | None, names: Sequence[str]
) -> list[tuple[int, int]]:
    """List the images whose new label a model of the folder's own labels could have suggested.

    Each comes with its former label, or with its new one if that class is gone. `found` and
    `fixed` are manifests, and `names` the classes of the second one's dataset.
    """
    assert found
    assert fixed
    before, after = used_files(found), used_files(fixed)
    was_of = {file: name for name, files in before.items() for file in files}
    label_of = {as_text(name): label for label, name in enumerate(names)}
    rows = ((name, was_of.get(file)) for name in label_of for file in after[name])
    return [
        (row, label_of.get(was or name, label_of[name]))
        for row, (name, was) in enumerate(rows)
        if name in before and name != was
    ]


def _labels_by_hash(tables: Tables, known: Sequence[str], present: set[str]) -> dict[str, str]:
    """A later table overrules an earlier one."""
    label_of: dict[str, str] = {}
    for table in tables:
        names = [*dict.fromkeys([*known, *label_of.values()])]
        classes = merged_by_name(classes_in(Path(table), known=names), names)
        hashes, labels = hashes_of(classes), dict[str, str]()
        for name, files in classes.items():
            for file in files:
                if not hashes[file]:
                    raise InputError(f"{table} names {file}, which cannot be read.")
                if labels.setdefault(hashes[file], name) != name:
                    raise InputError(f"{table} gives {file} and a copy of it different labels.")
        others = [file for file, content in hashes.items() if content not in present]
        if len(others) == len(hashes):
            raise InputError(f"{table} corrects none of these images. It names {others[0]}.")
        if others:
            message = "Warning: %s names other images, which are left out: %d, such as %s."
            log.warning(message, table, len(others), others[0])
        log.info("Images that take their label from %s: %d.", table, len(hashes) - len(others))
        label_of |= labels
    return label_of
