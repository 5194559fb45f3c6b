"""`python -m tests.stored.make NAME` stores a database of today's format, for later releases.

A stored one is never made again: it stands for what users have.
"""

import json
import lzma
import math
import sys
import tempfile
from pathlib import Path

import anabranch
from anabranch.langgraph import AnabranchStore
from support import lending

FOLDER = Path(__file__).parent
RECORDED = ["system.commits", "system.audit", "system.effects", "system.grants", "system.roles"]
ON_EACH_BRANCH = ["agent.checkpoints", "agent.writes", "agent.messages", "agent.store"]


def embed(texts):
    return [[text.count("dog"), text.count("house")] for text in texts]


def store_on(branch):
    return AnabranchStore(branch, index={"embed": embed, "dims": 2, "fields": ["text"]})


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
    return {"token": db.create_token("clerk"), "anchor": db.verify_audit().anchor}


def queries(db):
    """Everything that can be read, as a point, a branch and SQL."""
    yield from ((None, "main", f"select * from {table}") for table in RECORDED)
    for branch in db.branches():
        yield from ((None, branch.name, f"select * from {table}") for table in ON_EACH_BRANCH)
        for commit in branch.log():
            tables = branch.at(commit.id).execute(
                "select name from sqlite_schema where type = 'table'"
            )
            yield from ((commit.id, branch.name, f"select * from {name}") for (name,) in tables)


def answer(db, point, name, sql):
    result = (db.branch(name).at(point) if point else db.branch(name)).execute(sql)
    return [dict(zip(result.columns, map(repr, row), strict=True)) for row in result]


def make(name):
    with tempfile.TemporaryDirectory() as folder:
        lending.create(path := Path(folder, "stored.db"))
        with anabranch.open(path, actor="lending") as db:
            facts = fill(db)
            facts["answers"] = [(query, answer(db, *query)) for query in queries(db)]
        for suffix, content in [("db", path.read_bytes()), ("json", json.dumps(facts).encode())]:
            with lzma.open(FOLDER / f"{name}.{suffix}.xz", "xb") as file:
                file.write(content)


if __name__ == "__main__":
    make(*sys.argv[1:])
