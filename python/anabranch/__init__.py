"""A database for AI agents: checkpoints and SQL data that resume, rewind and fork together."""

from ._branch import Branch, Snapshot
from ._database import CheckReport, Database, GcReport, open
from ._errors import (
    AlreadyExists,
    Busy,
    ConstraintError,
    Corrupt,
    Error,
    FormatError,
    InvalidInput,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    SqlError,
    StorageError,
    UnknownOutcome,
)
from ._history import Commit
from ._native import VERSION as __version__
from ._sql import Result, Transaction
from ._thread import Checkpoint, Step, Thread

__all__ = [
    "AlreadyExists",
    "Branch",
    "Busy",
    "CheckReport",
    "Checkpoint",
    "Commit",
    "ConstraintError",
    "Corrupt",
    "Database",
    "Error",
    "FormatError",
    "GcReport",
    "InvalidInput",
    "LimitExceeded",
    "NotFound",
    "PermissionDenied",
    "Result",
    "Snapshot",
    "SqlError",
    "Step",
    "StorageError",
    "Thread",
    "Transaction",
    "UnknownOutcome",
    "__version__",
    "open",
]
