"""A fork's statements hold users' values, so erasure and rights reach them."""

import json
import os
import subprocess

import psycopg
import pytest
from langgraph.graph import START, StateGraph

import anabranch
from anabranch import MergeConflict
from anabranch.langgraph import AnabranchSaver, Workspace
from support.server import Server, command

from ..server.clients import api
from .loans import SCHEMA, SECRET, State, column, on_thread, sql_agent
from .stored import traces
from .test_erasure import KEPT, MARKER, assert_gone

NUMBER = 78_051_120_987
PEOPLE = f"""
    create table people (id integer primary key, name text unique, phone integer);
    create table blocked (name text);
    create table log (id integer primary key, what text);
    create view names as select name from people;
    insert into people values (7, '{MARKER}', {NUMBER}), (8, '{KEPT}', 1);
"""
NOTE = "insert into log (what) values ('looked')"
# Each has the erased value in a script, and would have another outcome after `CHANGE`.
STATEMENTS = {
    "result": ("select name from people", ()),
    "view": ("select * from names", ()),
    "parameter": ("select count(*) from people where name != ?", [MARKER]),
    "literal": (f"select count(*) from people where name != '{MARKER}'", ()),
    "write": ("update people set phone = 2 where name != ? returning id", [MARKER]),
    "parameter-elsewhere": ("select count(*) from blocked where name != :it", {"it": MARKER}),
    "literal-elsewhere": (f"select count(*) from blocked where name != 'x{MARKER.upper()}'", ()),
    "number-elsewhere": ("select count(*) from blocked where name != ?", [NUMBER]),
}
CHANGE = "insert into people values (9, 'new', 0); insert into blocked values ('new')"


def erase_person(db):
    db.erase(table="people", key={"id": 7})


def shown(conflicts):
    fields = "table key column base source target hint brief sql parameters thread_id node"
    return repr([[str(it), *(getattr(it, name) for name in fields.split())] for it in conflicts])


def assert_stale_without_the_person(merge):
    with pytest.raises(MergeConflict) as stopped:
        merge()
    assert {it.kind for it in stopped.value.conflicts} == {"stale"}
    text = shown(stopped.value.conflicts).lower()
    assert MARKER[:8] not in text
    assert str(NUMBER) not in text


def scripts_with(path, marker):
    return [it for it in traces(path, marker.encode()) if it.startswith("script")]


@pytest.mark.parametrize("name", STATEMENTS)
def test_an_erased_value_leaves_stored_scripts_and_their_reads_still_count(path, name):
    with anabranch.open(path) as db:
        db.main.executescript(PEOPLE)
        fork = db.main.fork("side")
        fork.execute(*STATEMENTS[name])
        fork.execute(NOTE)
    assert name == "number-elsewhere" or scripts_with(path, MARKER) + scripts_with(
        path, MARKER.upper()
    )
    with anabranch.open(path) as db:
        erase_person(db)
        db.main.executescript(CHANGE)
        assert_stale_without_the_person(db.branch("side").merge)
        db.check()
    assert_gone(path)
    assert_gone(path, MARKER.upper())


@pytest.mark.everywhere
@pytest.mark.parametrize("eraser", ["this process", "another"])
@pytest.mark.parametrize("commits", [True, False])
def test_reads_that_wait_in_memory_do_not_bring_it_back(db, path, spawn, eraser, commits):
    db.main.executescript(PEOPLE)
    fork = db.main.fork("side")
    fork.execute(NOTE)
    for name in STATEMENTS.keys() - {"write"}:
        fork.execute(*STATEMENTS[name])
    if eraser == "another":
        assert spawn("anabranch.open(path).erase(table='people', key={'id': 7})").wait() == 0
    else:
        erase_person(db)
    if commits:
        fork.execute(NOTE)
    db.main.executescript(CHANGE)
    assert_stale_without_the_person(fork.merge)
    fork.refresh(stale="ignore")
    db.backup(copy := path.with_name("copy.db"))
    assert_gone(copy)


def test_a_script_that_has_nothing_of_the_row_is_still_replayed(db):
    db.main.executescript(f"{PEOPLE} insert into log values (1, 'a')")
    fork = db.main.fork()
    fork.execute("update log set what = what || 'b'")
    erase_person(db)
    db.main.execute("update log set what = what || 'c'")
    fork.merge(on_conflict="replay")
    assert column(db.main, "select what from log") == ["acb"]


def test_an_erased_row_leaves_a_threads_scripts(path):
    with anabranch.open(path) as db:
        db.main.executescript(PEOPLE)
        graph = sql_agent(db.main)[1]
        graph.invoke({"messages": ["update people set phone = 2 returning name"]}, on_thread("t"))
    assert scripts_with(path, MARKER)
    with anabranch.open(path) as db:
        erase_person(db)
        sql_agent(db.main)[0].publish(on_thread("t"))
        assert column(db.main, "select phone from people") == [2]
    assert_gone(path)


@pytest.mark.parametrize("publishes", [True, False])
def test_an_erased_thread_leaves_no_statement(path, publishes):
    with anabranch.open(path) as db:
        db.main.execute("create table log (id integer primary key, what text)")
        workspace, graph = sql_agent(db.main.fork("side"))
        for thread, text in (("ann", MARKER), ("bo", KEPT)):
            sql = f"insert into log (what) select 'asked' where '{text}' != ''"
            graph.invoke({"messages": [sql]}, on_thread(thread))
            if publishes:
                workspace.publish(on_thread(thread))
    assert scripts_with(path, MARKER)
    with anabranch.open(path) as db:
        db.erase(thread="ann")
        db.branch("side").merge()
        assert len(column(db.main, "select id from log")) == 2 * publishes
    assert_gone(path)


def test_an_erased_threads_read_leaves_the_commit_of_another(path):
    with anabranch.open(path) as db:
        db.main.executescript(f"create table log (what); insert into log values ('{KEPT}')")
        fork = db.main.fork("side")
        with fork.thread("ann").step() as step:
            step.execute("select * from log where what = ?", [MARKER])
        fork.execute(NOTE)
    assert scripts_with(path, MARKER)
    with anabranch.open(path) as db:
        db.erase(thread="ann")
    assert_gone(path)


def test_a_node_that_runs_during_an_erasure_stores_none_of_it(path):
    with anabranch.open(path) as db:
        db.main.executescript(PEOPLE)
        workspace = Workspace(db.main)

        def work(state: State):
            workspace.execute("select name from people")
            erase_person(db)
            workspace.execute(NOTE)

        builder = StateGraph(State).add_node(work).add_edge(START, "work")
        workspace.compile(builder, AnabranchSaver(db)).invoke({"messages": []}, on_thread("t"))
        db.main.executescript(CHANGE)
        assert_stale_without_the_person(lambda: workspace.publish(on_thread("t")))
    assert_gone(path)


def test_a_refresh_leaves_out_threads_if_the_role_may_not_read_them_all(db, agent):
    own, admins = agent.main.fork(), db.main.fork()
    db.main.thread("hidden").save({})
    db.main.execute("update notes set body = 'news'")
    assert (own.refresh().threads, admins.refresh().threads) == (0, 1)
    assert column(own, "select body from notes") == ["news"]


@pytest.fixture
def reviewer(db, agent, log_in):
    """It reads what `agent` does, and may merge."""
    db.create_role("reviewer")
    db.grant("reviewer", "read", table="loans", columns=["id", "amount"])
    for privilege in ("read", "write", "merge"):
        db.grant("reviewer", privilege, table="notes")
    return log_in("reviewer")


def test_a_role_sees_its_own_stale_read_and_so_does_one_that_reads_as_much(db, agent, reviewer):
    db.grant("agent", "merge", branch="main")
    fork, sql = agent.main.fork("proposal"), "select amount from loans where id = ?"
    fork.execute(sql, [1])
    fork.execute("update notes set body = 'approved'")
    db.main.execute("update loans set amount = 5")

    def seen_by(viewer):
        [it] = viewer.branch("proposal").merge(dry_run=True, agent=False).conflicts
        return it.kind, it.table, it.sql, [*it.parameters]

    assert seen_by(agent) == seen_by(reviewer) == ("stale", "loans", sql, [1])
    db.grant("agent", "read", branch="main", table="secrets")
    assert seen_by(agent) == ("stale", "loans", sql, [1])
    assert seen_by(reviewer) == ("stale", "loans", None, [])


def test_a_replay_has_its_writers_rights_and_not_those_of_whoever_merges(db, agent):
    db.main.execute("create view greeting as select 'hello' as body")
    db.grant("agent", "read", branch="main", table="greeting")
    agent.main.fork("proposal").execute("update notes set body = body || (select * from greeting)")
    db.main.executescript("""
        drop view greeting;
        create view greeting as select body from secrets;
        update notes set body = 'changed';
    """)
    with pytest.raises(MergeConflict) as stopped:
        db.branch("proposal").merge(on_conflict="replay")
    assert SECRET not in shown(stopped.value.conflicts)
    assert column(db.main, "select body from notes") == ["changed"]


@pytest.mark.parametrize("how", ["revoked", "dropped"])
def test_a_writer_that_has_lost_a_right_gets_no_new_value_by_a_replay(db, agent, how):
    fork = agent.main.fork("proposal")
    fork.execute("update notes set body = body || (select amount from loans where id = 1)")
    db.drop_role("agent") if how == "dropped" else db.revoke("agent", "read", table="loans")
    db.main.executescript("update loans set amount = 987; update notes set body = 'changed'")
    with pytest.raises(MergeConflict) as stopped:
        db.branch("proposal").merge(on_conflict="replay")
    assert "987" not in shown(stopped.value.conflicts)
    assert column(db.main, "select body from notes") == ["changed"]


# An admin's statements. The last three use only what the reviewer may read.
HIDDEN = [
    ("select body from secrets", ()),
    ("select ssn from loans", ()),
    ("select amount from loans where ssn = ?", [f"{SECRET}-1"]),
    ("update notes set body = (select body from secrets) where id = 1 returning body", ()),
    ("select count(*) from notes where body != ?", [f"{SECRET}-3"]),
    (f"select count(*), '{SECRET}-3' from notes", ()),
    ("select json_extract('{}', iif(count(*) > 1, ?, '$')) from notes", [f"{SECRET}-3"]),
]


def test_no_front_end_shows_a_role_a_statement_that_it_may_not_read(path):
    with Server(path) as server, server.open() as db, api(server) as client:
        db.main.executescript(SCHEMA)
        db.create_role("reviewer")
        db.grant("reviewer", "read", table="loans", columns=["id", "amount"])
        for privilege in ("read", "write", "merge"):
            db.grant("reviewer", privilege, table="notes")
        fork = db.main.fork("proposal")
        for statement in HIDDEN:
            fork.execute(*statement)
        fork.execute("update notes set body = 'fine' where id = 1")
        db.main.executescript("""
            update secrets set body = body || '!';
            update loans set ssn = ssn || '!';
            insert into notes values (2, 'more');
        """)
        all_of_it = fork.merge(dry_run=True).conflicts
        assert len(all_of_it) == len(HIDDEN)
        assert all(SECRET in shown([it]) for it in all_of_it)

        token, said = db.create_token("reviewer"), []
        client.headers["Authorization"] = f"Bearer {token}"
        for how in ({"role": "reviewer"}, {"token": token}):
            with anabranch.open(path if "role" in how else server.url, **how) as reviewer:
                for call in (
                    reviewer.branch("proposal").merge,
                    reviewer.branch("proposal").refresh,
                ):
                    with pytest.raises(MergeConflict) as stopped:
                        call()
                    said.append(shown(stopped.value.conflicts))
        for route in ("merge", "refresh"):
            said.append(client.post(f"/v1/branches/proposal/{route}", json={}).text)
            for flags in ([], ["--json"]):
                line = [*command(), route, server.url, "proposal", *flags]
                environment = {**os.environ, "ANABRANCH_TOKEN": token}
                done = subprocess.run(line, env=environment, capture_output=True, text=True)
                said.append(done.stdout + done.stderr)
            url = server.postgres_url()
            with psycopg.connect(url, user="reviewer", password=token, autocommit=True) as wire:
                with pytest.raises(psycopg.IntegrityError) as refusal:
                    wire.execute(f"select anabranch_{route}('proposal')")
                said.append(str(refusal.value))
            call = {"name": route, "arguments": {"branch": "proposal"}}
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            accept = {"Accept": "application/json, text/event-stream"}
            said.append(json.dumps(client.post("/mcp", json=request, headers=accept).json()))
    for text in said:
        assert "stale" in text
        assert SECRET not in text
        assert "select " not in text


def test_no_system_table_shows_a_statement(db, loans):
    fork = loans.fork("proposal")
    fork.execute(f"select count(*) from notes where body = ? -- {SECRET}", [SECRET])
    fork.execute(f"update notes set body = 'fine' where body != '{SECRET}'")
    loans.execute("insert into notes values (2, ?)", [SECRET])
    with pytest.raises(MergeConflict, match=SECRET):
        fork.merge()
    with pytest.raises(anabranch.SqlError) as unknown:
        loans.execute("select * from system.unknown")
    tables = [it for it in str(unknown.value).split("there are ")[1].split(", ") if "." in it]
    assert {"system.commits", "system.audit", "system.lineage"} <= {*tables}
    for table in tables:
        assert SECRET not in repr(fork.execute(f"select * from {table}").rows)
    assert SECRET not in repr([fork.log(), fork.lineage()])


def test_a_table_that_a_role_made_on_its_fork_is_replayed_too(db, agent):
    fork = agent.main.fork("scratch")
    fork.execute("create table kept as select 1 as id where false")
    fork.execute("insert into kept select count(*) from notes where body = 'open'")
    assert fork.execute("select id from kept").rows == [(1,)]
    db.main.execute("insert into notes (body) values ('other')")
    assert db.branch("scratch").merge(dry_run=True).conflicts == []
    db.main.execute("insert into notes (body) values ('open')")
    assert {it.kind for it in db.branch("scratch").merge(dry_run=True).conflicts} == {"stale"}
