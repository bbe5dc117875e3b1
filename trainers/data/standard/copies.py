"""Find a local copy of a benchmark or of its session lists, or download one."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from spaces.errors import InputError
from trainers.data.archives import unpacked
from trainers.data.cache_folder import DATASETS, building, cache_folder
from trainers.data.session_lists import list_files
from trainers.data.text_file import read_lines
from trainers.runtime.progress import log

LISTS_URL = (
    "https://raw.githubusercontent.com/icoz69/CEC-CVPR2021/"
    "3a5d335f19349aa2e5fa75c88aa2c701b6e5513d/data/index_list"
)
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Archive:
    name: str
    url: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Lists:
    """The session lists of Tao et al. (CVPR 2020), as CEC's authors distribute them."""

    dataset: str
    sessions: int
    sha256: str  # of all their lines
    tables: Sequence[tuple[str, str]] = ()  # further files, each with its checksum

    def are_standard(self, folder: Path) -> bool:
        return checksum(list_files(folder)) == self.sha256


@dataclass(frozen=True)
class SearchPaths:
    """Where to look, and whether to download what is not there. Workers never download."""

    folders: Sequence[Path]
    may_download: bool

    def find(self, names: Sequence[str], is_copy: Callable[[Path], bool]) -> Path | None:
        """In a place, or up to two folders of these names below it: copies are often nested."""
        return next(filter(is_copy, self._candidates(names)), None)

    def obtain(
        self, names: Sequence[str], is_copy: Callable[[Path], bool], archives: Sequence[Archive]
    ) -> Path:
        if found := self.find(names, is_copy):
            return found
        local = (
            folder / archive.name for folder in self._candidates(names) for archive in archives
        )
        wanted = archives[0]
        if not (file := next(filter(Path.is_file, local), None)):
            file = downloads() / wanted.name
            if not (wanted.url and self.may_download):
                raise InputError(
                    f"There is no copy of {names[0]} in {', '.join(map(str, self.folders))}. "
                    f"Put {wanted.url or wanted.name} into {downloads()}, or give --data-root."
                )
            download(wanted.url, file, wanted.sha256)
        if found := SearchPaths([unpacked(file, downloads())], False).find(names, is_copy):
            return found
        raise InputError(f"{file} does not hold {names[0]}. Remove it.")

    def find_lists(self, lists: Lists, copy: Path) -> Path | None:
        near = [copy, *copy.parents[:2], *self.folders]
        folders = [place / "index_list" / lists.dataset for place in near] + [copy / "index_list"]
        return next((folder for folder in folders if (folder / "session_1.txt").is_file()), None)

    def obtain_lists(self, lists: Lists, copy: Path) -> Path:
        return self.find_lists(lists, copy) or self.fetch_lists(lists)

    def fetch_lists(self, lists: Lists) -> Path:
        folder, url = downloads() / "index_list" / lists.dataset, f"{LISTS_URL}/{lists.dataset}"
        names = [f"session_{n + 1}.txt" for n in range(lists.sessions)] + list(dict(lists.tables))
        remedy = f"Put {', '.join(names)} from {url}/ into {folder}."
        if not (self.may_download or folder.exists()):
            raise InputError(f"The session lists of {lists.dataset} are not here. {remedy}")
        with building(folder) as is_ours:
            if is_ours:
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                for name in names:
                    download(f"{url}/{name}", partial / name, dict(lists.tables).get(name), remedy)
                if not lists.are_standard(partial):
                    raise InputError(
                        f"The downloaded session lists have a wrong checksum. {remedy}"
                    )
                partial.rename(folder)
        return folder

    def _candidates(self, names: Sequence[str]) -> Iterator[Path]:
        for place in self.folders:
            yield place
            for name in names:
                yield from (place / name / inner for inner in ("", *names))


def downloads() -> Path:
    return cache_folder() / DATASETS


def checksum(files: Sequence[Path]) -> str:
    """Of their lines, so that a copy saved on Windows still passes."""
    lines = (line.replace("\\", "/") + "\n" for file in files for _, line in read_lines(file))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def download(url: str, file: Path, sha256: str | None, remedy: str | None = None) -> None:
    """The file appears only once it is whole and checked."""
    import pooch

    def fetch(url: str, partial: str, _: object) -> None:
        pooch.HTTPDownloader(progressbar=file.suffix != ".txt", timeout=TIMEOUT_SECONDS)(
            url, partial, None
        )
        with Path(partial).open("rb") as arrived:
            if arrived.read(512).lstrip().startswith(b"<"):
                raise OSError("a web page arrived in its place")

    log.info("Downloading %s", url)
    pooch.get_logger().disabled = True
    remedy = remedy or f"Try again, or download it yourself to {file}."
    with building(file) as is_ours:
        try:
            if is_ours:
                pooch.retrieve(url, sha256, file.name, file.parent, downloader=fetch)
        except ValueError:
            raise InputError(f"What arrived from {url} has a wrong checksum. {remedy}") from None
        except OSError as error:
            cause = str(error).partition(" (Caused by")[0]
            raise InputError(f"Cannot download {url}: {cause}. {remedy}") from None
