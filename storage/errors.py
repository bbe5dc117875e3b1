class StorageError(Exception):
    """The database cannot be used. The message names the cause, and never a password."""


class Unreachable(StorageError):
    """The database did not answer. It may do so later."""
