"""Someone may have sent an experiment file. What could harm its reader needs their own flag."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from search.requests.shared import WithPlugins
from spaces.errors import InputError
from storage.url import parse_url

# Under another name, such as .bash_profile, a program might run the text that a database holds.
DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def require_harmless(file: Path, options: Mapping[str, Any]) -> None:
    """`options` are those that the file gives, and that no flag overrides."""
    if plugins := options.get("plugins"):
        flags = shlex.join(WithPlugins.as_words({"plugins": plugins}))
        raise InputError(
            f"{file} names plugins, which are Python code and run only if you ask. "
            f"If you trust them, add: {flags}"
        )
    storage = options.get("storage")
    if storage and not (_is_users_own(storage) or _is_local(storage, file.parent)):
        raise InputError(
            f"{file} names a storage that is no .db file in this folder or beside it. A database "
            "gets your models and your images' names, and a server your Postgres password. If you "
            "trust that URL, give it with --storage or in SEARCH_STORAGE."
        )


def _is_users_own(storage: str) -> bool:
    return storage == os.environ.get("SEARCH_STORAGE")


def _is_local(storage: str, folder: Path) -> bool:
    url = parse_url(storage)  # which follows links
    database = Path(url.database or "")
    is_inside = any(database.is_relative_to(place.resolve()) for place in (Path(), folder))
    return url.get_backend_name() == "sqlite" and is_inside and database.suffix in DATABASE_SUFFIXES
