"""Unpack a zip or tar archive into the cache, once, and as nothing but folders and plain files."""

import gzip
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from spaces.errors import InputError
from trainers.data import limits
from trainers.data.cache_folder import building, size_limit
from trainers.data.listing import as_text
from trainers.data.unpacked_folders import UNUSED_SHARE, drop_unused, reserved_folder
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.progress import log

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
CLASHING_NAMES = (FileExistsError, NotADirectoryError, IsADirectoryError)
ENCRYPTED, UTF8_NAME = 0x1, 0x800  # a zip member's flags
MAX_MEMBERS = 2 * limits.MAX_IMAGES  # macOS adds a hidden file for each

_archives: dict[Path, Path] = {}  # that this process has opened, by their folders


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and os.path.isfile(path)  # noqa: PTH113


def through_archive(path: Path) -> Path:
    """Return where `photos.zip` or `photos.zip/train.csv` is unpacked, or any other path itself."""
    archive = next(filter(is_archive, (path, *path.parents)), None)
    return unpacked(archive) / path.relative_to(archive) if archive else path


def as_packed(file: str) -> str:
    """Name an unpacked file as `/data/photos.zip/1.jpg`, which outlasts its place in the cache."""
    for folder, archive in _archives.items():
        if Path(file).is_relative_to(folder):
            return str(archive / Path(file).relative_to(folder))
    return file


def unpacked(archive: Path, into: Path | None = None) -> Path:
    """Return the folder that has its contents. The cache never drops one that is made `into`."""
    stat = archive.stat()
    name = f"{archive.name}-{stat.st_size}-{stat.st_mtime_ns}"
    archive.open("rb").close()  # so that this failure is not blamed on the cache
    folder = into / name if into else reserved_folder(archive, name)
    _archives[folder.absolute()] = Path(os.path.abspath(archive))  # noqa: PTH100 (keeps links)
    with building(folder) as is_ours:
        if is_ours:
            log.info("Unpacking %s", archive)
            drop_unused(keep_bytes=int(UNUSED_SHARE * size_limit()))
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir()
                extract = _extract_zip if archive.suffix.lower() == ".zip" else _extract_tar
                extract(archive, partial)
                partial.rename(folder)
            except (*DAMAGE, *CLASHING_NAMES, EOFError, UnicodeError):
                raise InputError(
                    f"{archive} is damaged, cut off or not an archive. Replace it."
                ) from None
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def _extract_zip(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as packed:
            members = packed.infolist()  # zipfile reads no more of one than its stated size
            _check_size(archive, len(members), sum(member.file_size for member in members))
            for member in heartbeat.over(members):
                if member.flag_bits & ENCRYPTED:
                    raise InputError(f"{archive} has a password. Unpack it yourself.")
                name = _name_of(archive, member)
                with packed.open(member) as content:
                    _write(archive, folder, name, None if name.endswith("/") else content)
    except NotImplementedError as error:
        raise InputError(f"Cannot unpack {archive}: {error}. Unpack it yourself.") from None


def _name_of(archive: Path, member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if member.flag_bits & UTF8_NAME or member.filename != member.orig_filename:
        return name
    # macOS and Linux write UTF-8 without saying so. Windows writes its own country's encoding.
    name = name.encode("cp437").decode(errors="surrogateescape")
    folder = name.rpartition("/")[0]
    if as_text(folder) != folder:
        raise InputError(
            f"In {archive}, the name of the folder {as_text(folder)} is not UTF-8. Unpack it "
            "yourself, on the system that packed it."
        )
    return name


def _extract_tar(archive: Path, folder: Path) -> None:
    """tarfile's own filters need Python 3.11.4."""
    written = 0
    with tarfile.open(archive) as tar:
        for count, member in enumerate(heartbeat.over(tar), 1):
            _check_size(archive, count, written + member.size)
            try:
                if member.isdev():
                    raise KeyError(member.name)
                content = tar.extractfile(member)  # of a link, that of the member that it names
            except (KeyError, RecursionError):
                raise _leads_outside(archive, member.name) from None
            written += _write(archive, folder, member.name, content)
        while tar.fileobj.read(2**20):  # gzip checks its sum only at the very end
            written += 2**20
            _check_size(archive, 0, written)


def _write(archive: Path, folder: Path, name: str, content: IO[bytes] | None) -> int:
    """Make a file, or without content a folder. Return its size."""
    path = Path(name.lstrip("/"))
    if ".." in path.parts:
        raise _leads_outside(archive, name)
    limits.require_at_most(limits.MAX_DEPTH, len(path.parts) - 1, "levels of folders", archive)
    (folder / (path.parent if content else path)).mkdir(parents=True, exist_ok=True)
    if not content:
        return 0
    with (folder / path).open("wb") as file:
        shutil.copyfileobj(content, file)
        return file.tell()


def _check_size(archive: Path, members: int, size: int) -> None:
    limits.require_at_most(MAX_MEMBERS, members, "files", archive)
    plausible = max(limits.MAX_FILE_BYTES, limits.MAX_PACKING_RATIO * archive.stat().st_size)
    if size > (limit := min(limits.MAX_UNPACKED_BYTES, plausible)):
        raise InputError(
            f"{archive} unpacks to more than {limit / 10**9:.0f} GB, which is the limit for an "
            "archive of its size. If you trust it, unpack it yourself."
        )


def _leads_outside(archive: Path, name: str) -> InputError:
    return InputError(f"{archive} holds {name}, which leads outside it. Replace it.")
