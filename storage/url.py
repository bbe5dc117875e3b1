"""Database URLs as people write them, and as they may be shown."""

import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from storage.errors import StorageError

DEFAULT_URL = "sqlite:///fscil-search.db"
FORMS = "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite:///FILE."


def parse_url(text: str) -> URL:
    """No message repeats `text`: in a malformed URL, any part may be the password."""
    text = text.strip()
    if not text.startswith("sqlite"):
        if re.search(r"\?.*=.*@", text):
            raise StorageError(
                "The storage URL is ambiguous. Write ? as %3F and @ as %40 in values."
            )
        # Only the last @ ends the password.
        text = text.replace("@", "%40", max(0, text.count("@") - 1))
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise StorageError(f"The storage URL is malformed. {FORMS}") from None

    if url.get_backend_name() in ("postgres", "postgresql"):
        if re.search("@|password=", url.database or ""):  # which would be shown as its name
            raise StorageError(f"The storage URL is malformed. {FORMS}")
        return url.set(drivername="postgresql+psycopg2")
    if url.get_backend_name() != "sqlite":
        raise StorageError(f"Storage of kind {url.get_backend_name()!r} is not supported. {FORMS}")
    if url.host or not url.database or url.database == ":memory:":
        raise StorageError("A SQLite URL needs three slashes and a file: sqlite:///FILE.")
    try:
        return URL.create("sqlite", database=str(Path(url.database).expanduser().resolve()))
    except (RuntimeError, ValueError) as error:  # an unknown ~user, a loop of links, or %00
        raise StorageError(f"The SQLite URL has no usable path: {error}") from None


def describe(url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    plain = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    return plain.render_as_string()


def hide_passwords(message: str) -> str:
    """For messages that quote an argument, since a URL can be typed in the wrong place."""
    message = re.sub(r"(:/+[^\s:/]*:)\S*@", r"\1***@", message)
    return re.sub(r"(password=)[^\s&]+", r"\1***", message)
