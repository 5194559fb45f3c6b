"""A workspace's PEP 249 connections, which run each statement on the data of its caller.

A pool hands one connection to many steps, even at the same time. So a connection holds no data
itself. Each step that uses it opens a native connection for it, which ends with that step.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol, TypeAlias, TypeVar

from . import _native
from ._errors import InvalidInput, WorkspaceError
from ._records import RowsRecord
from ._sql import Dialect, ForwardedSql, in_dialect

T = TypeVar("T")

Setting: TypeAlias = Callable[[_native.Connection], object]

# Those that last as long as a connection. A pool's users set them once, as it connects.
_SWITCH = re.compile(
    r"\s*pragma\s+(case_sensitive_like|foreign_keys|ignore_check_constraints|legacy_alter_table"
    r"|query_only|recursive_triggers|reverse_unordered_selects)\s*[=(]",
    re.IGNORECASE,
)

_CLOCK = count(1)


class Step(Protocol):
    """A node, a tool call or a `ws.step`."""

    @property
    def connections(self) -> Connections: ...

    def open(self) -> _native.Attempt: ...

    def sql(self, work: Callable[[Any], T], target: object = None) -> T: ...


@dataclass(eq=False, slots=True)
class _Link:
    """The native connection that one step has for one of the user's."""

    native: _native.Connection
    settings: dict[object, Setting] = field(default_factory=dict)
    since: int = 0
    """When its first statement after a commit or a rollback ran. 0 if none has."""
    is_closed: bool = False

    def close(self) -> None:
        self.is_closed = True
        self.native.close()


class Connections(dict["StepConnection", _Link]):
    """Those that one step has used."""

    __slots__ = ()

    def mark(self) -> int:
        """For `commit` and `roll_back`, which then leave older transactions alone."""
        return next(_CLOCK)

    def _in_use(self, mark: int = 0) -> list[_Link]:
        return [link for link in [*self.values()] if not link.is_closed and link.since >= mark]

    def in_transaction(self) -> bool:
        return any(link.native.in_transaction() for link in self._in_use())

    def commit(self, mark: int = 0) -> None:
        for link in self._in_use(mark):
            link.native.commit_if_open()
            link.since = 0

    def roll_back(self, mark: int) -> None:
        for link in self._in_use(mark):
            link.native.rollback()
            link.since = 0

    def close(self) -> None:
        for link in [*self.values()]:
            link.close()


def is_for_sqlalchemy() -> bool:
    """Whether an engine is calling. It gives its `creator` nothing else to tell that by."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("sqlalchemy."):
            return True
    return False


class StepConnection(ForwardedSql):
    """Stands in for a native connection. `find` gives the calling step, or raises."""

    def __init__(self, find: Callable[[], Step], is_pooled: bool, dialect: Dialect) -> None:
        self.dialect = dialect
        self._find, self._settings, self._is_closed = find, dict[object, Setting](), False
        step = find()
        self._link(step)
        # A Python thread that lacks the step's context can be handed a connection. But one from a
        # pool may have been opened by any step.
        self._opener = None if is_pooled else step

    def _step(self) -> Step:
        try:
            return self._find()
        except WorkspaceError:
            if self._opener is None:
                raise
            return self._opener

    def _link(self, step: Step) -> _Link:
        if self._is_closed:
            raise InvalidInput("the connection is closed")
        fork = step.open()
        link = step.connections.get(self)
        if link is None:
            opened = _Link(in_dialect(fork, self.dialect).connect())
            link = step.connections.setdefault(self, opened)
        if link.settings is not (settings := self._settings):
            for name, setting in settings.items():
                if link.settings.get(name) is not setting:
                    setting(link.native)
            link.settings = settings
        return link

    def _callers_link(self) -> _Link | None:
        """A pool also resets and closes its connections outside of any step."""
        try:
            return self._step().connections.get(self)
        except WorkspaceError:
            return None

    def _set(self, name: object, setting: Setting) -> None:
        settings = {**self._settings, name: setting}
        if (link := self._callers_link()) and not link.is_closed:
            setting(link.native)
            link.settings = {**link.settings, name: setting}
        self._settings = settings

    def _run(self, work: Callable[[Any], T]) -> T:
        step = self._step()
        link = self._link(step)
        link.since = link.since or next(_CLOCK)
        return step.sql(work, link.native)

    def execute(self, *args: Any) -> RowsRecord:
        rows = super().execute(*args)
        if switch := _SWITCH.match(sql := args[0]):
            self._set(switch[1].lower(), lambda native: native.execute(sql, ()))
        return rows

    def stop_watching(self) -> None:
        self._set("watch", _native.Connection.stop_watching)

    def set_implicit_transactions(self, implicit: bool) -> None:
        self._set("implicit", lambda native: native.set_implicit_transactions(implicit))

    def create_function(self, name: str, arguments: int, *rest: Any) -> None:
        self._set((name, arguments), lambda native: native.create_function(name, arguments, *rest))

    def in_transaction(self) -> bool:
        link = self._callers_link()
        return link is not None and link.native.in_transaction()

    def commit(self) -> None:
        if link := self._callers_link():
            link.native.commit()
            link.since = 0

    def rollback(self) -> None:
        if (link := self._callers_link()) and not link.is_closed:
            link.native.rollback()
            link.since = 0

    def close(self) -> None:
        """SQLAlchemy's pool for `sqlite://` closes connections that other steps are using."""
        self._is_closed = self._opener is not None
        for link in (self._callers_link(), self._opener and self._opener.connections.get(self)):
            if link:
                link.close()
