class StorageError(Exception):
    """The database cannot be used. The message names the cause, and never a password."""


class Unreachable(StorageError):
    """The database did not answer. It may do so later."""


class NoSpace(Unreachable):
    """The database's disk is full. Someone may make room."""


class Rejected(StorageError):
    """The database cannot hold this value, now or later. It goes on taking others."""
