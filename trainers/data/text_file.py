"""Read a text file that a user wrote, in whichever encoding their program saved it."""

from contextlib import suppress
from pathlib import Path

from spaces.errors import InputError
from trainers.runtime.progress import log

MAX_TABLE_BYTES = 500 * 10**6  # of a table or a list, and of a workbook once it is unpacked


def check_size(file: Path, size: int | None = None) -> None:
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is not a regular file.")
    if (size or file.stat().st_size) > MAX_TABLE_BYTES:
        raise InputError(f"{file} holds more than {MAX_TABLE_BYTES // 10**6} MB, the limit.")


def read_text(file: Path) -> str:
    """Return it with Unix line ends."""
    check_size(file)
    return _decoded(file, file.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")


def read_lines(file: Path) -> list[tuple[int, str]]:
    """Those that are not blank, each with its number."""
    numbered = enumerate(map(str.strip, read_text(file).split("\n")), start=1)
    return [(number, line) for number, line in numbered if line]


def _decoded(file: Path, content: bytes) -> str:
    with suppress(UnicodeDecodeError):
        return content.decode("utf-8-sig")
    import chardet

    encoding = chardet.detect(content)["encoding"] or "utf-8"
    try:
        text = content.decode(encoding)
    except (UnicodeDecodeError, LookupError):
        raise InputError(f"{file} is not text in a known encoding. Save it as UTF-8.") from None
    if not encoding.lower().startswith("utf"):  # the others can only be guessed
        log.info("%s is read as %s. If names look wrong, save it as UTF-8.", file, encoding)
    return text
