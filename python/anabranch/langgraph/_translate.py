"""LangGraph's checkpoints to Anabranch's records, and back."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, cast

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    EXCLUDED_METADATA_KEYS,
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import START

from .._errors import InvalidInput
from .._native import Codec, Stored
from .._records import CheckpointRecord, Key, NewCheckpoint, TranscriptRecord, WriteRecord
from .._serializing import Serializer
from .._time import from_micros, to_micros
from ._private import (
    CHECKPOINT_FORMAT,
    NOTE,
    DeltaSnapshot,
    TranscriptRef,
    TranscriptWrite,
    has_next,
    has_own_hook,
    is_edge,
    is_join,
    require_known_classes,
)
from ._refs import KEYS, Ref

# Not the chunks, whose validation parses their text.
_MESSAGES = (AIMessage, HumanMessage, SystemMessage, ToolMessage)
_SCALARS = (str, int, float)


def version(number: int) -> str:
    """As wide as the official savers' versions, so that the two compare in an imported thread."""
    return str(number).zfill(32)


def locate(config: RunnableConfig) -> tuple[str, str, str | None]:
    """The thread, namespace and checkpoint that a config names."""
    configurable = config.get("configurable", {})
    if configurable.get("thread_id") is None:
        raise InvalidInput('the config names no thread; add {"configurable": {"thread_id": ...}}')
    namespace, checkpoint_id = configurable.get("checkpoint_ns"), configurable.get("checkpoint_id")
    return str(configurable["thread_id"]), namespace or "", checkpoint_id or None


def config_of(key: Key) -> RunnableConfig:
    return {"configurable": {"thread_id": key[0], "checkpoint_ns": key[1], "checkpoint_id": key[2]}}


def _own_metadata(config: RunnableConfig) -> Mapping[str, Any]:
    given: Any = config.get("metadata")
    # LangGraph's is a chain, mostly of one, and each look into a chain runs Python code.
    return given.maps[0] if type(given) is ChainMap and len(given.maps) == 1 else given or {}


def follows_newest(config: RunnableConfig, metadata: Mapping[str, Any]) -> bool:
    """Whether a checkpoint is from a run or an update whose caller named no checkpoint.

    By now the config names the parent either way, but LangGraph has copied the caller's own thread
    and checkpoint into its `metadata`.
    """
    given = _own_metadata(config)
    is_named = given.get("checkpoint_id") or config["configurable"].get("checkpoint_map")
    return "thread_id" in given and not is_named and metadata.get("source") != "fork"


def with_config_metadata(config: RunnableConfig, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Add the config's scalars, as every saver does, but leave NUL characters in."""
    merged = dict(metadata)
    for source in (_own_metadata(config), config.get("configurable")):
        for key, value in (source or {}).items():
            is_new = key not in EXCLUDED_METADATA_KEYS and key not in merged
            if is_new and isinstance(value, _SCALARS) and not key.startswith("__"):
                merged[key] = value
    return merged


def _codec(serde: SerializerProtocol, cache_bytes: int) -> Codec:
    is_stock = type(serde) is JsonPlusSerializer
    serializer = Serializer(
        dumps=serde.dumps_typed,
        loads_typed=serde.loads_typed,
        snapshot_class=DeltaSnapshot,
        transcript_class=TranscriptRef,
        splits_dicts=is_stock,
        is_stock=is_stock,
        templated_classes=_MESSAGES if is_stock and not has_own_hook(serde) else (),
    )
    return Codec(serializer, cache_bytes)


class Translator:
    """Holds the codecs of one serializer, and so what that serializer has already seen."""

    def __init__(self, serde: SerializerProtocol, cache_bytes: int) -> None:
        self.serde = serde
        self.values = _codec(serde, cache_bytes)
        # Metadata stays readable, as with the official savers, so that it can be searched.
        plain = serde.serde if isinstance(serde, EncryptedSerializer) else serde
        self.notes = _codec(plain if type(plain) is JsonPlusSerializer else JsonPlusSerializer(), 0)

    def new_checkpoint(
        self,
        key: Key,
        parent: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        new_versions: ChannelVersions,
        start: str | None = None,
        follows_newest: bool = False,
    ) -> NewCheckpoint:
        thread, values = key[0], checkpoint["channel_values"]
        versions = checkpoint["channel_versions"]
        require_known_classes(values.values())
        channels: list[tuple[str, Stored | None, str | None]] = []
        transcripts, data = [], None
        for name, value in values.items():
            if name in KEYS and isinstance(value, str):
                data = str(value)
                channels.append((name, self._encoded_ref(thread, value), None))
                continue
            if isinstance(value, TranscriptRef):
                value = TranscriptWrite(value.transcript_id, value.head, value.head)
            if isinstance(value, TranscriptWrite):
                transcripts.append(self._transcript(thread, name, name in new_versions, value))
                value = TranscriptRef(value.transcript_id, value.head)
            # A join's set is changed in place by the next step, which may be running already.
            by_version = isinstance(value, DeltaSnapshot) or is_join(name)
            kept_version = str(versions[name]) if by_version and name in versions else None
            channels.append((name, self.values.encode(thread, value), kept_version))
        channels += [
            (name, None, str(unchanged))
            for name, unchanged in versions.items()
            if name not in values and name not in new_versions and _may_be_delta(name)
        ]
        # The state gets a run's starting data one step after its input.
        is_at_input = metadata.get("source") == "input" or START in values
        step, run, enclosing = metadata.get("step"), metadata.get("run_id"), metadata.get("parents")
        return NewCheckpoint(
            key=key,
            parent=parent,
            enclosing=[*map(str, enclosing.values())] if isinstance(enclosing, dict) else [],
            time=_time_of(checkpoint),
            step=step if type(step) is int and step.bit_length() < 64 else None,
            run=None if run is None else str(run).encode(errors="backslashreplace").decode(),
            has_next=has_next(values),
            head=self.notes.encode_once({**checkpoint, "channel_values": None}),
            metadata=self.notes.encode_once(metadata),
            channels=channels,
            transcripts=transcripts,
            data=(start or data) if is_at_input else (data or start),
            follows_newest=follows_newest,
        )

    def _encoded_ref(self, thread: str, ref: str) -> Stored:
        """Most steps leave the ref as it is."""
        if not isinstance(ref, Ref):
            return self.values.encode(thread, ref)
        if ref.encoded is None or ref.encoded[0] is not self:
            ref.encoded = self, self.values.encode(thread, str(ref))
        return ref.encoded[1]

    def _transcript(
        self, thread: str, channel: str, changed: bool, write: TranscriptWrite
    ) -> TranscriptRecord:
        parent, fork_seq = write.parent_transcript_id, write.fork_seq
        if (parent is None) != (fork_seq is None):
            raise InvalidInput(f"transcript {write.transcript_id}: a fork needs a parent and a seq")
        entries = [
            (entry.seq, entry.message_id or "", self.values.encode(thread, entry.value))
            for entry in write.entries
        ]
        fork = None if parent is None or fork_seq is None else (parent, fork_seq)
        return TranscriptRecord(
            channel, changed, write.transcript_id, write.base, write.head, entries, fork
        )

    def writes(
        self, thread: str, task: str, path: str, writes: Sequence[tuple[str, Any]]
    ) -> list[WriteRecord]:
        records: list[WriteRecord] = []
        for index, (name, value) in enumerate(writes):
            is_ref = (name in KEYS or name == NOTE) and isinstance(value, str)
            data = str(value) if is_ref else None
            stored = self.values.encode(thread, value if data is None else data)
            records.append((task, path, WRITES_IDX_MAP.get(name, index), name, stored, data))
        return records

    def has_metadata(self, stored: Stored | None, wanted: Mapping[str, Any]) -> bool:
        metadata = {} if stored is None else self.notes.decode_once(stored)
        return all(metadata.get(key) == value for key, value in wanted.items())

    def checkpoint_tuple(self, record: CheckpointRecord) -> CheckpointTuple:
        thread, namespace, _ = record["key"]
        decode, head, parent = self.values.decode, record["head"], record["parent"]
        checkpoint = _head_of_plain_thread(record) if head is None else self.notes.decode_once(head)
        values = {name: decode(thread, value) for name, value in record["channels"]}
        checkpoint["channel_values"] = values
        return CheckpointTuple(
            config=config_of(record["key"]),
            checkpoint=cast("Checkpoint", checkpoint),
            metadata=self.notes.decode_once(record["metadata"]),
            parent_config=None if parent is None else config_of((thread, namespace, parent)),
            pending_writes=[(task, name, decode(thread, v)) for task, name, v in record["writes"]],
        )


def _may_be_delta(channel: str) -> bool:
    return not is_edge(channel) and channel != "__start__"


def _time_of(checkpoint: Checkpoint) -> int:
    try:
        return to_micros(datetime.fromisoformat(checkpoint["ts"]))
    except (KeyError, TypeError, ValueError):
        return to_micros(datetime.now(UTC))


def _head_of_plain_thread(record: CheckpointRecord) -> dict[str, Any]:
    """What LangGraph needs to read a checkpoint that `Thread.save` made."""
    return {
        "v": CHECKPOINT_FORMAT,
        "id": record["key"][2],
        "ts": from_micros(record["time"]).isoformat(),
        "channel_versions": {name: version(1) for name, _ in record["channels"]},
        "versions_seen": {},
        "updated_channels": None,
    }
