"""Caltech-UCSD Birds-200-2011 (Wah, Branson, Welinder, Perona and Belongie)."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from spaces.errors import InputError
from spaces.experiment import IMAGENET_CHANNELS, DataOptions
from spaces.fscil import CUB200
from spaces.shared import SharedSettings
from trainers.data.dataset import Dataset
from trainers.data.decoding import Layout
from trainers.data.files import FileSplit, load_files
from trainers.data.findings import Findings
from trainers.data.session_lists import plain_path, read_sessions
from trainers.data.standard.copies import Archive, Lists, SearchPaths
from trainers.data.text_file import read_lines

NAMES = ("cub200", "CUB_200_2011")
ARCHIVES = (
    Archive(
        "CUB_200_2011.tgz",
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
    ),
)
LISTS = Lists("cub200", 11, "b357013347063690d9a56bcc901c757249629f6541dc8dab9ed3b8d470b25e8e")
SIDE, TEST_IMAGES = 224, 5794


def is_copy(folder: Path) -> bool:
    return (folder / "train_test_split.txt").is_file() and (folder / "images").is_dir()


def load(search_paths: SearchPaths, options: DataOptions, findings: Findings) -> Dataset:
    """By images.txt and not by the folders, where some copies have extra files."""
    copy = search_paths.obtain(NAMES, is_copy, ARCHIVES)
    lists = search_paths.obtain_lists(LISTS, copy)
    is_train = _table(copy / "train_test_split.txt")
    train: dict[str, list[str]] = defaultdict(list)
    test: dict[str, list[str]] = defaultdict(list)
    entries = {}
    for number, path in _table(copy / "images.txt").items():
        name, file = path.partition("/")[0], f"{copy}/images/{path}"
        (train if is_train.get(number) == "1" else test)[name].append(file)
        if is_train.get(number) == "1":
            entries[path] = (name, file)

    sessions = read_sessions(lists, entries, findings, lambda s: plain_path(s).split("images/")[-1])
    layout = Layout.for_photos(options.image_size or SIDE)
    dataset = load_files(FileSplit(train, sessions, lambda: test, copy), options, findings, layout)
    is_whole = sum(map(len, test.values())) == TEST_IMAGES and not options.skip_bad
    defaults = {
        "backbone": "resnet18",
        "epochs": 400,
        "centre_crop": True,
        "weights": "imagenet",
        "channels": IMAGENET_CHANNELS,
        "standard_dataset": "cub200",
        "standard_split": is_whole and LISTS.are_standard(lists),
    }
    shared = SharedSettings(lr=0.001, batch_size=64)
    return replace(
        dataset, defaults={**dataset.defaults, **defaults}, shared=shared, published=CUB200
    )


def _table(file: Path) -> dict[str, str]:
    table = {}
    for number, line in read_lines(file):
        if len(cells := line.split(maxsplit=1)) != 2:
            raise InputError(f"{file}, line {number}: {line!r} is not an id and a value.")
        table[cells[0]] = plain_path(cells[1])
    return table
