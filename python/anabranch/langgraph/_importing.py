"""Copying checkpoints from another saver."""

from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from .. import _native
from .._records import NewCheckpoint, WriteRecord
from ._private import Transcript, TranscriptRef, TranscriptWrite
from ._translate import Translator, locate

_CHECKPOINTS_PER_COMMIT = 100


class Importer:
    """Takes checkpoints in any order, and stores each with its writes or not at all."""

    def __init__(self, checkpoints: _native.Checkpoints, translator: Translator) -> None:
        self._checkpoints = checkpoints
        self._translator = translator
        self._pending: list[tuple[NewCheckpoint, list[WriteRecord]]] = []
        self._heads: dict[tuple[str, str, str], int] = {}
        self._added = 0

    def unseen_transcripts(self, found: CheckpointTuple) -> dict[str, TranscriptRef]:
        """The transcripts whose entries `add` will need, by channel."""
        thread, namespace, _ = locate(found.config)
        return {
            channel: ref
            for channel, ref in found.checkpoint["channel_values"].items()
            if isinstance(ref, TranscriptRef)
            and ref.head > self._heads.get((thread, namespace, ref.transcript_id), -1)
        }

    def add(self, found: CheckpointTuple, transcripts: dict[str, Transcript]) -> None:
        thread, namespace, _ = locate(found.config)
        values: dict[str, Any] = dict(found.checkpoint["channel_values"])
        for channel, (transcript_id, entries, _) in transcripts.items():
            values[channel] = TranscriptWrite(transcript_id, 0, len(entries), entries)
        checkpoint: Checkpoint = {**found.checkpoint, "channel_values": values}
        new = self._translator.new_checkpoint(
            (thread, namespace, checkpoint["id"]),
            locate(found.parent_config)[2] if found.parent_config else None,
            checkpoint,
            found.metadata,
            checkpoint["channel_versions"],
        )
        self._pending.append((new, self._writes(thread, found)))
        if transcripts or len(self._pending) >= _CHECKPOINTS_PER_COMMIT:
            self.flush()
        for transcript_id, entries, _ in transcripts.values():
            self._heads[thread, namespace, transcript_id] = len(entries)

    def _writes(self, thread: str, found: CheckpointTuple) -> list[WriteRecord]:
        by_task: dict[str, list[tuple[str, Any]]] = {}
        for task, channel, value in found.pending_writes or ():
            by_task.setdefault(task, []).append((channel, value))
        # A saver gives writes in the order of their tasks' paths, but not the paths themselves.
        return [
            record
            for position, (task, writes) in enumerate(by_task.items())
            for record in self._translator.writes(thread, task, f"imported, {position:010}", writes)
        ]

    def flush(self) -> int:
        """Store what is pending, and say how many checkpoints have been added in all."""
        pending, self._pending = self._pending, []
        self._added += self._checkpoints.add_missing(pending)
        return self._added
