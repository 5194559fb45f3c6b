"""The errors of PostgreSQL's dialect. Each also has the PEP 249 class that psycopg gives it."""

import sqlite3

from . import _errors
from ._errors import Error, PermissionDenied, SqlError


class DataError(sqlite3.DataError, SqlError):
    """A value is malformed or out of range."""


class InternalError(sqlite3.InternalError, SqlError):
    """The transaction's state does not allow the statement."""


class NotSupportedError(sqlite3.NotSupportedError, SqlError):
    """The dialect lacks the feature."""


class ProgrammingError(sqlite3.ProgrammingError, SqlError):
    """The statement is malformed, or names something that does not exist."""


class InsufficientPrivilege(sqlite3.ProgrammingError, PermissionDenied):
    """The role lacks a right."""


_BY_CLASS: dict[str, type[Error]] = {
    "0A": NotSupportedError,
    "22": DataError,
    **dict.fromkeys(["24", "25", "2B", "2D"], InternalError),
    **dict.fromkeys(["21", "26", "34", "3F", "42", "44"], ProgrammingError),
}


def with_sqlstate(class_name: str, message: str, sqlstate: str) -> Error:
    kind: type[Error] = getattr(_errors, class_name)
    if kind is SqlError:
        kind = _BY_CLASS.get(sqlstate[:2], kind)
    error = (InsufficientPrivilege if sqlstate == "42501" else kind)(message)
    error.sqlstate = sqlstate
    return error
