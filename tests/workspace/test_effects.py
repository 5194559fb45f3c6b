"""Effects in a graph, and the revert of all that a thread has published."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.types import CachePolicy, Command, RetryPolicy, interrupt

from anabranch import InvalidInput, MergeConflict, NotFound
from anabranch.langgraph import AnabranchSaver

from ..test_delivery import drained
from .parts import (
    Scripted,
    T,
    adding,
    balance,
    before,
    calls,
    chain,
    config,
    log,
    note,
    noting,
    parallel,
    publishing,
    setting,
)

NEW = {"done": []}


def deferring(ws, payload):
    return lambda state: ws.defer("email", payload)


def charging(db, key="charge"):
    def node(state):
        db.once(key, str)

    return node


def published(main):
    return dict(main.execute("select key, published from system.effects").rows)


def test_a_deferred_effect_follows_the_thread(db, main, ws, saver, run):
    tries = []

    def flaky(state):
        ws.defer("email", f"try {len(tries)}")
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError

    graph = ws.compile(chain(deferring(ws, "hello"), flaky, retry_policy=RetryPolicy(0)), saver)
    run(graph, NEW, T)
    assert [it.after["payload"] for it in ws.diff(T)] == ['"hello"', '"try 1"']
    assert drained(db) == []
    run(graph, None, before(graph, "n1").config)
    ws.publish(T)
    shown = "select thread_id, node from system.deferred"
    assert main.execute(shown).rows == [("t", "n0"), ("t", "n1")]
    assert drained(db) == ["hello", "try 2"]
    assert main.execute("select thread_id, node, published from system.effects").rows == [
        ("t", "n0", 1),
        ("t", "n1", 1),
    ]


def test_threads_and_parallel_nodes_defer_at_once_without_conflicts(db, ws, saver):
    graph = ws.compile(parallel(deferring(ws, 1), deferring(ws, 1), then=publishing(ws)), saver)
    with ThreadPoolExecutor(6) as pool:
        [*pool.map(lambda number: graph.invoke(NEW, config(f"t{number}")), range(12))]
    assert drained(db) == [1] * 24


def test_a_node_that_runs_again_after_publishing_defers_once(db, ws, saver, caplog):
    def node(state):
        for number in range(2):
            ws.defer("email", number)
            ws.publish()
        interrupt("go on?")

    graph = ws.compile(chain(node), saver)
    graph.invoke(NEW, T)
    assert drained(db) == [0, 1]
    graph.invoke(Command(resume=True), T)
    assert (drained(db), caplog.text) == ([], "")


def test_replacing_a_history_sends_only_what_is_new(db, ws, saver):
    texts = iter(["approved", "declined", "referred"])
    graph = ws.compile(
        chain(deferring(ws, "received"), lambda state: ws.defer("email", next(texts))), saver
    )
    graph.invoke(NEW, T)
    ws.publish(T)
    assert drained(db) == ["received", "approved"]
    for _ in range(2):
        graph.invoke(None, before(graph, "n1").config)
        ws.publish(T, replace=True)
    assert drained(db) == ["referred"]


def test_a_model_cannot_reach_the_queue_and_a_failed_tool_defers_nothing(db, main, ws, saver):
    @tool
    def mail(text: str) -> str:
        """Sends it."""
        ws.defer("email", text)
        return ws.execute("select 1 from nowhere") if text == "bad" else "queued"

    main.defer("email", "secret")
    forged = "insert into anabranch_deferred (queue, payload) values ('email', '1')"
    script = [
        calls(("mail", {"text": "good"})),
        calls(("sql_list_tables", {})),
        calls(("sql_query", {"sql": "select * from anabranch_deferred"})),
        calls(("sql_write", {"sql": forged})),
        calls(("mail", {"text": "bad"})),
    ]
    middleware = [ws.middleware(publish="tool")]
    agent = create_agent(
        Scripted(script=script), [mail, *ws.tools()], checkpointer=saver, middleware=middleware
    )
    with pytest.raises(Exception, match="nowhere"):
        agent.invoke({"messages": ["go"]}, T)
    results = [it.content for it in agent.get_state(T).values["messages"] if it.type == "tool"]
    assert "anabranch_deferred" not in results[1]
    assert all("cannot be used here" in it for it in results[2:4])
    assert drained(db) == ["secret", "good"]


def test_one_query_finds_what_was_charged_and_never_published(db, main, ws, saver, run):
    graph = ws.compile(chain(charging(db), noting(ws, "paid")), saver)
    run(graph, NEW, T)
    step = before(graph, "n0").config["configurable"]["checkpoint_id"]
    lost = "select key, thread_id, checkpoint_id, node from system.effects where not published"
    assert main.execute(lost).rows == [("charge", "t", step, "n0")]
    commit = ws.publish(T).commit
    assert published(main) == {"charge": 1}
    main.revert(commit)
    assert published(main) == {"charge": 0}
    saver.delete_thread("t")
    assert published(main) == {"charge": None}
    db.erase(thread="t")
    assert main.execute("select key, thread_id, node from system.effects").rows == [
        ("charge", None, None)
    ]


def test_an_effect_of_a_history_that_was_left_is_not_published(db, main, ws, saver):
    keys = iter(["first", "second", "first"])

    async def pay(state):
        note(ws, await db.aonce(next(keys), str))

    graph = ws.compile(chain(pay), saver)
    asyncio.run(graph.ainvoke(NEW, T))
    ws.publish(T)
    for expected in ({"first": 0, "second": 1}, {"first": 1, "second": 0}):
        asyncio.run(graph.ainvoke(None, before(graph, "n0").config))
        ws.publish(T, replace=True)
        assert published(main) == expected


def test_a_step_that_is_done_again_keeps_its_effect(db, main, ws, saver):
    def pay(state):
        db.once("charge", str)
        note(ws, str(balance(ws)))

    graph = ws.compile(chain(pay, publishing(ws)), saver, interrupt_before=["n1"])
    graph.invoke(NEW, T)
    main.execute("update accounts set balance = 5")
    with pytest.raises(MergeConflict):
        graph.invoke(None, T)
    graph.invoke(None, ws.redo(T))
    graph.invoke(None, T)
    assert (log(main), published(main)) == (["5"], {"charge": 1})


def test_effects_outside_a_workspace_have_their_step_too(db, main, ws, saver):
    chain(charging(db, "plain")).compile(saver).invoke(NEW, config("plain"))
    cached = chain(charging(db, "cached"), cache_policy=CachePolicy())
    ws.compile(cached, saver, cache=InMemoryCache()).invoke(NEW, config("cached"))
    with suppress(KeyError), main.thread("steps").step():
        db.once("undone", str)
        raise KeyError
    with main.thread("steps").step():
        db.once("kept", str)
    db.once("bare", str)
    assert main.execute("select key, thread_id, node, published from system.effects").rows == [
        ("plain", "plain", "n0", None),
        ("cached", "cached", "n0", None),
        ("undone", "steps", None, 0),
        ("kept", "steps", None, 1),
        ("bare", None, None, None),
    ]


@pytest.fixture
def paying(db, main, ws, saver):
    """A graph that publishes twice, and adds 11 in all."""
    main.set_merge_rule("accounts", "balance", "sum")
    nodes = [adding(ws, 1), noting(ws, "one"), publishing(ws), adding(ws, 10), publishing(ws)]
    return ws.compile(chain(*nodes), saver)


def test_revert_thread_undoes_all_of_it_in_one_commit(db, main, ws, paying):
    paying.invoke(NEW, T)
    paying.invoke(NEW, config("other"))
    paying.invoke(NEW, T)
    head = main.head
    preview = main.revert_thread("t", dry_run=True)
    assert (preview.commit, main.head, preview.counts["log"].deleted) == (None, head, 2)
    result = main.revert_thread("t")
    assert (main.log()[0].parents, result.counts) == ([head], preview.counts)
    assert (balance(main), log(main)) == (111, ["one"])
    assert "reverted already" in main.revert_thread("t").note
    assert "reverted already" in main.revert(head).note
    main.revert(result.commit)
    assert (balance(main), log(main)) == (133, ["one"] * 3)
    main.revert(head)
    main.revert_thread("t")
    assert (balance(main), log(main)) == (111, ["one"])


def test_many_reverts_at_once_subtract_once(main, paying):
    paying.invoke(NEW, T)
    with ThreadPoolExecutor(6) as pool:
        results = [*pool.map(main.revert_thread, ["t"] * 6)]
    assert (balance(main), sum(it.commit is not None for it in results)) == (100, 1)


def test_a_reverted_thread_can_go_on_or_start_again(main, ws, paying):
    paying.invoke(NEW, T)
    main.revert_thread("t")
    paying.invoke(None, before(paying, "n0").config)
    assert (balance(main), log(main)) == (111, ["one"])
    main.revert_thread("t")
    paying.invoke(NEW, T)
    assert (balance(main), log(main)) == (111, ["one"])


def test_revert_thread_after_a_replacement_a_batch_or_a_reverted_merge(main, ws, saver, paying):
    graph = ws.compile(chain(adding(ws, 1)), saver)
    graph.invoke(NEW, T)
    ws.publish(T)
    graph.invoke(None, before(graph, "n0").config)
    ws.publish(T, replace=True)
    main.revert_thread("t")
    assert balance(main) == 100

    for thread in "abc":
        graph.invoke(NEW, config(thread))
    batch = ws.publish_all(map(config, "abc")).commit
    for thread, left in [("a", 102), ("a", 102), ("b", 101)]:
        main.revert_thread(thread)
        assert balance(main) == left
    with pytest.raises(InvalidInput, match="revert_thread"):
        main.revert(batch)

    fork = main.fork()
    paying.checkpointer = AnabranchSaver(fork)
    paying.invoke(NEW, config("forked", anabranch_branch=fork.name))
    merge = fork.merge().commit
    assert balance(main) == 112
    main.revert(merge)
    assert main.revert_thread("forked").commit is None


def test_revert_thread_spares_the_original_of_a_copy(main, saver, paying):
    paying.invoke(NEW, T)
    saver.copy_thread("t", "copy")
    paying.invoke(NEW, config("copy"))
    main.revert_thread("copy")
    assert balance(main) == 111


def test_revert_thread_lists_effects_and_cancels_those_that_wait(db, main, ws, saver):
    def later(state):
        ws.defer("sms", "waiting")

    graph = ws.compile(chain(charging(db), deferring(ws, "sent"), later, publishing(ws)), saver)
    graph.invoke(NEW, T)
    main.defer("sms", "of another")
    db.once("of another", str)
    keys = ["charge"]
    db.deliver("email", lambda key, _: keys.append(key))
    assert main.revert_thread("t").effects == keys
    assert drained(db, "sms") == ["of another"]


def test_revert_thread_of_steps_and_what_stops_it(main, ws, saver):
    for amount in (50, 20):
        with main.thread("steps").step() as step:
            step.execute("update accounts set balance = ?", [amount])
        main.execute("insert into log (what) values ('other')")
        main.thread("steps").save({})
    main.revert_thread("steps")
    assert (balance(main), log(main)) == (100, ["other"] * 2)

    ws.compile(chain(setting(ws, 1), noting(ws, "set"), publishing(ws)), saver).invoke(NEW, T)
    main.execute("update accounts set balance = 2")
    with pytest.raises(MergeConflict):
        main.revert_thread("t")
    assert "set" in log(main)
    main.revert_thread("t", on_conflict="target")
    assert (balance(main), log(main)) == (2, ["other"] * 2)
    with pytest.raises(NotFound):
        main.revert_thread("nobody")
    with pytest.raises(InvalidInput):
        main.revert_thread("t", tables=["log"])
