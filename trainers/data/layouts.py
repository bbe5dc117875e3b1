"""Find the training and test images in a user's folder, or through a table of labels."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from spaces.errors import InputError
from trainers.data.class_names import class_key, unlabelled_among
from trainers.data.files import Files
from trainers.data.findings import Findings, Part
from trainers.data.label_table import (
    overrules_folders,
    read_table,
    table_in,
    tables_in,
)
from trainers.data.limits import MAX_CLASSES, MAX_IMAGES, require_at_most
from trainers.data.listing import folders_at, images_in, subfolders
from trainers.data.masks import is_mask_name, is_photo_name
from trainers.data.split_names import SplitName, split_named
from trainers.data.table_groups import read_groups

LISTS = "index_list"
TEST_FOLDERS = ("test", "val", "valid", "validation")
PHOTO_FOLDERS = ("images", "imgs", "photos")
TESTING: tuple[SplitName, ...] = ("test", "validation")  # the first that has labels is used


@dataclass(frozen=True)
class Found:
    root: Path  # session lists name images from here
    train: Files
    train_place: Path
    find_test: Callable[[], Files] = dict
    test_place: Path | str | None = None
    lists: Path | None = None
    groups: Mapping[str, int] = field(default_factory=dict)  # by file; test files, once found
    is_relabelled: bool = False  # since its groups were found


def find_images(path: Path, findings: Findings, depth: int = 1) -> Found:
    if path.is_file():
        return _in_table(path, findings)
    root = unwrapped(path, is_careful=findings.is_careful)
    inside = [root / name for name in subfolders(root, Findings())]
    lists = next((folder for folder in inside if folder.name.lower() == LISTS), None)
    splits = _split_folders([folder for folder in inside if folder != lists])
    train = _training_folder(root, splits)
    table = table_in(root, findings.is_careful)
    if table and inside and overrules_folders(table, train or root, findings):
        return _in_table(table, findings)
    if train and _is_labelled(train) and not (table and _lacks_classes(train)):
        return _in_split_folders(root, train, splits, lists, inside, findings, depth)
    if len(inside) - len(splits) < 2 and (table := table or _training_table(root)):
        return _in_table(table, findings)

    is_split = {"train", "test"} <= {folder.name.lower() for folder in splits}
    if train and (is_split or len(splits) == len(inside)):
        raise InputError(f"{train} has no class folders and no metadata.csv.{advice(root)}")
    tests = (f for f in splits if splits[f] in TESTING and subfolders(f, Findings()))
    if beside := next(tests, lists):
        raise InputError(f"{root} has no train/ folder beside {beside}.")
    return Found(root, _training_images(root, findings, depth), root)


def has_split_folders(folder: Path) -> bool:
    """Return whether it has train/ or the like, with classes inside."""
    root = unwrapped(folder)
    inside = [root / name for name in subfolders(root, Findings())]
    train = _training_folder(root, _split_folders(inside))
    return bool(train and _is_labelled(train))


def advice(root: Path) -> str:
    tables = [file.name for file in tables_in(root)]
    hint = f" If one of these holds the labels, give it as the dataset: {', '.join(tables)}."
    return hint if tables else ""


def class_folders(folder: Path, findings: Findings, part: Part, depth: int) -> dict[str, list[str]]:
    names = list(islice(folders_at(depth, folder, findings), MAX_CLASSES + 1))
    require_at_most(MAX_CLASSES, len(names), "classes", folder)
    found, images, unlabelled = {}, 0, unlabelled_among(names)
    for name in names:
        if files := list(images_in(str(folder / name), findings, part)):
            found[name] = files
            images += len(files)
            require_at_most(MAX_IMAGES, images, "images", folder)
        elif part == "train" and name not in unlabelled:
            is_harmless = (folder.parent / LISTS).is_dir()  # the lists say what is a class
            message = f"{folder / name} holds no images. Add some, or remove it."
            (findings.warn if is_harmless else findings.error)(
                "empty class", folder / name, message
            )
    return found


def unwrapped(folder: Path, classes: Collection[str] = (), is_careful: bool = True) -> Path:
    """Go down through folders that hold just one other, as unpacked archives do."""
    above = {folder.resolve()}
    while not table_in(folder, is_careful) and len(names := _photo_folders(folder)) == 1:
        inner = folder / names[0]
        if names[0] in classes or inner.resolve() in above or not _is_labelled(inner):
            break
        above.add((folder := inner).resolve())
    return folder


def wrapped_in(folder: Path, part: Part, classes: Collection[str]) -> Path | None:
    """Return its one subfolder, if that only holds the classes. Any other may be a new class."""
    if len(names := _photo_folders(folder)) != 1:
        return None
    name, splits = names[0], ("train",) if part == "train" else TEST_FOLDERS
    is_holder = name.lower() in (*PHOTO_FOLDERS, *splits) and name not in classes
    is_wrapper = name == folder.name or (is_holder and not table_in(folder))
    inner = folder / name
    is_below = inner.resolve() not in [folder.resolve(), *folder.resolve().parents]
    return inner if is_wrapper and is_below and subfolders(inner, Findings()) else None


def _training_table(folder: Path) -> Path | None:
    """Return its one `train.csv` or the like, as a competition's download has it."""
    tables = [file for file in tables_in(folder) if split_named(file.stem) == "train"]
    return tables[0] if len(tables) == 1 else None


def _photo_folders(folder: Path) -> list[str]:
    """Return its subfolders, or only `images` if the others are `masks` and the like."""
    names = subfolders(folder, Findings())
    others = [name for name in names if not is_mask_name(name)]
    return others if len(others) == 1 and is_photo_name(others[0]) else names


def _is_labelled(folder: Path) -> bool:
    return bool(table_in(folder) or subfolders(folder, Findings()))


def _lacks_classes(folder: Path) -> bool:
    return len(subfolders(unwrapped(folder), Findings())) < 2


def _split_folders(folders: Collection[Path]) -> dict[Path, SplitName]:
    """`bullet train` and `test tube` are classes, so such names count only where they prevail."""
    named = {folder: split for folder in folders if (split := split_named(folder.name))}
    is_one_kind = len(named) > 1 and len(set(named.values())) == 1  # steam train, freight train
    if 2 * len(named) >= len(folders) and not is_one_kind:
        return named
    return {f: split for f, split in named.items() if f.name.lower() in ("train", *TEST_FOLDERS)}


def _training_folder(root: Path, splits: Mapping[Path, SplitName]) -> Path | None:
    named = [folder for folder in splits if splits[folder] == "train"]
    labelled = list(filter(_is_labelled, named))
    plain = [folder for folder in labelled if folder.name.lower() == "train"]
    if len(labelled) > 1 and not plain:
        raise InputError(
            f"In {root}, each of {', '.join(folder.name for folder in labelled)} could be the "
            "training set. Rename one to train, or join them."
        )
    return next(iter(plain or labelled or named), None)


def _in_split_folders(
    root: Path,
    train_folder: Path,
    splits: Mapping[Path, SplitName],
    lists: Path | None,
    inside: Iterable[Path],
    findings: Findings,
    depth: int,
) -> Found:
    def preference(folder: Path) -> tuple[int, int]:
        return TESTING.index(splits[folder]), folder.name.lower() not in TEST_FOLDERS

    def find_test() -> Files:
        return (table or class_folders(test, findings, "test", depth)) if test else {}

    place = unwrapped(train_folder, is_careful=findings.is_careful)
    train = _training_images(place, findings, depth)
    known = {*train, *(name.partition("/")[0] for name in train)}  # nested ones by their top folder
    explained, test, table = {train_folder, lists}, None, None
    for folder in sorted((f for f in splits if splits[f] in TESTING), key=preference):
        explained.add(folder)
        inner = unwrapped(folder, known, findings.is_careful)
        file = table_of(inner, findings)
        table = _only_split(file, findings, "test") if file else None
        if _has_labels(subfolders(inner, Findings()) if table is None else table, known):
            test = inner
            break
        findings.notes.append(f"The images in {folder} have no labels, so they are set aside.")
    for folder in sorted(set(inside) - explained):
        if splits.get(folder) == "unlabelled":
            findings.notes.append(f"The images in {folder} are for prediction, and are set aside.")
        else:
            used = " and ".join(str(folder.relative_to(root)) for folder in (place, test) if folder)
            findings.warn("unused folder", folder, f"{folder} is not used, but only {used}.")
    if unused := table_in(root):
        _report_unused_table(unused, place, findings)
    if place != root / "train" or (test and test not in map(root.joinpath, TEST_FOLDERS)):
        tested = f", and the test images in {test}" if test else ""
        findings.notes.append(f"The training images are in {place}{tested}.")
    return Found(root, train, place, find_test, test, lists)


def _in_table(file: Path, findings: Findings) -> Found:
    table = read_table(file, findings)
    train = table.get("train", {})
    tested = next((split for split in TESTING if _has_labels(table.get(split, ()), train)), None)
    for split in sorted(table.keys() - {"train", tested}):
        if split in TESTING and _has_labels(table[split], train):
            findings.warn("unused rows", file, f"The {split} rows of {file} are not used.")
        else:
            findings.notes.append(f"The {split} rows of {file} have no labels, and are set aside.")
    if not tested:
        for other in tables_in(file.parent):
            if other != file and split_named(other.stem) in TESTING:
                findings.notes.append(
                    f"{other} is not read. To test on its rows, add them to {file.name}, with a "
                    "column 'split'."
                )
        return Found(file.parent, train, file)
    return Found(file.parent, train, file, lambda: table[tested], f"the {tested} rows of {file}")


def _has_labels(names: Collection[str], classes: Collection[str]) -> bool:
    """One name that is no class, such as `images` or `unknown`, is only a placeholder."""
    return len(names) > 1 or not set(map(class_key, names)).isdisjoint(map(class_key, classes))


def _training_images(folder: Path, findings: Findings, depth: int) -> Files:
    if table := table_of(folder, findings):
        return _only_split(table, findings, "train")
    return class_folders(folder, findings, "train", depth)


def table_of(folder: Path, findings: Findings) -> Path | None:
    """Return a folder's table of labels, unless its subfolders are the classes."""
    table = table_in(folder, findings.is_careful)
    for split in (folder, folder.parent) if findings.is_careful and not table else ():
        if split_named(split.name) and (of_whole := table_in(split.parent)):
            read_groups(of_whole, findings)
    if (
        table
        and len(subfolders(folder, Findings())) > 1
        and not overrules_folders(table, folder, findings)
    ):
        _report_unused_table(table, folder, findings)
        return None
    return table


def _report_unused_table(table: Path, used: Path, findings: Findings) -> None:
    message = f"The classes are those in {used}. To go by {table} instead, give that file"
    findings.warn("unused table", table, f"{message} as the dataset.")
    if findings.is_careful:
        read_groups(table, findings)


def _only_split(file: Path, findings: Findings, split: SplitName) -> Files:
    table = read_table(file, findings, split)
    if len(table) > 1:
        raise InputError(f"{file} has rows of several splits. Give that file as the dataset.")
    return next(iter(table.values()))
