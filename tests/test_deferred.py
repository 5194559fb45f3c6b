"""Checkpoints and items that are stored as they came are seen by everything, as any others are.

A handle defers a write once it has made the two before it. Two handles that take turns defer none.
"""

import hashlib
import itertools
import json
import os
import random
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.store.base import PutOp

import anabranch
from anabranch import Busy, LimitExceeded, PermissionDenied
from anabranch.langgraph import AnabranchSaver, AnabranchStore

from .governance.stored import packs, traces
from .saver.graphs import config, echo

SEEDS = range(int(os.environ.get("ANABRANCH_SEEDS", "6")))
NS = ("users", "ann")
GONE, KEPT = (hashlib.sha256(seed).hexdigest()[:40] for seed in (b"gone", b"kept"))
INDEX = {"embed": lambda texts: [[len(it), 1] for it in texts], "dims": 2, "fields": ["text"]}


def put_items(branch, keys, namespace=NS, text="text"):
    store = AnabranchStore(branch)
    for key in keys:
        store.put(namespace, str(key), {"text": text})


def keys_of(branch):
    return [item.key for item in AnabranchStore(branch).search((), limit=10**6)]


def chat(branch, texts, thread="t"):
    graph = echo(AnabranchSaver(branch))
    for text in texts:
        graph.invoke({"messages": [text]}, config(thread))


def said(branch, thread="t"):
    state = echo(AnabranchSaver(branch)).get_state(config(thread)).values
    return [it.content for it in state.get("messages", [])[::2]]


def save(saver, thread, id, parent, values, namespace="", follows=True):
    place = config(thread, checkpoint_ns=namespace, checkpoint_id=parent)
    checkpoint = {**empty_checkpoint(), "id": id, "ts": "2026-01-01T00:00:00+00:00"}
    checkpoint["channel_values"] = values
    given = {"thread_id": thread} if follows else {}
    saver.put({**place, "metadata": given}, checkpoint, {"source": "loop"}, {})


def deferred_copies(db, folder, text):
    """How many chain entries in a backup hold `text`. Unlike pages, they start with the marker."""
    db.backup(copy := folder / f"{os.urandom(4).hex()}.backup")
    with closing(sqlite3.connect(copy)) as outer:
        objects = [data for _, pack in packs(outer) for data in pack.values()]
    return sum(data.startswith(b"\x80\x00") and text.encode() in data for data in objects)


def test_writes_are_deferred_until_a_fork_a_deletion_or_the_close(path, tmp_path):
    db = anabranch.open(path)
    store = AnabranchStore(db.main)
    for fold in (db.main.fork, lambda: store.delete(NS, "0"), db.close):
        put_items(db.main, range(3))
        chat(db.main, ["first"])
        put_items(db.main, range(5), text=KEPT)
        chat(db.main, [GONE])
        assert deferred_copies(db, tmp_path, KEPT) == 5
        assert deferred_copies(db, tmp_path, GONE) > 0
        fold()
        with anabranch.open(path) as other:
            assert deferred_copies(other, tmp_path, KEPT) == 0
            assert said(other.main)[-1] == GONE


def random_writes(rng):
    """Calls that take a saver and a store. Some must fail."""
    lists, ids = {}, {}
    for number in range(400):
        thread, kind = rng.choice("aaabc"), rng.randrange(100)
        namespace = rng.choice(["", "", "", "inner"])
        saved = ids.setdefault((thread, namespace), [None])
        parent = saved[-1] if rng.randrange(12) else rng.choice(saved)
        text = f"{rng.randrange(30)} " * rng.choice([1, 1, 20, 200, 3000])
        if kind < 45:
            old = lists.get(thread, [])
            new = [f"{number} {n} {text[:400]}" for n in range(rng.choice([0, 1, 1, 30]))]
            lists[thread] = old[rng.choice([0, 0, 0, 5]) :] + new
            values = {"list": lists[thread], "text": text, "map": {"inner": new, "text": text}}
            id = f"{number:04}" if rng.randrange(12) else saved[-1] or "0"
            saved.append(id)
            new = thread, id, parent, values, namespace, rng.randrange(5) > 0
            yield lambda saver, _, new=new: save(saver, *new)
        elif kind < 65:
            place = config(thread, checkpoint_ns=namespace, checkpoint_id=parent or "0")
            writes = [(rng.choice(["list", "__error__"]), [text, number]), ("text", text)]
            new = place, writes[: rng.randrange(3)], rng.choice("xy")
            yield lambda saver, _, new=new: saver.put_writes(*new)
        elif kind < 97:
            values = [{"text": text}] * 9 + [None]
            keys = [*map(str, range(30)), "k" * 5000]
            namespaces = [(thread,)] * 20 + [("n" * 5000,)]
            ops = [
                PutOp(rng.choice(namespaces), rng.choice(keys), rng.choice(values))
                for _ in range(rng.choice([1, 1, 1, 4]))
            ]
            yield lambda _, store, ops=ops: store.batch(ops)
        elif kind < 99:
            yield lambda saver, _, thread=thread: saver.prune([thread])
        else:
            yield lambda saver, _: saver.delete_thread("c")


def outcome(call, saver, store):
    try:
        return call(saver, store)
    except anabranch.Error as error:
        return type(error), re.sub(r"deleted at .*?,", "", str(error))


def everything(db):
    queries = [
        "select * from agent.checkpoints",
        "select * from agent.writes",
        "select thread_id, checkpoints, status from agent.threads",
        "select namespace, key, value, updated_at > created_at from agent.store",
    ]
    found = AnabranchStore(db.main, index=INDEX).search((), query="text", limit=1000)
    return [db.main.execute(it).rows for it in queries], [(it.key, it.score) for it in found]


@pytest.mark.parametrize("seed", SEEDS)
def test_deferring_changes_no_result_and_no_error(tmp_path, seed):
    def handles(db):
        return AnabranchSaver(db.main), AnabranchStore(db.main, index=INDEX)

    with (
        anabranch.open(tmp_path / "a.db", durability="relaxed") as alone,
        anabranch.open(tmp_path / "a.db") as reader,
        anabranch.open(tmp_path / "b.db", durability="relaxed") as first,
        anabranch.open(tmp_path / "b.db", durability="relaxed") as second,
    ):
        rng, own, errors = random.Random(seed), handles(alone), set()
        in_turn = itertools.cycle([handles(first), handles(second)])
        for call in random_writes(rng):
            result = outcome(call, *own)
            assert result == outcome(call, *next(in_turn))
            errors.add(result[0] if isinstance(result, tuple) else None)
            if rng.randrange(80) == 0:
                reader.gc()
                assert everything(rng.choice([alone, reader])) == everything(first)
        assert everything(alone) == everything(reader) == everything(first)
        assert {Busy, LimitExceeded} <= errors
        audited = "select action, object, thread_id from system.audit where action = 'write'"
        assert alone.main.execute(audited).rows == first.main.execute(audited).rows
        reader.check()


def test_a_get_and_a_search_see_each_put(path):
    with anabranch.open(path, durability="relaxed") as db, anabranch.open(path) as other:
        stores, rng, model = [AnabranchStore(it.main) for it in (db, other)], random.Random(2), {}
        for turn in range(500):
            key = str(rng.randrange(25))
            if rng.randrange(2):
                save(AnabranchSaver(db.main), "t", f"{turn:03}", None, {}, follows=False)
            else:
                model[key] = {"n": turn}
                stores[0].put(NS, key, model[key])
            store, key = rng.choice(stores), rng.choice([key, str(rng.randrange(25))])
            if rng.randrange(8):
                assert getattr(store.get(NS, key), "value", None) == model.get(key)
            else:
                assert {it.key: it.value for it in store.search(NS, limit=99)} == model


def test_forks_and_merges_have_them_at_once(main):
    put_items(main, range(5))
    chat(main, "ab")
    fork = main.fork()
    put_items(main, range(5, 10))
    put_items(fork, range(10, 15))
    chat(fork, "cd")
    chat(main, "xy", thread="other")
    assert (said(fork), said(main)) == ([*"abcd"], [*"ab"])
    diff = fork.diff()
    assert (len([*diff.threads]), len([*diff.items])) == (1, 5)
    fork.merge()
    assert (said(main), said(main, "other")) == ([*"abcd"], [*"xy"])
    assert sorted(map(int, keys_of(main))) == [*range(15)]
    assert not fork.diff()


def test_the_feed_gives_each_once(db, main):
    def news():
        return [(it.op, it.key["key"]) for it in main.changes(cursor="c", tables=["agent.store"])]

    rng, seen = random.Random(1), set()
    for turn in range(60):
        keys = {str(rng.randrange(80)) for _ in range(rng.randrange(6))}
        put_items(main, keys, text=f"{turn} " * 100)
        if turn % 17 == 0:
            main.fork()
            db.gc()
        assert news() == [("update" if key in seen else "insert", key) for key in sorted(keys)]
        seen |= keys


@pytest.mark.parametrize("subject", [{"thread": "gone"}, {"namespace": ["gone"]}])
def test_an_erasure_reaches_every_chain(path, tmp_path, subject):
    with anabranch.open(path) as db:
        discarded = db.main.fork("discarded")
        for branch in (discarded, db.main, db.main):
            put_items(branch, range(4), text=KEPT)
            if "thread" in subject:
                chat(branch, ["first", GONE], thread="gone")
            else:
                put_items(branch, range(4), ("gone",), GONE)
            [*branch.changes(cursor=f"at-{time.monotonic_ns()}", tables=["agent.*"])]
        discarded.discard()
        assert deferred_copies(db, tmp_path, GONE) > 0
        db.erase(**subject)
        assert (said(db.main, "gone"), keys_of(db.main)) == ([], [*"0123"])
        put_items(db.main, range(4, 8))
        db.check()
    assert traces(path, GONE.encode()) == []
    assert traces(path, KEPT.encode())


def test_a_later_hold_or_a_later_read_does_not_change_what_a_put_did(db, main):
    store = AnabranchStore(main)
    put_items(main, range(3))
    store.put(NS, "short", {"n": 1}, ttl=1e-7)
    time.sleep(0.01)
    store.put(NS, "short", {"n": 2})
    written = time.time()
    db.hold("case", namespace=NS)
    item = store.get(NS, "short")
    assert item.created_at == item.updated_at
    assert item.updated_at.timestamp() <= written
    with pytest.raises(PermissionDenied, match="hold"):
        store.put(NS, "short", {"n": 3})


def test_a_quota_counts_only_the_fork_s_own(path):
    with anabranch.open(path) as db:
        db.create_role("agent")
        db.grant("agent", "read")
        db.grant("agent", "fork")
        db.grant("agent", "write")
        db.set_quota("agent", bytes=15_000)
        for key in range(20):
            put_items(db.main, [key], text=os.urandom(1000).hex())
        with anabranch.open(path, role="agent") as agent:
            fork, stored = agent.main.fork(), 0
            with pytest.raises(LimitExceeded, match="quota"):  # noqa: PT012
                for stored in range(20):
                    put_items(fork, [f"own {stored}"], text=os.urandom(500).hex())
            assert stored >= 5
            assert len(keys_of(fork)) == 20 + stored


def test_threads_share_a_chain_and_one_failure_spoils_no_other_write(main):
    saver = AnabranchSaver(main)

    def run(thread):
        parent, texts = None, []
        for step in range(60):
            texts.append(f"{thread} {step} " * 20)
            save(saver, thread, f"{step:03}", parent, {"texts": texts})
            if step % 20 == 19:
                with pytest.raises(Busy):
                    save(saver, thread, f"{step:03}b", parent, {"texts": [*texts, KEPT * 9]})
            parent = f"{step:03}"
            if step % 7 == 0:
                assert saver.get_tuple(config(thread)).checkpoint["channel_values"] == {
                    "texts": texts
                }
        return texts

    with ThreadPoolExecutor(6) as pool:
        expected = dict(zip("abcdef", pool.map(run, "abcdef"), strict=True))
    last = "select thread_id, state ->> 'texts' from agent.checkpoints where checkpoint_id = '059'"
    assert {thread: json.loads(texts) for thread, texts in main.execute(last)} == expected


WRITER = """
    from langgraph.checkpoint.base import empty_checkpoint
    from anabranch.langgraph import AnabranchSaver, AnabranchStore

    name, branch = args
    branch = anabranch.open(path).branch(branch)
    saver, store = AnabranchSaver(branch), AnabranchStore(branch)
    place = {"configurable": {"thread_id": name, "checkpoint_ns": ""}}
    for n in range(10**6):
        values = {"texts": [f"{name} {it} " * 9 for it in range(max(0, n - 40), n + 1)]}
        checkpoint = {**empty_checkpoint(), "id": f"{n:07}", "channel_values": values}
        place = saver.put(place, checkpoint, {}, {})
        store.put((name,), str(n), {"n": n})
        print(n)
        # Leaves the others a few writes in a row.
        time.sleep(0.01 * (n % 9 == 0))
"""


def test_other_processes_see_them_at_once_and_a_kill_loses_none(path, spawn):
    def assert_has(name, branch, n):
        assert AnabranchStore(branch).get((name,), str(n)).value == {"n": n}
        found = AnabranchSaver(branch).get_tuple(config(name, checkpoint_id=f"{n:07}"))
        assert found.checkpoint["channel_values"]["texts"][-1] == f"{name} {n} " * 9

    with anabranch.open(path) as db:
        branches = {"a": db.main, "b": db.main, "c": db.main.fork("own")}
        writers = {name: spawn(WRITER, name, branch.name) for name, branch in branches.items()}
        for n in range(150):
            for name, writer in writers.items():
                assert_has(name, branches[name], int(writer.stdout.readline()))
            if n % 50 == 25:
                db.gc()
                assert_has("a", db.main.fork(), n)
        last = {}
        for name, writer in writers.items():
            writer.kill()
            last[name] = 149 + writer.stdout.read().count("\n")
    with anabranch.open(path) as db:
        db.gc()
        db.check()
        for name, n in last.items():
            branch = db.branch(branches[name].name)
            assert_has(name, branch, n)
            assert len(AnabranchStore(branch).search((name,), limit=10**6)) > n
