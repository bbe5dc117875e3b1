"""A label or a path as a table's cell that a spreadsheet leaves alone, and back again."""

import json
import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from trainers.data.session_lists import plain_path

FILE_URL = "file://"
# What a spreadsheet would run as a formula, or save again as another number, a date or TRUE.
REWRITTEN = re.compile(
    r"'*(?:[=+@-].*|true|false|(?!(?:0|[1-9]\d{0,10})$)[\s.,($€£]*\d.*"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-./ ]*\d.*)",
    re.IGNORECASE,
)


def label_cell(name: str) -> str:
    if not name.isprintable():
        return json.dumps([name])  # a list of one label, whose escapes are plain text
    return f"'{name}" if REWRITTEN.fullmatch(name) else name


def label_in(cell: str) -> str:
    return cell.removeprefix("'") if REWRITTEN.fullmatch(cell) else cell


def path_cell(file: str) -> str:
    """Spell an absolute path, as a URL if reading a table would change one of its characters."""
    is_plain = file.isprintable() and "\\" not in file and file == file.strip()
    return file if is_plain else Path(file).as_uri()


def path_in(cell: str) -> str:
    if not cell.startswith(f"{FILE_URL}/"):
        return plain_path(cell)
    path = unquote(cell.removeprefix(FILE_URL), errors="surrogateescape")
    return unicodedata.normalize("NFC", path)
