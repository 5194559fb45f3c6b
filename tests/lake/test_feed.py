import json
import random
import signal
import subprocess
from collections import Counter
from itertools import islice

import pytest

import anabranch
from anabranch.langgraph import AnabranchStore
from support.server import Server, command, run

from ..server.clients import api
from .reading import SEEDS

TABLE = "create table t (id integer primary key, n)"


def brief(entries):
    return [(it.op, it.before and it.before["n"], it.after and it.after["n"]) for it in entries]


def test_changes_come_in_commit_order_with_both_images(main):
    start = main.head
    commits = []
    for sql in [
        TABLE,
        "insert into t values (1, 'a')",
        "update t set n = 'b'",
        "alter table t add more",
        "delete from t",
    ]:
        main.execute(sql)
        commits.append(main.log(1)[0])
    entries = [*main.changes(since=start)]
    assert [(it.commit, it.time) for it in entries] == [(it.id, it.time) for it in commits]
    assert [it.op for it in entries] == ["schema", "insert", "update", "schema", "delete"]
    assert (entries[2].key, entries[2].before, entries[2].after) == (
        {"id": 1},
        {"id": 1, "n": "a"},
        {"id": 1, "n": "b"},
    )
    assert (entries[3].schema.op, entries[3].schema.name) == ("create", "more")
    assert [*main.changes()] == entries
    assert [*main.changes(since=commits[2])] == entries[3:]
    with pytest.raises(anabranch.NotFound, match='no table "typo"'):
        main.changes(tables=["typo"])


def test_a_cursor_moves_only_past_whole_commits_that_were_taken(main):
    main.execute(TABLE)
    assert [*main.changes(since=main, cursor="c")] == []
    main.execute("insert into t values (1, 1)")
    main.execute("insert into t values (2, 2), (3, 3)")
    for entry in main.changes(cursor="c"):
        if entry.after["n"] == 3:
            break
    assert [it.after["n"] for it in main.changes(cursor="c")] == [2, 3]
    assert [*main.changes(cursor="c")] == []

    main.execute("insert into t values (4, 4)")
    one, other = main.changes(cursor="c"), main.changes(cursor="c")
    assert len([*one]) == 1
    with pytest.raises(anabranch.Busy, match="another reader"):
        list(other)


def test_a_cursor_keeps_its_history_and_shows_how_much(db, main):
    db.set_retention(history=0)
    main.execute(TABLE)
    main.execute("insert into t values (1, 0)")
    start = main.head
    main.changes(since=start, cursor="slow")
    for n in range(1, 6):
        main.execute("update t set n = ?", (n,))
    main.reset(start)
    db.gc()
    held = "select name, commit_id, commits_behind, held_bytes > 0 from system.cursors"
    assert main.execute(held).rows == [("slow", start, 6, 1)]
    steps = [("update", n, (n + 1) % 6) for n in range(6)]
    assert brief(islice(main.changes(cursor="slow"), 1)) == steps[:1]
    db.check()
    assert brief(main.changes(cursor="slow")) == steps
    assert main.execute(held).rows == [("slow", start, 0, 0)]

    main.execute("update t set n = 7")
    passed = main.head
    main.execute("update t set n = 8")
    main.drop_cursor("slow")
    db.gc()
    with pytest.raises(anabranch.NotFound, match="expired"):
        main.changes(since=passed)
    assert brief(it for it in main.changes() if it.after) == [("insert", None, 8)]


@pytest.mark.parametrize("seed", SEEDS)
def test_replaying_the_feed_gives_the_table(local, seed):
    pick, main, rows = random.Random(seed), local.main, Counter()
    local.set_retention(history=0)
    main.execute(TABLE)
    main.tag("empty")
    main.changes(since=main, cursor="c")
    for _ in range(150):
        target = main.fork() if pick.random() < 0.2 else main
        target.execute("replace into t values (?, ?)", (pick.randrange(20), pick.random()))
        match pick.randrange(12):
            case _ if target != main:
                target.merge() if pick.random() < 0.7 else main.reset(target)
                target.discard(purge=True)
            case 0:
                main.execute("delete from t where id % 3 = ?", (pick.randrange(3),))
            case 1:
                main.reset("empty")
            case 2:
                local.gc()
            case 3 | 4:
                for entry in main.changes(cursor="c"):
                    rows.subtract(tuple(it.values()) for it in [entry.before] if it)
                    rows.update(tuple(it.values()) for it in [entry.after] if it)
                    assert min(rows.values()) >= 0
                assert +rows == Counter(main.execute("select * from t").rows)


def test_the_agent_s_tables_and_the_audit_trail_have_a_feed(db, main):
    def news():
        found = main.changes(cursor="c", tables=["agent.*", "system.audit"])
        return [it for it in found if it.table != "system.audit" or it.after["action"] == "fork"]

    store, thread = AnabranchStore(main), main.thread("chat")
    thread.save({"messages": [{"role": "user", "content": "hello"}]})
    store.put(("ann",), "likes", {"drink": "tea"})
    assert Counter((it.table, it.op) for it in news()) == {
        (f"agent.{table}", "insert"): 1 for table in ["threads", "checkpoints", "messages", "store"]
    }
    thread.save({"messages": [*thread.load()["messages"], {"role": "ai", "content": "hi"}]})
    store.put(("ann",), "likes", {"drink": "coffee"})
    main.fork()
    db.gc()
    found = {it.table: it for it in news()}
    assert {table: it.op for table, it in found.items()} == {
        "agent.threads": "update",
        "agent.checkpoints": "insert",
        "agent.messages": "insert",
        "agent.store": "update",
        "system.audit": "insert",
    }
    assert found["agent.messages"].after["content"] == "hi"
    assert json.loads(found["agent.store"].before["value"]) == {"drink": "tea"}
    store.delete(("ann",), "likes")
    assert [(it.op, it.key) for it in news()] == [
        ("delete", {"namespace": '["ann"]', "key": "likes"})
    ]


def test_the_command_follows(place, main):
    main.execute(TABLE)
    line = [*command(), "changes", place, "--follow", "--json", "--cursor", "c"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert json.loads(follower.stdout.readline())["schema"]["op"] == "create"
            main.execute("insert into t values (1, x'00')")
            assert json.loads(follower.stdout.readline())["after"] == {"id": 1, "n": {"$hex": "00"}}
        finally:
            follower.send_signal(signal.SIGINT)
    assert follower.returncode == 0
    main.execute("update t set n = 2")
    assert run("changes", place, "--cursor", "c").splitlines()[-3:] == [
        "table t",
        "~ id=1",
        "    n: x'00' -> 2",
    ]


def events(lines):
    event = {}
    for line in lines:
        if line:
            event.update([line.split(": ", 1)])
        else:
            yield event.pop("id", None), event.pop("event", None), json.loads(event.pop("data"))


def test_http_streams_events_and_resumes_after_the_last_one(path):
    route = "/v1/branches/main/changes"
    with Server(path) as server, server.open() as db, api(server) as client:
        db.main.execute(TABLE)
        db.create_role("reader")
        db.grant("reader", "read")
        db.grant("reader", "time_travel")
        own = {"Authorization": f"Bearer {db.create_token('reader')}"}
        asked = {"since": db.main.head, "cursor": "c", "follow": True}
        with client.stream("GET", route, params=asked, headers=own) as response:
            assert response.headers["content-type"] == "text/event-stream"
            stream = events(response.iter_lines())
            db.main.execute("insert into t values (1, 'a\nb'), (2, 'c')")
            first = db.main.head
            seen = [(id, data["after"]["n"]) for id, _, data in islice(stream, 2)]
            assert seen == [(None, "a\nb"), (first, "c")]
            db.main.execute("delete from t where id = 1")
            assert next(stream)[2]["op"] == "delete"
            db.revoke("reader", "time_travel")
            assert [(kind, data["kind"]) for _, kind, data in stream] == [
                ("error", "permission_denied")
            ]
        again = client.get(route, params={"cursor": "c"}, headers={"Last-Event-ID": first})
        assert [data["op"] for *_, data in events(again.text.splitlines())] == ["delete"]
        assert client.get(route, params={"cursor": "c"}).text == ""


def test_the_feed_and_exports_show_a_role_only_what_it_may_read(local, path, tmp_path):
    main = local.main
    main.executescript("""
        create table t (id integer primary key, n, ssn); create table hidden (n);
        insert into t values (1, 1, 'secret'); insert into hidden values ('secret');
    """)
    main.execute("update t set ssn = 'secret too'")
    for thread in ["acme/1", "other"]:
        main.thread(thread).save({"said": "fine" if "/" in thread else "secret"})
    AnabranchStore(main).put(("other",), "k", {"said": "secret"})
    local.create_role("clerk")
    local.grant("clerk", "read", table="t", columns=["id", "n"])
    local.grant("clerk", "read", threads="acme/*")
    main.changes(cursor="admin's")
    with anabranch.open(path, role="clerk") as db:
        with pytest.raises(anabranch.PermissionDenied, match="time_travel"):
            db.main.changes()
        local.grant("clerk", "time_travel")
        everything = [*db.main.changes(tables=["*", "agent.*", "system.*"]), *db.main.changes()]
        assert "secret" not in repr(everything)
        assert {it.table for it in everything if it.after} == {
            "t",
            "agent.threads",
            "agent.checkpoints",
        }
        assert db.main.execute("select * from system.cursors").rows == []
        for refused in [
            lambda: db.main.changes(tables=["hidden"]),
            lambda: db.main.changes(tables=["system.audit"]),
            lambda: db.main.changes(cursor="admin's"),
            lambda: db.main.drop_cursor("admin's"),
            lambda: db.main.export(tmp_path / "a.csv", "t"),
            lambda: db.main.export(tmp_path / "a.sqlite"),
        ]:
            with pytest.raises(anabranch.PermissionDenied):
                refused()
        assert db.main.export(tmp_path / "a.csv", query="select id, n from t") == 1
