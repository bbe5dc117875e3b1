"""`index_list/session_N.txt`: the training images of each session, one a line."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path

from spaces.errors import InputError
from trainers.data.findings import Findings
from trainers.data.text_file import read_lines

Entry = tuple[str, str]  # an image's class, and its file


def plain_path(line: str) -> str:
    """However Windows spells its separators, or macOS its accents."""
    return unicodedata.normalize("NFC", posixpath.normpath(line.replace("\\", "/")))


def read_sessions(
    folder: Path,
    available: Mapping[str, Entry],
    findings: Findings,
    key: Callable[[str], str] = plain_path,
) -> list[set[Entry]]:
    """The images of each session, the base session first. `key` finds a line in `available`."""
    sessions: list[set[Entry]] = []
    introduced_by: dict[str, Path] = {}
    for file in list_files(folder):
        session: set[Entry] = set()
        for number, line in read_lines(file):
            if (entry := available.get(key(line.strip('"')))) is None:
                fault = (
                    f"{line!r} is not a training image. Lines read like {next(iter(available))}."
                )
            elif entry in session:
                fault = f"{line!r} is listed twice. Remove one."
            elif (first := introduced_by.setdefault(entry[0], file)) is not file:
                fault = f"class {entry[0]!r} is already in {first.name}. A class has one session."
            else:
                session.add(entry)
                continue
            findings.error("session list", file, f"{file}, line {number}: {fault}")
        if not session:
            findings.error("session list", file, f"{file} is empty. List a session's images in it.")
        sessions += [session] if session else []
    if len(sessions) < 2:
        findings.raise_errors("train")
    return sessions


def list_files(folder: Path) -> list[Path]:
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
