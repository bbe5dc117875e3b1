"""From a driver's error to ours, whose class says whether waiting or another value would help."""

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, InterfaceError, OperationalError

from storage.errors import NoSpace, Rejected, StorageError, Unreachable

# Postgres's error codes. The second is a class of them.
UNTRANSLATABLE, OVER_A_LIMIT, DISK_FULL = "22P05", "54", "53100"
ENCODING_REMEDY = "Give another --name, or use a database whose encoding is UTF8."


def explain_driver_error(database: str, error: DBAPIError) -> StorageError:
    reason = str(error.orig).strip().partition("\n")[0].rstrip(".")
    code = getattr(error.orig, "pgcode", None) or getattr(error.orig, "sqlite_errorname", "")
    if code == UNTRANSLATABLE:
        return Rejected(f"The database {database} cannot hold a name: {reason}. {ENCODING_REMEDY}")
    if isinstance(error, DataError | IntegrityError) or code.startswith(OVER_A_LIMIT):
        return Rejected(f"The database {database} cannot hold a value: {reason}.")
    if code in (DISK_FULL, "SQLITE_FULL"):
        return NoSpace(f"Cannot write to the database {database}: {reason}. Make room on its disk.")
    may_pass = isinstance(error, OperationalError | InterfaceError) or error.connection_invalidated
    return (Unreachable if may_pass else StorageError)(
        f"Cannot use the database {database}: {reason}. "
        "Check it, and the address in --storage or SEARCH_STORAGE."
    )


def explain_value_error(database: str, error: Exception) -> Rejected:
    if isinstance(error, UnicodeEncodeError):
        return Rejected(
            f"The database {database} cannot hold {error.object[error.start : error.end]!r} in "
            f"its encoding. {ENCODING_REMEDY}"
        )
    return Rejected(f"The database {database} cannot hold a value: {str(error).rstrip('.')}.")
