"""Our decoders and rewriters take mutated input without a panic.

The mutations are not guided by coverage. `ANABRANCH_FUZZ_SECONDS=600` gives each test ten minutes
of its own processor time.
"""

import itertools
import lzma
import os
import random
import re
import sqlite3
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import ormsgpack
import psycopg
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import anabranch
from anabranch.langgraph import AnabranchSaver
from support.server import Server

from .governance.stored import pack, packs, rewrite_objects, unpack
from .saver.graphs import config, put

TESTS = Path(__file__).parent
SECONDS = float(os.environ.get("ANABRANCH_FUZZ_SECONDS", 0))
FIRST_SEED = int(os.environ.get("ANABRANCH_SEED", 0))
EXTREMES = [b"\x00", b"\xff", b"\x80", b"\x7f", b"\xff" * 4, b"\xff" * 9 + b"\x01"]


def seeded(count, *, once_failed=()):
    deadline = time.process_time() + SECONDS
    for number, seed in enumerate(itertools.chain(once_failed, itertools.count(FIRST_SEED))):
        if number >= count and time.process_time() > deadline:
            return
        print("seed", seed)
        yield random.Random(seed)


def mutated(pick, whole, pieces, *, keeps_length=False):
    """`whole` is a sequence, and `pieces` are more of its kind."""
    for _ in range(pick.choice([1, 1, 2, 5])):
        at, other = (pick.randrange(len(whole) + 1) for _ in range(2))
        new = pick.choice([pick.choice(pieces), whole[other : other + pick.randrange(9)]])
        new = new[: len(whole) - at] if keeps_length else new
        whole = whole[:at] + new + whole[at + (len(new) if keeps_length else pick.randrange(3)) :]
    return whole


@pytest.fixture
def refused_or_taken():
    """Each test must get some of its input through."""
    outcomes = Counter()

    @contextmanager
    def judge():
        try:
            yield
            outcomes["taken"] += 1
        except anabranch.Error as error:
            assert "panic" not in str(error)  # noqa: PT017
            outcomes[type(error).__name__] += 1

    yield judge
    print(outcomes)
    assert outcomes["taken"]


@pytest.mark.parametrize("sort", ["objects", "pages"])
def test_damage_under_a_valid_checksum(path, sort, refused_or_taken):
    path.write_bytes(lzma.decompress((TESTS / "stored/format-1.db.xz").read_bytes()))
    anabranch.open(path).close()
    original = path.read_bytes()
    with closing(sqlite3.connect(path)) as outer:
        objects = [data for _, some in packs(outer) for data in some.values()]
    pages = [data for data in objects if len(unpack(data)) == 4096]
    for pick in seeded(20, once_failed=[1000190] if sort == "objects" else []):
        victim = pick.choice(pages if sort == "pages" else objects)
        pieces = [*EXTREMES, pick.randbytes(1), pick.randbytes(2)]
        damaged = mutated(pick, victim, pieces)
        if len(page := unpack(victim)) == 4096:
            cut = pick.choice([24, 128, 4096])
            damaged = pack(mutated(pick, page[:cut], pieces, keeps_length=True) + page[cut:])
        for file in path.parent.iterdir():
            file.unlink()
        path.write_bytes(original)
        rewrite_objects(path, lambda data, change={victim: damaged}: change.get(data, data))
        with refused_or_taken(), anabranch.open(path, durability="relaxed") as db:
            for read in [
                lambda: db.main.execute("select * from agent.checkpoints"),
                lambda: db.main.execute("select * from agent.store"),
                lambda: db.main.execute("select * from system.audit"),
                lambda: list(db.main.changes(db.main.log()[-1].id)),
                lambda: db.branch("waiting").merge(),
                db.gc,
                db.check,
                lambda: db.erase(table="notes", key={"id": 1}),
                lambda: db.erase(thread="plain"),
            ]:
                with refused_or_taken():
                    read()


class Verbatim:
    """A serializer that calls any bytes msgpack."""

    def dumps_typed(self, value):
        return "msgpack", value if isinstance(value, bytes) else ormsgpack.packb(value)

    def loads_typed(self, data):
        return data[1] if data[1].startswith(b"\x93") else ormsgpack.unpackb(data[1])


def test_msgpack_comes_back_as_it_was_and_can_be_queried():
    message = ormsgpack.packb(["module", "AIMessage", {"content": "x" * 300, "type": "ai"}])
    samples = [{"a": [1.5, None, 2**63]}, ormsgpack.Ext(5, message), ["é" * 3000, b"\xff"]]
    pieces = [*EXTREMES, *(bytes([marker]) for marker in range(0xC0, 0xE0)), b"\x91" * 300]
    with anabranch.open(":memory:") as db:
        saver = AnabranchSaver(db, serde=Verbatim())
        for pick in seeded(200):
            value = b"\x93" + mutated(pick, ormsgpack.packb(samples)[1:], pieces)
            put(saver, {"value": value})
            assert saver.get_tuple(config()).checkpoint["channel_values"]["value"] == value
            db.main.execute("select * from agent.checkpoints")
            db.main.execute("select * from agent.messages")
            saver.delete_thread("t")


class AnyModel(JsonPlusSerializer):
    """A serializer that calls any bytes a Pydantic model."""

    def dumps_typed(self, value):
        if isinstance(value, bytes):
            return "msgpack", ormsgpack.packb(ormsgpack.Ext(5, value))
        return super().dumps_typed(value)


def test_a_mutated_message_is_what_the_serializer_makes_of_it():
    serde, call = AnyModel(), {"name": "f", "args": {"a": [1, 1.5, None, b"b"]}, "id": "c"}
    messages = [
        AIMessage("é", id="1", tool_calls=[call]),
        ToolMessage("", id="2", tool_call_id="c"),
    ]
    samples = [
        ormsgpack.unpackb(serde.dumps_typed(it)[1], ext_hook=lambda _, data: data)
        for it in messages
    ]
    pieces = [*EXTREMES, *(bytes([marker]) for marker in range(0x80, 0xE0))]
    with anabranch.open(":memory:") as db:
        writer, reader = AnabranchSaver(db, serde=serde), AnabranchSaver(db)
        for pick in seeded(300):
            sample = pick.choice(samples)
            # The names stay, since they say what the serializer imports and calls.
            cut = sample.index(b"\xa7content") - 1
            fields = mutated(pick, sample[cut:], pieces, keeps_length=pick.random() < 0.8)
            put(writer, {"template": sample, "value": sample[:cut] + fields})
            found = reader.get_tuple(config()).checkpoint["channel_values"]["value"]
            wanted = serde.loads_typed(serde.dumps_typed(sample[:cut] + fields))
            # A message whose id has lost its key gets a random one.
            assert len({re.sub(r"'lc_[-\w]+'", "", repr(it)) for it in (found, wanted)}) == 1
            writer.delete_thread("t")


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("a.csv", 'Loans\r\nid;name;amount;day\r\n1;"Zoë; ""Z""";1.250,5;2026-01-31\r\n2;;-3;\r\n'),
        ("a.tsv", "id\tzip\trate\n1\t00501\t1e-3\n9007199254740993\t'=1\tNaN\n"),
        ("a.jsonl", '{"id": 1, "a": {"b": [1.5, null]}}\n{"id": 2, "a": "\\ud83d\\ude00"}\n'),
    ],
    ids=["csv", "tsv", "jsonl"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_files(tmp_path, name, sample, refused_or_taken):
    pieces = [
        *EXTREMES,
        b"\xef\xbb\xbf",
        b"\xff\xfe",
        b"sep=",
        *(bytes([it]) for it in b'"\r\n\t,;.{[e-'),
    ]
    with anabranch.open(":memory:") as db:
        for pick in seeded(100):
            encoded = sample.encode(pick.choice(["utf-8", "utf-8", "utf-16", "cp1252"]))
            (tmp_path / name).write_bytes(mutated(pick, encoded, pieces))
            with refused_or_taken():
                db.main.import_file(tmp_path / name, table="t")
            db.main.execute("drop table if exists t")


def test_postgres_spellings(path):
    lines = [
        it
        for file in sorted((TESTS / "server/queries").iterdir())
        for it in file.read_text().splitlines()
    ]
    statements = [
        re.findall(r"'[^']*'|\w+|::|\S", it) for it in lines if it.lower().startswith("select")
    ]
    pieces = [[word] for words in statements for word in words]
    with Server(path) as server, psycopg.connect(server.postgres_url(), autocommit=True) as client:
        client.execute("set statement_timeout = 1000")
        taken = 0
        for pick in seeded(300):
            sql = " ".join(mutated(pick, pick.choice(statements), pieces))
            try:
                client.execute(sql.encode(), prepare=False)
                taken += 1
            except psycopg.Error as error:
                assert not client.closed, sql
                assert error.sqlstate != "XX000", sql  # noqa: PT017
    assert taken
    assert "panicked" not in server.log()
