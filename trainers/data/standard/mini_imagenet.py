"""miniImageNet (Vinyals et al., 2016). ImageNet's terms allow no download here."""

import csv
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from spaces.errors import InputError
from spaces.experiment import IMAGENET_CHANNELS, DataOptions
from spaces.fscil import MINI_IMAGENET
from trainers.data.dataset import Dataset
from trainers.data.decoding import Layout
from trainers.data.files import FileSplit, load_files
from trainers.data.findings import Findings
from trainers.data.listing import file_name, images_in
from trainers.data.session_lists import plain_path, read_sessions
from trainers.data.standard.copies import Archive, Lists, SearchPaths, checksum
from trainers.data.text_file import read_lines

NAMES = ("mini_imagenet", "miniimagenet", "mini-imagenet", "MINI-ImageNet")
ARCHIVES = (Archive("miniimagenet.tar"),)
LISTS = Lists(
    "mini_imagenet",
    9,
    "9fbb1b741dc1efa399df23abd430be1cffe28271dd9b88f24d476c5915f56d70",
    tables=(
        ("train.csv", "6e1b0901693e2e872d8b72c311dda2afd05da93e6ca2cc16b5f742be4b18c2fc"),
        ("test.csv", "02516c97275c6f28a9f088cf1e67bfda0081c9ebbf28d6de5216a09f8f656b0c"),
    ),
)
SIDE = 84
Table = dict[str, str]  # file name → class


def is_copy(folder: Path) -> bool:
    """Flat, as CEC's archive, or by class, as mini-imagenet-tools writes it."""
    patterns = ("images/n" + "[0-9]" * 16 + ".*", "train/n[0-9]*/n" + "[0-9]" * 16 + ".*")
    return any(next(folder.glob(pattern), None) for pattern in patterns)


def load(search_paths: SearchPaths, options: DataOptions, findings: Findings) -> Dataset:
    copy = search_paths.obtain(NAMES, is_copy, ARCHIVES)
    lists = search_paths.obtain_lists(LISTS, copy)
    found = _find_tables([lists, copy / "split"]) or _find_tables([search_paths.fetch_lists(LISTS)])
    if not found:
        raise InputError(
            f"The tables in {search_paths.fetch_lists(LISTS)} are not FSCIL's. Remove them."
        )
    tables, train, test = found
    folders = [
        folder for part in ("images", "train", "val", "test") if (folder := copy / part).is_dir()
    ]
    files = (images_in(str(folder), findings) for folder in folders)
    paths = {file_name(file): file for in_folder in files for file in in_folder}

    def path(name: str) -> str:
        return paths.get(name, f"{folders[0]}/{name}")  # decoding names a missing one

    def by_class(table: Table) -> dict[str, list[str]]:
        files = defaultdict(list)
        for name in sorted(table):
            files[table[name]].append(path(name))
        return files

    entries = {name: (wordnet_id, path(name)) for name, wordnet_id in train.items()}
    sessions = read_sessions(lists, entries, findings, lambda line: file_name(plain_path(line)))
    split = FileSplit(by_class(train), sessions, lambda: by_class(test), copy)
    dataset = load_files(split, options, findings, Layout.for_photos(options.image_size or SIDE))
    is_whole = all(checksum([tables / name]) == sha256 for name, sha256 in LISTS.tables)
    defaults = {
        "backbone": "resnet18",
        "epochs": 300,
        "centre_crop": True,
        "squash": True,
        "channels": IMAGENET_CHANNELS,
        "standard_dataset": "mini_imagenet",
        "standard_split": is_whole and not options.skip_bad and LISTS.are_standard(lists),
    }
    return replace(dataset, defaults={**dataset.defaults, **defaults}, published=MINI_IMAGENET)


def _find_tables(folders: list[Path]) -> tuple[Path, Table, Table] | None:
    """Few-shot learning's tables have the same names, but give the test set other classes."""
    for folder in folders:
        if all((folder / name).is_file() for name, _ in LISTS.tables):
            train, test = (_table(folder / name) for name, _ in LISTS.tables)
            if set(train.values()) == set(test.values()):
                return folder, train, test
    return None


def _table(file: Path) -> Table:
    rows = csv.DictReader(line for _, line in read_lines(file))
    if not {"filename", "label"} <= set(rows.fieldnames or ()):
        raise InputError(f"{file} must begin with the line: filename,label")
    return {row["filename"]: row["label"] for row in rows}
