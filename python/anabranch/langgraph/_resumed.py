"""Joining a subgraph's data with that of the node that called it.

A subgraph that resumes stands on what an earlier attempt of the node wrote before the call. Its
rows may refer to those, so they are the ones to keep, and this attempt's repeat of them is dropped.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from .. import _native
from .._errors import WorkspaceError
from ._data import Data, Origin

LOG = logging.getLogger("anabranch")


@dataclass(frozen=True, slots=True)
class Caller:
    data: Data
    origin: Origin
    start: _native.Snapshot
    """The data before any attempt."""
    taken: Sequence[_native.Snapshot]
    """What this attempt has had from other subgraphs."""

    def joined(self, own: _native.Snapshot, result: _native.Snapshot) -> _native.Snapshot:
        if not (self._wrote_more(own, than=result) and self._wrote_more(result, than=own)):
            return self.data.join([own, result], self.origin, {})
        thread, _, node = self.origin
        if any(self._wrote_more(other, than=result) for other in self.taken):
            raise WorkspaceError(
                f"node {node!r} wrote before it called subgraphs side by side, and they began in "
                "different attempts of it, so that write would land twice. Move the write to an "
                "earlier node, and run this step afresh with ws.reset(config)"
            )
        LOG.warning(
            "node %r of thread %r keeps what an earlier attempt wrote before it called its "
            "subgraph, in place of what this attempt wrote there",
            node,
            thread,
        )
        return self.data.join([self.start, *self.taken, result], self.origin, {})

    def _wrote_more(self, head: _native.Snapshot, than: _native.Snapshot) -> bool:
        """Whether `head` has a write of the node itself that `than` lacks."""
        history = _native.Workspace(self.data.branch._native)
        return history.has_write_of(self.origin, head.id(), [than.id(), self.start.id()])
