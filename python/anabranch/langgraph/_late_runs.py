"""Runs that go on after their thread was deleted.

Once one of a run's checkpoints is refused, LangGraph drops its later ones but still saves their
writes and subgraphs. Those look like a new run's, except that a new run reads the thread first.
"""

from collections import OrderedDict

from .._native import Checkpoints
from .._records import NewCheckpoint

_REMEMBERED = 64


class LateRuns:
    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self._refused: OrderedDict[str, NewCheckpoint] = OrderedDict()

    def note(self, thread: str, refused_checkpoint: NewCheckpoint) -> None:
        self._refused[thread] = refused_checkpoint
        if len(self._refused) > _REMEMBERED:
            self._refused.popitem(last=False)

    def forget(self, thread: str) -> None:
        self._refused.pop(thread, None)

    def undo_writes(self, thread: str) -> None:
        """Offer the refused checkpoint again, which clears the thread and raises `NotFound`."""
        refused = self._refused.get(thread)
        if refused is not None and self._checkpoints.reader().latest(thread, "") is None:
            self._checkpoints.put(refused)
