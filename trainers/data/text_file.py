"""Read a text file that a user wrote. Older encodings look alike, so none is guessed."""

import json
from pathlib import Path

from spaces.errors import InputError

MAX_TABLE_BYTES = 500 * 10**6  # of a table or a list, and of a workbook once it is unpacked


def check_size(file: Path, size: int | None = None) -> None:
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is not a regular file.")
    if (size or file.stat().st_size) > MAX_TABLE_BYTES:
        raise InputError(f"{file} holds more than {MAX_TABLE_BYTES // 10**6} MB, the limit.")


def read_text(file: Path) -> str:
    """Return it with Unix line ends."""
    check_size(file)
    content = file.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))  # UTF-8, -16 or -32, by its start
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{file}, line {line} is not UTF-8 text. Save the file as UTF-8, which Excel calls "
            '"CSV UTF-8".'
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(file: Path) -> list[tuple[int, str]]:
    """Those that are not blank, each with its number."""
    numbered = enumerate(map(str.strip, read_text(file).split("\n")), start=1)
    return [(number, line) for number, line in numbered if line]
