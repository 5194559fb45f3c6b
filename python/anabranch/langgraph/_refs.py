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

    native: _native.Ref
    saved: Event | None = None
    """Set once the task's write of it is stored, if other tasks may build on it."""
    after: Sequence[Event] = ()
    """The writes that it builds on, which must be stored before it is."""
    encoded: tuple[object, Any] | None = None
    """The translator that last stored it, and how."""

    @classmethod
    def of(cls, native: _native.Ref) -> Self:
        ref = cls(native.text())
        ref.native = native
        return ref

    @classmethod
    def parse(cls, value: object) -> Ref | None:
        if isinstance(value, Ref):
            return value
        native = _native.Ref.parse(value) if isinstance(value, str) else None
        return native and cls.of(native)

    @property
    def branch(self) -> str:
        """The one that it is published to."""
        return self.split(":", 4)[4]

    @property
    def is_named(self) -> bool:
        """Whether a run's config has named that branch."""
        return "n" in self.split(":", 4)[3]

    def is_stored_after(self, writes: Sequence[Event]) -> None:
        self.after, self.saved = writes, Event()

    def cleaned(self) -> Ref:
        return Ref.of(self.native.cleaned())

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def union(values: Iterable[object]) -> Ref | None:
    """The heads of parallel tasks, in order."""
    refs = [ref for value in values if (ref := Ref.parse(value))]
    if len(refs) <= 1:
        return next(iter(refs), None)
    native = _native.Ref.union([ref.native for ref in refs])
    return native and Ref.of(native)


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
