"""A query that a system table narrows gives the rows of one that it cannot narrow."""

import re

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver

from .workspace.parts import State, config

STATUSES = ["running", "interrupted", "failed", "done"]


def assert_same(branch, query, column):
    """A column under `+` is an expression, which SQLite passes to no table."""
    head, _, rest = query.partition(" from ")
    plain = f"{head} from {re.sub(column, lambda it: '+' + it[0], rest)}"
    assert branch.execute(query).rows == branch.execute(plain).rows, query


def by_status(branch):
    query = "select thread_id from agent.threads where status = '{}' order by thread_id"
    for status in STATUSES:
        assert_same(branch, query.format(status), "status|thread_id")
    return [[name for (name,) in branch.execute(query.format(it))] for it in STATUSES]


def graph_on(branch):
    def node(state):
        match state["done"]:
            case ["fail"]:
                raise ValueError("no")
            case ["ask"]:
                interrupt("really?")

    builder = StateGraph(State).add_node(node).add_edge(START, "node")
    return builder.compile(AnabranchSaver(branch))


@pytest.fixture
def graph(main):
    graph = graph_on(main)
    graph.invoke({"done": []}, config("paused"), interrupt_before=["node"])
    graph.invoke({"done": ["ask"]}, config("asking"))
    with pytest.raises(ValueError, match="no"):
        graph.invoke({"done": ["fail"]}, config("broken"))
    graph.invoke({"done": []}, config("over"))
    return graph


def test_threads_are_found_by_status_after_any_change(db, main, graph):
    assert by_status(main) == [["paused"], ["asking"], ["broken"], ["over"]]
    fork = main.fork()
    graph_on(fork).invoke(Command(resume="yes"), config("asking"))
    graph_on(fork).invoke({"done": ["ask"]}, config("new"))
    graph.checkpointer.copy_thread("broken", "copy")
    graph.checkpointer.delete_thread("broken")
    assert by_status(main) == [["paused"], ["asking"], ["copy"], ["over"]]
    fork.merge()
    db.erase(thread="paused")
    assert by_status(main) == [[], ["new"], ["copy"], ["asking", "over"]]
    graph.checkpointer.put(config("inner", checkpoint_ns="sub:1"), empty_checkpoint(), {}, {})
    graph.checkpointer.prune(["new", "copy"])
    assert by_status(main) == [["inner"], ["new"], ["copy"], ["asking", "over"]]


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_a_filter_tells_no_status_to_a_role_that_may_not_read_it(db, main, graph, path):
    graph.checkpointer.delete_thread("broken")
    db.create_role("clerk")
    db.grant("clerk", "read", table="agent.threads", columns=["thread_id"])
    with anabranch.open(path, role="clerk") as clerk:
        assert len(clerk.main.execute("select thread_id from agent.threads").rows) == 3
        with pytest.raises(anabranch.PermissionDenied):
            clerk.main.execute("select thread_id from agent.threads where status = 'failed'")


def test_ranges_of_threads(main):
    for name in ["", "17", "a\0b", "a", "é", "B", *map(str, range(1000, 1150))]:
        main.thread(name).save({})
    for rest in [
        "order by thread_id",
        "order by thread_id desc limit 3",
        "where thread_id > 'a' order by thread_id",
        "where thread_id >= '1100' and thread_id < 'a' order by thread_id",
        "where thread_id > 'a' collate nocase order by thread_id collate nocase",
        "where thread_id in ('é', 'a', '17') order by thread_id",
        "where status in ('done', 'failed') order by thread_id",
        "where thread_id > 'a' or status = 'done' order by thread_id",
        "where status = 'other' or status = null",
    ]:
        assert_same(main, f"select thread_id from agent.threads {rest}", "status|thread_id")
    assert main.execute("select count(*) from agent.threads").rows == [(156,)]


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_ranges_of_the_audit_trail(path, place):
    with anabranch.open(path, durability="relaxed") as db:
        main = db.main
        main.execute("create table t (n)")
        for n in range(1300):
            main.execute("insert into t values (?)", [n])
            if n == 99:
                db.set_retention(audit=0)
                db.gc()
                db.set_retention(audit="1d")
        for bound in [-1, 0, 100, 110, 512, 613, 614, 615, 616, 617, 1300, 1310, 5000]:
            for condition in ["<", "<=", ">", ">=", "=", "between 600 and"]:
                for order in ["asc", "desc"]:
                    # It is not sealed yet.
                    main.execute("insert into t values (0)")
                    rest = f"where seq {condition} {bound} order by seq {order}"
                    assert_same(main, f"select seq, anchor from system.audit {rest}", "seq")
        for rest in ["seq > 700.5", "seq in (900, 200)", "seq < 200 or seq > 900", "seq > null"]:
            query = f"select seq from system.audit where {rest} order by seq desc"
            assert_same(main, query, "seq")
        newest = db.verify_audit().anchor
        query = "select anchor from system.audit where seq = (select max(seq) from system.audit)"
        assert main.execute(query).rows == [(newest,)]
