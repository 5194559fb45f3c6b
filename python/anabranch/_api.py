"""The names of the package."""

from ._branch import Branch, Snapshot
from ._database import CheckReport, Database, DiscardedBranch, GcReport, TokenInfo, open
from ._delivery import DeliveryReport
from ._diff import Change, Counts, Diff, ItemChange, SchemaChange, ThreadChange
from ._errors import (
    AlreadyExists,
    AlreadyPublished,
    Busy,
    ConstraintError,
    Corrupt,
    Error,
    FormatError,
    InvalidInput,
    LimitExceeded,
    MergeConflict,
    NotDone,
    NotFound,
    PermissionDenied,
    SqlError,
    StorageError,
    UnknownOutcome,
    WorkspaceError,
)
from ._feed import FeedEntry
from ._files import ImportReport
from ._governance import AuditReport, ErasureReport, RetentionReport
from ._history import Blame, Commit
from ._merge import Conflict, MergeResult
from ._native import VERSION as __version__
from ._sql import Result, Transaction
from ._sync import SyncReport, UnityCatalog
from ._thread import Checkpoint, Step, Thread
from ._workspace import Workspace, WorkspaceStep

__all__ = [
    "AlreadyExists",
    "AlreadyPublished",
    "AuditReport",
    "Blame",
    "Branch",
    "Busy",
    "Change",
    "CheckReport",
    "Checkpoint",
    "Commit",
    "Conflict",
    "ConstraintError",
    "Corrupt",
    "Counts",
    "Database",
    "DeliveryReport",
    "Diff",
    "DiscardedBranch",
    "ErasureReport",
    "Error",
    "FeedEntry",
    "FormatError",
    "GcReport",
    "ImportReport",
    "InvalidInput",
    "ItemChange",
    "LimitExceeded",
    "MergeConflict",
    "MergeResult",
    "NotDone",
    "NotFound",
    "PermissionDenied",
    "Result",
    "RetentionReport",
    "SchemaChange",
    "Snapshot",
    "SqlError",
    "Step",
    "StorageError",
    "SyncReport",
    "Thread",
    "ThreadChange",
    "TokenInfo",
    "Transaction",
    "UnityCatalog",
    "UnknownOutcome",
    "Workspace",
    "WorkspaceError",
    "WorkspaceStep",
    "__version__",
    "open",
]
