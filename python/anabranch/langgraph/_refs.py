"""The value by which a graph's state names its data, and the channel that holds it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from threading import Event
from typing import Annotated, Any, Self, TypeAlias

from langgraph.channels.base import BaseChannel
from langgraph.errors import EmptyChannelError

from .. import _native

KEYS = {"db"}
"""The state keys of this process's workspaces, under which a saver looks for refs."""


class Ref(str):
    """Its text is all that is stored. While the object lives, so do the commits that it holds."""

    heads: list[str]
    branch: str
    is_named: bool
    """Whether a run's config named the branch."""
    is_dirty: bool
    """Whether the current run has written since it began or last published."""
    held: Sequence[_native.Snapshot] = ()
    bases: Sequence[_native.Snapshot] = ()
    """The branch's commits that it stands on, which publishing will need."""
    saved: Event | None = None
    """Set once the task's write of it is stored, if other tasks may build on it."""
    after: Sequence[Event] = ()
    """The writes that it builds on, which must be stored before it is."""
    encoded: tuple[object, Any] | None = None
    """The translator that last stored it, and how."""

    @classmethod
    def parse(cls, value: object) -> Ref | None:
        if isinstance(value, Ref):
            return value
        if not isinstance(value, str) or (parts := _native.parse_ref(value)) is None:
            return None
        ref = cls(value)
        ref.heads, ref.branch, ref.is_named, ref.is_dirty = parts
        return ref

    @classmethod
    def of(
        cls, heads: list[str], branch: str, is_named: bool, is_dirty: bool, held: Iterable[Any]
    ) -> Self:
        ref = cls(_native.format_ref((heads, branch, is_named, is_dirty)))
        ref.heads, ref.branch, ref.is_named, ref.is_dirty = heads, branch, is_named, is_dirty
        ref.held = tuple(held)
        return ref

    @classmethod
    def on_branch(cls, head: _native.Snapshot, branch: str, is_named: bool) -> Self:
        ref = cls.of([head.id()], branch, is_named, False, [head])
        ref.bases = ref.held
        return ref

    def moved(self, head: _native.Snapshot, is_dirty: bool) -> Ref:
        ref = Ref.of([head.id()], self.branch, self.is_named, is_dirty, [head])
        ref.bases = self.bases
        return ref

    def cleaned(self) -> Ref:
        ref = Ref.of(self.heads, self.branch, self.is_named, False, self.held)
        ref.bases = self.bases
        return ref

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def union(values: Iterable[object]) -> Ref | None:
    """The heads of parallel tasks, in order. It reads nothing, so it can be repeated freely."""
    refs = [ref for value in values if (ref := Ref.parse(value))]
    if len(refs) <= 1:
        return next(iter(refs), None)
    heads = list(dict.fromkeys(head for ref in refs for head in ref.heads))
    held = (snapshot for ref in refs for snapshot in ref.held)
    last = refs[-1]
    joined = Ref.of(heads, last.branch, last.is_named, any(ref.is_dirty for ref in refs), held)
    joined.bases = [*dict.fromkeys(base for ref in refs for base in ref.bases)]
    return joined


class RefChannel(BaseChannel[str, str, str]):
    """Each step that writes to it replaces its value by the union of what was written."""

    __slots__ = ("on_open", "ref")

    def __init__(self, typ: Any = str, key: str = "") -> None:
        super().__init__(typ, key)
        self.ref: Ref | None = None
        self.on_open: Callable[[RefChannel], None] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RefChannel)

    @property
    def ValueType(self) -> Any:
        return str

    @property
    def UpdateType(self) -> Any:
        return str

    def copy(self) -> Self:
        # Every router's read copies it, so it skips the constructors.
        channel = object.__new__(type(self))
        channel.typ, channel.key, channel.ref, channel.on_open = self.typ, self.key, self.ref, None
        return channel

    def from_checkpoint(self, checkpoint: object) -> Self:
        channel = self.copy()
        channel.ref = Ref.parse(checkpoint)
        if self.on_open:
            self.on_open(channel)
        return channel

    def checkpoint(self) -> Any:
        return self.ref or super().checkpoint()

    def is_available(self) -> bool:
        return self.ref is not None

    def get(self) -> str:
        if self.ref is None:
            raise EmptyChannelError
        return str(self.ref)

    def update(self, values: Sequence[str]) -> bool:
        ref = union(values) if values else None
        self.ref = ref or self.ref
        return ref is not None


WorkspaceRef: TypeAlias = Annotated[str | None, RefChannel]
"""The type of a workspace's key in a graph's state. In a Pydantic model, default it to `None`."""
