"""The exceptions. Each is also the `sqlite3` exception that PEP 249 tools look for."""

import sqlite3
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._merge import Conflict


class Error(sqlite3.DatabaseError):
    """The base of every Anabranch error."""

    sqlite_errorcode = sqlite3.SQLITE_ERROR
    sqlite_errorname = "SQLITE_ERROR"
    sqlstate: str | None = None
    """PostgreSQL's code for it, if it comes from a statement in that dialect."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "anabranch"


Error.__module__ = "anabranch"


class SqlError(Error, sqlite3.OperationalError):
    """The SQL is wrong, or not allowed."""


class ConstraintError(Error, sqlite3.IntegrityError):
    """A constraint refused the write."""

    sqlite_errorcode = sqlite3.SQLITE_CONSTRAINT
    sqlite_errorname = "SQLITE_CONSTRAINT"


class MergeConflict(Error, sqlite3.OperationalError, RuntimeError):
    """A merge stopped and changed nothing. `conflicts` has every reason."""

    conflicts: "list[Conflict]"


class InvalidInput(Error, sqlite3.ProgrammingError, ValueError):
    """An argument is malformed, or the handle is closed."""


class NotFound(Error, sqlite3.OperationalError):
    """The branch, tag, point, thread or file does not exist, or has expired."""


class AlreadyExists(Error, sqlite3.OperationalError):
    """The name is taken."""


class Busy(Error, sqlite3.OperationalError):
    """Another writer was in the way and nothing was changed. Retry."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY
    sqlite_errorname = "SQLITE_BUSY"


class PermissionDenied(Error, sqlite3.OperationalError):
    """The target cannot be written: a past snapshot, or a read-only file or folder."""


class LimitExceeded(Error, sqlite3.DataError):
    """A documented limit was passed."""


class Corrupt(Error):
    """Stored data is damaged. Restore a backup."""


class FormatError(Error):
    """The file is not an Anabranch database that this release can read."""


class StorageError(Error, sqlite3.OperationalError):
    """The disk is full or failed, and nothing was changed."""


class UnknownOutcome(Error, sqlite3.OperationalError):
    """The write may or may not have happened. Look before you retry."""


class NotDone(Exception):
    """For the function of an effect to raise: the effect certainly did not happen."""


NotDone.__module__ = "anabranch"


# LangGraph's server shows its clients the message of a RuntimeError, and hides most others.
class WorkspaceError(Error, sqlite3.ProgrammingError, RuntimeError):
    """A graph uses its workspace in a way that could lose or repeat writes. Change the graph."""


class AlreadyPublished(Error, sqlite3.OperationalError, RuntimeError):
    """The thread has published another history, and nothing was changed."""
