"""Files that commands write. Each is written under a hidden name, and renamed once it is whole."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from spaces.errors import InputError


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Name the file in any error, since a full disk's error does not."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def require_new(file: Path) -> None:
    """Refuse a file that exists or cannot be written, before any work is done for it."""
    if os.path.lexists(file):
        raise InputError(f"{file} exists. Remove it, or give another name.")
    with writing(file):
        tempfile.TemporaryFile(dir=file.parent).close()


def write_whole(file: Path, content: bytes) -> None:
    """Write a new file."""
    with _new_file(file, content):
        pass


def write_with_private(file: Path, content: bytes, names: Iterable[Path], private: bytes) -> Path:
    """Write a new file, which appears only once a second one for its owner alone is there.

    That one gets the first of `names` that is free, or that has this content already.
    """
    with _new_file(file, content):
        for name in names:
            if not os.path.lexists(name):
                with _new_file(name, private, mode=0o600):
                    break
            with suppress(OSError):
                if name.is_file() and name.read_bytes() == private:
                    break
    return name


def write_through(save: Callable[[Path], None], file: Path) -> list[Path]:
    """Let a library write a new file. Return the files that it has put beside it."""
    with writing(file), tempfile.TemporaryDirectory(prefix=".search-", dir=file.parent) as hidden:
        save(main := Path(hidden) / file.name)
        others = sorted(set(Path(hidden).iterdir()) - {main})
        for draft in others:
            require_new(file.with_name(draft.name))
        for draft in (*others, main):
            with draft.open("rb") as opened:
                os.fsync(opened.fileno())
            _give_name(draft, file.with_name(draft.name))
    return [file.with_name(draft.name) for draft in others]


def write_together(files: Mapping[Path, bytes], obsolete: Iterable[Path]) -> None:
    """Write or replace files, with their folders. Nothing changes until all are on the disk."""
    with ExitStack() as undo:
        drafts = {}
        for file, content in files.items():
            with writing(file):
                for folder in reversed(file.parents):
                    if not folder.is_dir():
                        folder.mkdir(exist_ok=True)
                        undo.callback(_try, folder.rmdir)
                drafts[file] = _draft(file, content, undo)
        for file, draft in drafts.items():
            with writing(file):
                draft.replace(file)
    for file in obsolete:
        with writing(file):
            file.unlink(missing_ok=True)


@contextmanager
def _new_file(file: Path, content: bytes, mode: int = 0o666) -> Iterator[None]:
    """Put the content on the disk before the block, and give it its name after the block."""
    with writing(file), ExitStack() as undo:
        draft = _draft(file, content, undo, mode)
        yield
        _give_name(draft, file)


def _give_name(draft: Path, file: Path) -> None:
    try:
        file.hardlink_to(draft)  # unlike a rename, it never replaces a file
    except OSError:
        if os.path.lexists(file):
            aside = draft.replace(file.with_name(f"{file.name}.{os.getpid()}"))
            raise InputError(f"{file} has appeared meanwhile, so this one is {aside}.") from None
        draft.replace(file)  # not every file system has links


def _draft(file: Path, content: bytes, undo: ExitStack, mode: int = 0o666) -> Path:
    draft = file.with_name(f".search-{secrets.token_hex(8)}.partial")
    undo.callback(_try, draft.unlink)
    with open(draft, "xb", opener=partial(os.open, mode=mode)) as opened:
        opened.write(content)
        opened.flush()
        os.fsync(opened.fileno())  # a network disk may say only now that it is full
    return draft


def _try(remove: Callable[[], None]) -> None:
    """Remove a draft or a folder, unless it has been renamed or filled since."""
    with suppress(OSError):
        remove()
