"""`python -m tests.stored.make NAME` stores a database on each back end, for later releases.

Run it with the Python of the release whose format it is to have. A stored database is never made
again: it stands for what users have. Each is left as by a process that was killed at work.
"""

import json
import lzma
import math
import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore
from support import lending, postgres, s3

from ..saver.graphs import DeltaState, TranscriptState, config, echo, one_node
from .places import File, Prefix, Schema

FOLDER = Path(__file__).parent
#: A sync job stores its location, so this is the same in every test.
LAKE = f"s3://{s3.BUCKET}/stored-lake"
CENTURY = timedelta(days=36500)
LONG_STATE = {"text": " ".join(map(str, range(3000))), "list": [f"{n:60}" for n in range(80)]}
RECORDED = ["system.commits", "system.grants", "system.roles", "system.holds", "system.tags"]
ON_EACH_BRANCH = ["checkpoints", "writes", "messages", "store", "attempts"]


def embed(texts):
    return [[text.count("dog"), text.count("house")] for text in texts]


def store_on(branch):
    return AnabranchStore(branch, index={"embed": embed, "dims": 2, "fields": ["text"]})


def delta_graph(branch):
    return one_node(DeltaState, lambda _: {"items": ["node"]}, AnabranchSaver(branch))


def fill(db):
    main = db.main
    db.set_retention(history=math.inf)
    main.tag("loaded")
    main.executescript("""
        create table notes (id integer primary key, body text, scan blob, n integer);
        create index by_body on notes (body);
        create virtual table search using fts5(body);
        insert into search values ('a fixed rate');
        insert into notes values (1, 'kept', zeroblob(9000), 0), (2, 'to be erased', null, 0);
    """)
    main.set_merge_rule("notes", "n", "sum")
    next(iter(main.changes(cursor="reader")), None)
    merged, waiting = main.fork("merged"), main.fork("waiting")
    for branch, amount in [(merged, 1), (waiting, 10), (main, 100)]:
        branch.execute("update notes set n = n + ? where id = 1", [amount])
        branch.execute("insert into notes (body) values (?)", [f"from {branch.name}"])
    merged.execute("alter table notes rename column body to words")
    merged.merge()
    store_on(main).put(("users", "ann"), "pet", {"text": "has a dog", "big": 2**70})
    store_on(main).put(("users", "ann"), "plan", {"text": "wants a house"})
    main.thread("plain").save({"bytes": b"\x00\xff", "list": [1.5, None, "é"]})
    db.once("charge", lambda _: {"cents": 1250})
    db.erase(table="notes", key={"id": 2})
    db.create_role("clerk")
    db.grant("clerk", "read", branch="main", table="loans", columns=["id", "status"])
    main.protect()
    return {"token": db.create_token("clerk")}


def add_history(db):
    """A reset, a partial merge, a line of ancestors, and the schema's rarer notes."""
    side = db.main.fork("side", ttl=CENTURY)
    side.executescript("create table a (x); create table b (x); create table c (x); drop table c")
    side.execute("alter table b rename to d")
    good = side.head
    side.execute("insert into a values ('undone')")
    side.reset(good)
    child = side.fork("child")
    child.executescript("insert into a values ('merged'); insert into d values ('left')")
    child.merge(tables=["a"])
    child.fork("grandchild").create_token(ttl=CENTURY, note="for one fork")


def add_threads(db):
    main, saver = db.main, AnabranchSaver(db.main)
    main.thread("long").save(LONG_STATE)
    for turn in range(5):
        delta_graph(main).invoke({"items": [turn]}, config("delta"))
    saver.prune(["delta"])
    for turn in ["one", "two"]:
        echo(saver, TranscriptState).invoke({"messages": [turn]}, config("transcript"))
    main.thread("deleted").save({"n": 1})
    db.once("lingering", lambda _: 1, thread="deleted")
    main.fork("keeper")
    saver.delete_thread("deleted")
    db.once("expiring", lambda _: "kept", ttl=CENTURY, thread="plain")
    list(main.changes(since=main.head, cursor="agent", tables=["agent.store", "system.audit"]))
    graph, ws = lending.build_agent(db)
    for loan in (15, 16):
        graph.invoke({"messages": ["again"], "loan": loan}, config(f"loan-{loan}"))
    ws.publish_all([config("loan-15"), config("loan-16")])


def add_rules(db, url):
    db.create_role("agent")
    for privilege in ["read", "fork"]:
        db.grant("agent", privilege, branch="main")
    db.grant("agent", "write", threads="own-*")
    db.grant("agent", "write", namespace=("users", "bob"))
    db.set_quota("agent", forks=1, bytes=1 << 20)
    db.hold("case", threads="plain")
    db.hold("audit", namespace=("users", "ann"))
    db.audit_reads(["findings"])
    db.set_retention(threads=CENTURY, items=CENTURY, forks=CENTURY, audit=CENTURY)
    db.branch("keeper").protect(merges_only=True)
    with anabranch.open(url, role="agent") as own:
        own.main.fork("own").execute("create table scratch (x)")


def add_syncs(db):
    """It leaves an erasure unfinished, since that cannot reach the lake."""
    shop, lake = db.main.fork("shop"), Prefix(LAKE)
    shop.executescript("""
        create table people (id integer primary key, name text);
        create table orders (id integer primary key, person integer references people);
        insert into people values (1, 'stays'), (2, 'to be erased');
        insert into orders values (1, 1), (2, 2);
    """)
    shop.sync_to_delta(LAKE, tables=["people", "orders"], name="out", every=CENTURY)
    shop.sync_from_delta(f"{LAKE}/orders", table="copy", key="id", name="in", every=CENTURY)
    shop.execute("insert into people values (3, 'not synced yet')")
    tables = lake.dump()
    for key in lake.names():
        lake.request("DELETE", key)
    with suppress(anabranch.Error):
        db.erase(table="people", key={"id": 2}, cascade=True)
        raise AssertionError("the erasure has finished")
    return tables


def queries(db):
    """Everything that can be read, as a point, a branch and SQL."""
    yield from ((None, "main", f"select * from {table}") for table in RECORDED)
    yield None, "main", "select * from system.effects where key != 'pending'"
    yield None, "main", "select name, position from system.syncs"
    seen = set()
    for branch in db.branches():
        if branch.name in ("main", "keeper"):
            yield from ((None, branch.name, f"select * from agent.{it}") for it in ON_EACH_BRANCH)
        for commit in branch.log():
            listing = "select name from sqlite_schema where type = 'table'"
            tables = [] if commit.id in seen else branch.at(commit.id).execute(listing)
            seen.add(commit.id)
            yield from ((commit.id, branch.name, f"select * from {name}") for (name,) in tables)


def answer(db, point, name, sql):
    result = (db.branch(name).at(point) if point else db.branch(name)).execute(sql)
    return [dict(zip(result.columns, map(repr, row), strict=True)) for row in result]


def work_until_killed(url, folder):
    db = anabranch.open(url, actor="lending")
    facts = fill(db)
    add_history(db)
    add_threads(db)
    add_rules(db, url)
    db.gc()
    (folder / "lake").write_bytes(add_syncs(db))
    facts["anchor"] = db.verify_audit().anchor
    audit = None, "main", "select * from system.audit"
    facts["answers"] = [(audit, answer(db, *audit))]
    # Enough events to overflow the branch's record, which nothing seals.
    for number in range(20):
        db.branch("grandchild").thread("unsealed").save({"number": number})
    facts["answers"] += [(query, answer(db, *query)) for query in queries(db)]
    (folder / "json").write_text(json.dumps(facts))
    db.create_token("clerk", note="its event is in the process's journal")
    db.once("pending", lambda _: os.kill(os.getpid(), signal.SIGKILL))


def store(name, place, folder):
    anabranch.open(place.url, create=True).close()
    lending.create(place.url)
    arguments = {"target": work_until_killed, "args": (place.url, folder)}
    worker = multiprocessing.get_context("spawn").Process(**arguments)
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGKILL
    parts = {place.kind: place.dump()} | {it: (folder / it).read_bytes() for it in ["json", "lake"]}
    for suffix, content in parts.items():
        with lzma.open(FOLDER / f"{name}.{suffix}.xz", "xb") as file:
            file.write(content)


def make(name):
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres.Postgres(postgres.find_programs()) as database,
        s3.Minio(s3.find_program()) as buckets,
    ):
        os.environ.update(buckets.environment())
        for back_end, place in [
            ("file", File(Path(folder, "stored.db"))),
            ("postgres", Schema(f"{database.url}?schema=being_stored")),
            ("s3", Prefix(f"s3://{s3.BUCKET}/stored")),
        ]:
            store(f"{name}-{back_end}", place, Path(folder))


if __name__ == "__main__":
    make(*sys.argv[1:])
