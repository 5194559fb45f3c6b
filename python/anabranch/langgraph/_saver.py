"""The checkpointer."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, Self, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    TranscriptConflictError,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.pregel import Pregel

from .._branch import Branch
from .._database import Database
from .._errors import AlreadyExists, InvalidInput, NotFound, WorkspaceError
from .._history import checked_limit
from .._lock import ThreadLock
from .._opening import OnBranch
from .._records import Key
from .._thread import thread_name
from .._time import Duration, to_seconds
from .._tracing import span
from .._workers import in_loading_thread, in_storage_thread
from ._claims import CLAIM_OPTION, Claim, has_workspace
from ._importing import Importer
from ._late_runs import LateRuns
from ._presence import ENTRYPOINT, ENTRYPOINT_OPTION, PRESENCE_OPTION, Presence, is_cut_short
from ._private import (
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    free_at_end,
    keep_ids_after,
    loading_loop,
    starts_at_newest,
)
from ._refs import KEYS, Ref
from ._resuming import ResumeOptions, Resumer, ResumeReport
from ._translate import Translator, config_of, follows_newest, locate, version, with_config_metadata

_LISTED_PER_THREAD_HOP = 16
_EARLIER_WRITE_SECONDS = 120

RUN_OPTION = "__pregel_anabranch_run"
"""Under this prefix LangGraph leaves it out of what it stores and streams."""


class AnabranchSaver(OnBranch, BaseCheckpointSaver[str]):
    """A LangGraph checkpointer on a branch, for sync and async graphs alike.

    Args:
        branch: A branch, a database (its main branch), or a path or URL to open.
        serde: The serializer of channel values. By default, LangGraph's.
    """

    def __init__(
        self,
        branch: Branch | Database | str | os.PathLike[str],
        *,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._open(branch, "a saver")
        self._checkpoints = self.branch._native.checkpoints()
        self._late_runs = LateRuns(self._checkpoints)
        self._last_translator = Translator(self.serde, self.branch._db._cache_bytes)

    @classmethod
    def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, serde: SerializerProtocol | None = None
    ) -> Self:
        """Open a path or URL. Use the result as it is, or close it by `with` or `async with`."""
        return cls(conn_string, serde=serde)

    @property
    def anabranch_saver(self) -> Self:
        """Itself. A workspace finds it by this name through a server's wrapper around it."""
        return self

    @property
    def _translator(self) -> Translator:
        # `with_allowlist` swaps the serializer, and what one has decoded another may forbid.
        if self._last_translator.serde is not self.serde:
            self._last_translator = Translator(self.serde, self.branch._db._cache_bytes)
        return self._last_translator

    def get_next_version(self, current: str | None, channel: None) -> str:
        if isinstance(current, str):
            return version(int(current.partition(".")[0]) + 1)
        # A number is from a saver that counts with those, which text would not compare with.
        return version(1) if current is None else current + 1

    def _claim(self, thread: str) -> Claim:
        return Claim(self.branch, self._checkpoints, thread, self._standing)

    def _standing(self, thread: str) -> object:
        record, _ = self._checkpoints.load(thread, "", None)
        if record is None:
            return ()
        newest = self._translator.checkpoint_tuple(record)
        return newest.checkpoint["id"], repr(newest.pending_writes)

    def _begin_run(self, config: RunnableConfig) -> tuple[Claim | None, Presence | None]:
        """If a run is loading. It gets a claim if it has a workspace and wants the newest state."""
        thread, namespace, checkpoint_id = locate(config)
        if (loop := loading_loop()) is None:
            return None, None
        free_at_end(loop)
        if namespace or loop.is_nested:
            return None, None
        claim: Claim | None = None
        if not checkpoint_id and starts_at_newest(loop):
            claim = loop.config["configurable"].get(CLAIM_OPTION)
            if claim is None and has_workspace(loop.specs, loop.nodes):
                claim = self._claim(thread)
        if claim:
            claim.last_for(loop)
        return claim, Presence(self._checkpoints, thread, loop, self.branch._db._is_remote)

    def _claim_of_update(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> Claim | None:
        """`update_state` must not overtake a run that may have published."""
        if metadata.get("source") != "update" or CLAIM_OPTION in config["configurable"]:
            return None
        thread, namespace, _ = locate(config)
        has_data = any(Ref.parse(checkpoint["channel_values"].get(key)) for key in KEYS)
        is_rival = has_data and not namespace and follows_newest(config, metadata)
        return self._claim(thread) if is_rival else None

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        claim, presence = self._begin_run(config)
        if claim:
            claim.take()
        elif presence:
            presence.attend()
        found = self._load(config)
        if found and presence and presence.is_resuming:
            presence.note(_key_of(found), is_going=True)
        return found

    def _load(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, checkpoint_id = locate(config)
        if not namespace:
            self._late_runs.forget(thread)
        with span("load", thread_id=thread):
            record, newest = self._checkpoints.load(thread, namespace, checkpoint_id)
        if newest is not None:
            keep_ids_after(newest)
        return None if record is None else self._translator.checkpoint_tuple(record)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """List checkpoints, newest first, as they were when the iteration began."""
        wanted = (config or {}).get("configurable", {})
        thread, translator = wanted.get("thread_id"), self._translator
        reader = self._checkpoints.reader()
        limit = checked_limit(None if limit is None else max(limit, 0))
        keys = reader.keys(
            None if thread is None else str(thread),
            wanted.get("checkpoint_ns"),
            wanted.get("checkpoint_id") or None,
            (before or {}).get("configurable", {}).get("checkpoint_id") or None,
            None if filter else limit,
        )
        matching = (
            key
            for key in keys
            if not filter or translator.has_metadata(reader.metadata(key), filter)
        )
        for key in islice(matching, limit):
            if record := reader.get(key):
                yield translator.checkpoint_tuple(record)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace, parent = locate(config)
        key = (thread, namespace, checkpoint["id"])
        merged = with_config_metadata(config, metadata)
        entrypoint = config["configurable"].get(ENTRYPOINT_OPTION)
        if entrypoint and not namespace and metadata.get("source") == "input":
            merged[ENTRYPOINT] = entrypoint
        run = config["configurable"].get(RUN_OPTION)
        start = run and str(run.start)
        follows = not namespace and follows_newest(config, metadata)
        new = self._translator.new_checkpoint(
            key, parent, checkpoint, merged, new_versions, start, follows
        )
        claim = self._claim_of_update(config, checkpoint, metadata)
        try:
            if claim:
                claim.take()
            elif presence := config["configurable"].get(PRESENCE_OPTION):
                presence.attend()
            with span("checkpoint", thread_id=thread, checkpoint_id=key[2]):
                self._checkpoints.put(new)
        except AlreadyExists as conflict:
            raise TranscriptConflictError(str(conflict)) from None
        except NotFound:
            if not namespace:
                self._late_runs.note(thread, new)
                self._late_runs.undo_writes(thread)
            raise
        finally:
            if claim:
                claim.release()
        self._late_runs.undo_writes(thread)
        return config_of(key)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, namespace, checkpoint_id = locate(config)
        if checkpoint_id is None:
            raise InvalidInput("writes belong to a checkpoint, and the config names none")
        if is_cut_short(writes):
            return
        records = self._translator.writes(thread, task_id, task_path, writes)
        refs = [value for _, value in writes if isinstance(value, Ref)]
        # After a crash in between, the earlier call would run again on top of its own writes.
        if not all(saved.wait(_EARLIER_WRITE_SECONDS) for ref in refs for saved in ref.after):
            raise WorkspaceError("an earlier tool call was not saved, so this one was not either")
        self._checkpoints.put_writes((thread, namespace, checkpoint_id), records)
        for ref in refs:
            if ref.saved:
                ref.saved.set()
        self._late_runs.undo_writes(thread)

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread. Later writes from a run that had already begun raise `NotFound`."""
        self._checkpoints.delete_threads([thread_name(thread_id)])

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints of these runs. Every other checkpoint keeps its state."""
        self._checkpoints.delete_runs([*_ids(run_ids)])

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with its whole history. The target must have no checkpoints."""
        self._checkpoints.copy_thread(thread_name(source_thread_id), thread_name(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's newest checkpoint, state intact, or delete the threads."""
        if strategy == "keep_latest":
            self._checkpoints.keep_latest([*_ids(thread_ids)])
        elif strategy in ("delete", "delete_all"):
            self._checkpoints.delete_threads([*_ids(thread_ids)])
        else:
            raise InvalidInput(f"strategy is 'keep_latest', 'delete' or 'delete_all': {strategy!r}")

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, namespace, checkpoint_id = locate(config)
        reader, codec = self._checkpoints.reader(), self._translator.values
        key = (thread, namespace, checkpoint_id or reader.latest(thread, namespace) or "")
        histories: dict[str, DeltaChannelHistory] = {}
        found = reader.channel_histories(key, [*channels])
        for name, (seed, tasks, values) in zip(channels, found, strict=True):
            writes = zip(tasks, repeat(name), codec.decode_each(thread, values), strict=False)
            histories[name] = {"writes": [*writes]}
            if seed is not None:
                histories[name]["seed"] = codec.decode(thread, seed)
        return histories

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        thread, namespace, _ = locate(config)
        key = (thread, namespace, ref.transcript_id)
        stored, has_later = self._checkpoints.reader().transcript(key, ref.head)
        values = self._translator.values.decode_each(thread, [value for _, _, value in stored])
        entries = [
            TranscriptEntry(*it[:2], value) for it, value in zip(stored, values, strict=True)
        ]
        return Transcript(ref.transcript_id, entries, has_later)

    def tip(self, config: RunnableConfig) -> RunnableConfig:
        """The config of the newest checkpoint that descends from this one, or is this one."""
        thread, namespace, start = locate(config)
        reader = self._checkpoints.reader()
        tip = reader.tip((thread, namespace, start)) if start else reader.latest(thread, namespace)
        if tip is None:
            raise NotFound(f"thread {thread!r} has no checkpoint" + (f" {start}" if start else "s"))
        return config_of((thread, namespace, tip))

    def lock(self, thread_id: str, wait: Duration = 0) -> ThreadLock:
        """Allow one run on a thread at a time, across processes, by `with` or `async with`.

        Entering raises `Busy` if the lock is still taken after `wait`. A holder's death frees it.
        """
        return ThreadLock(self._checkpoints, thread_name(thread_id), to_seconds(wait))

    def resume_all(
        self,
        graph: Pregel[Any, Any, Any, Any],
        *,
        follow: bool = False,
        **options: Unpack[ResumeOptions],
    ) -> ResumeReport:
        """Run the graph on each of its threads that has been answered, or whose worker has died.

        Any number of workers may call it, and each thread gets one. `follow` keeps it looking.
        """
        return Resumer(self, graph, options).call(follow)

    async def aresume_all(
        self,
        graph: Pregel[Any, Any, Any, Any],
        *,
        follow: bool = False,
        **options: Unpack[ResumeOptions],
    ) -> ResumeReport:
        return await Resumer(self, graph, options).acall(follow)

    def import_from(self, source: BaseCheckpointSaver[Any]) -> int:
        """Copy another saver's checkpoints with their ids and pending writes.

        Those that are here already are skipped, so an import that was cut short can be run
        again. Returns how many were added.
        """
        importer = Importer(self._checkpoints, self._translator)
        for found in source.list(None):
            transcripts = {
                channel: source.get_transcript(config=found.config, ref=ref)
                for channel, ref in importer.unseen_transcripts(found).items()
            }
            importer.add(found, transcripts)
        return importer.flush()

    async def aimport_from(self, source: BaseCheckpointSaver[Any]) -> int:
        """`import_from` for an async saver."""
        importer = Importer(self._checkpoints, self._translator)
        async for found in source.alist(None):
            transcripts = {
                channel: await source.aget_transcript(config=found.config, ref=ref)
                for channel, ref in importer.unseen_transcripts(found).items()
            }
            await in_storage_thread(importer.add, found, transcripts)
        return await in_storage_thread(importer.flush)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        claim, presence = self._begin_run(config)
        if claim:
            await claim.atake()
        elif presence:
            await presence.aattend()
        found = await in_loading_thread(self.get_tuple, config)
        if found and presence and presence.is_resuming:
            await in_storage_thread(presence.note, _key_of(found), is_going=True)
        return found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        listing = self.list(config, filter=filter, before=before, limit=limit)
        while page := await in_loading_thread(lambda: [*islice(listing, _LISTED_PER_THREAD_HOP)]):
            for found in page:
                yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        claim = self._claim_of_update(config, checkpoint, metadata)
        try:
            if claim:
                await claim.atake()
                config = {**config, "configurable": {**config["configurable"], CLAIM_OPTION: claim}}
            return await in_storage_thread(self.put, config, checkpoint, metadata, new_versions)
        finally:
            if claim:
                claim.release()

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await in_storage_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await in_storage_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await in_storage_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await in_storage_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await in_storage_thread(self.prune, thread_ids, strategy=strategy)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        read = self.get_delta_channel_history
        return await in_loading_thread(read, config=config, channels=channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        return await in_loading_thread(self.get_transcript, config=config, ref=ref)

    async def atip(self, config: RunnableConfig) -> RunnableConfig:
        return await in_loading_thread(self.tip, config)


def _key_of(found: CheckpointTuple) -> Key:
    return (*locate(found.config)[:2], found.checkpoint["id"])


def _ids(ids: Sequence[str]) -> Iterator[str]:
    if isinstance(ids, str):
        raise InvalidInput(f"give a list of ids, such as [{ids!r}], not one id")
    return map(thread_name, ids)
