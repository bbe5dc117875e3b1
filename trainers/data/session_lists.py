"""`index_list/session_N.txt`: the training images of each session, one path a line."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from spaces.errors import InputError

# Relative to the dataset's folder: train/<class>/<file>.
ImagePath = PurePosixPath


def read_sessions(root: Path, available: Collection[ImagePath]) -> list[set[ImagePath]]:
    """The images of each session, the base session first."""
    sessions: list[set[ImagePath]] = []
    introduced_by: dict[str, Path] = {}
    for file in _list_files(root / "index_list"):
        session: set[ImagePath] = set()
        for number, line in _lines(file):
            path = ImagePath(line.replace("\\", "/"))
            where = f"{file}, line {number}"
            if path not in available:
                raise InputError(
                    f"{where}: {line!r} is not an image in {root / 'train'}. "
                    "Each line names one, as train/<class>/<file>."
                )
            if path in session:
                raise InputError(f"{where}: {line!r} is listed twice. Remove one.")
            if (first := introduced_by.setdefault(class_of(path), file)) != file:
                raise InputError(
                    f"{where}: class {class_of(path)!r} is already in {first.name}. "
                    "A class belongs to one session."
                )
            session.add(path)
        if not session:
            raise InputError(f"{file} is empty. List that session's images in it.")
        sessions.append(session)
    return sessions


def class_of(path: ImagePath) -> str:
    return path.parts[1]


def _list_files(folder: Path) -> list[Path]:
    numbered = sorted(
        (int(match[1]), file)
        for file in folder.iterdir()
        if (match := re.fullmatch(r"session_(\d+)\.txt", file.name, re.IGNORECASE))
    )
    numbers = [number for number, _ in numbered]
    if len(numbers) < 2 or numbers != list(range(1, len(numbers) + 1)):
        found = ", ".join(file.name for _, file in numbered) or "none"
        raise InputError(
            f"{folder} needs session_1.txt for the base classes, then session_2.txt and so on "
            f"without gaps. Found: {found}."
        )
    return [file for _, file in numbered]


def _lines(file: Path) -> list[tuple[int, str]]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    stripped = (line.strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(stripped, start=1) if line]
