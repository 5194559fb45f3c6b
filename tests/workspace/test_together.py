"""Threads and parallel nodes that work on the same data at the same time."""

import pytest
from langgraph.types import Command, interrupt

from anabranch import MergeConflict, WorkspaceError
from anabranch.langgraph import Workspace

from .parts import (
    T,
    adding,
    balance,
    before,
    chain,
    config,
    log,
    note,
    noting,
    parallel,
    publishing,
)

TAKE_SEAT = "update seats set status = 'taken' where id = 1 and status = 'free'"


def refusal(work, *arguments):
    with pytest.raises(MergeConflict) as raised:
        work(*arguments)
    [conflict] = raised.value.conflicts
    return conflict


def pausing(state):
    interrupt("go on?")


@pytest.fixture
def book(ws, main):
    main.executescript("""
        create table seats (id integer primary key, status, meal);
        insert into seats values (1, 'free', null);
    """)

    def node(state):
        if ws.execute(TAKE_SEAT).rowcount:
            note(ws, "booked")

    return node


@pytest.mark.everywhere
def test_one_seat_is_sold_once(ws, saver, main, book, run):
    graph, other = ws.compile(chain(book), saver), config("other")
    for thread in (T, other):
        run(graph, {}, thread)
    ws.publish(T)
    conflict = refusal(ws.publish, other)
    assert (conflict.kind, conflict.sql, conflict.base, conflict.target) == (
        "stale",
        TAKE_SEAT,
        1,
        0,
    )
    assert refusal(ws.promote, other).kind == "stale"
    run(graph, None, ws.redo(other))
    ws.publish(other)
    assert log(main) == ["booked"]


def test_parallel_nodes_cannot_both_take_one_seat(ws, saver, book, run):
    graph = ws.compile(parallel(book, book, then=noting(ws, "then")), saver)
    conflict = refusal(run, graph, {}, T)
    assert (conflict.kind, conflict.sql, conflict.node) == ("stale", TAKE_SEAT, "p1")
    with pytest.raises(WorkspaceError, match="would do so again"):
        ws.redo(T)


def test_parallel_nodes_that_read_one_row_and_set_different_columns(ws, saver, main, book, run):
    def sets(change):
        def node(state):
            assert ws.execute("select * from seats").rows == [(1, "free", None)]
            ws.execute(f"update seats set {change}")

        return node

    graph = ws.compile(parallel(sets("status = 'held'"), sets("meal = 'fish'")), saver)
    run(graph, {}, T)
    main.execute("insert into seats values (2, 'free', null)")
    with pytest.raises(MergeConflict) as raised:
        ws.publish(T)
    assert {(it.kind, it.node) for it in raised.value.conflicts} <= {
        ("stale", "p0"),
        ("stale", "p1"),
    }
    main.execute("delete from seats where id = 2")
    ws.publish(T)
    assert main.execute("select * from seats").rows == [(1, "held", "fish")]


def test_parallel_increments_add_up(ws, saver, main, run):
    graph = ws.compile(parallel(adding(ws, 1), adding(ws, 2), then=publishing(ws)), saver)
    run(graph, {}, T)
    assert balance(main) == 103


def test_thirty_threads_share_a_stock_of_ten(ws, saver, main):
    def take(state):
        ws.execute("update accounts set balance = balance - 10 where balance > 0")

    graph, kinds = ws.compile(chain(take), saver), []
    threads = [config(f"t{number}") for number in range(30)]
    for thread in threads:
        graph.invoke({}, thread)
    for thread in threads:
        try:
            ws.publish(thread)
        except MergeConflict as error:
            kinds += [it.kind for it in error.conflicts]
    assert (balance(main), kinds) == (0, ["stale"] * 20)


@pytest.mark.everywhere
def test_redo_goes_back_to_the_first_stale_step(ws, saver, main, run):
    main.executescript("create table people (score); insert into people values (750)")
    ran = []

    def intake(state):
        ran.append("intake")
        note(ws, f"applied with {balance(ws)}")

    def score(state):
        ran.append("score")
        return {"done": [ws.execute("select score from people").rows[0][0]]}

    def decide(state):
        ran.append("decide")
        note(ws, "granted" if state["done"][-1] > 600 else "refused")

    builder = chain(intake, score, decide, publishing(ws))
    graph = ws.compile(builder, saver, interrupt_before=["n3"])
    run(graph, {}, T)
    main.execute("update people set score = 400")
    conflict = refusal(run, graph, None, T)
    assert (conflict.kind, conflict.sql) == ("stale", "select score from people")
    assert (conflict.base, conflict.target) == ([(750,)], [(400,)])
    assert (conflict.thread_id, conflict.node) == ("t", "n1")
    assert graph.get_state(config(checkpoint_id=conflict.checkpoint_id)).next == ("n1",)
    assert log(main) == []

    run(graph, None, ws.redo(T))
    assert run(graph, None, T)["done"] == [400]
    assert ran == ["intake", "score", "decide", "score", "decide"]
    assert log(main) == ["applied with 100", "refused"]


def test_redo_stays_after_the_last_publication(ws, saver, main):
    def first(state):
        note(ws, f"first saw {balance(ws)}")
        ws.publish()

    def second(state):
        note(ws, f"second saw {balance(ws)}")

    graph = ws.compile(chain(first, second), saver)
    graph.invoke({}, T)
    main.execute("update accounts set balance = 7")
    with pytest.raises(MergeConflict):
        ws.publish(T)
    graph.invoke(None, ws.redo(T))
    ws.publish(T)
    assert log(main) == ["first saw 100", "second saw 7"]


def test_redo_does_not_accept_a_stale_step_that_it_cannot_repeat(ws, saver, main):
    def look(state):
        return {"done": [balance(ws)]}

    def pay(state):
        note(ws, f"paid {state['done'][0]}")
        ws.publish()

    builder = chain(look, noting(ws, "audit"), publishing(ws), pay)
    graph = ws.compile(builder, saver, interrupt_before=["n3"])
    graph.invoke({}, T)
    main.execute("update accounts set balance = 5")
    assert refusal(graph.invoke, None, T).node == "n0"
    with pytest.raises(WorkspaceError, match="'n0' saw something stale"):
        ws.redo(T)
    assert log(main) == ["audit"]
    graph.invoke(None, ws.redo(T, stale="ignore"))
    assert log(main) == ["audit", "paid 100"]


def test_a_new_index_does_not_move_an_approval_to_other_values(ws, saver, main, run):
    def charge(state):
        amount = balance(ws)
        interrupt(f"charge {amount}?")
        note(ws, f"charged {amount}")
        ws.publish()

    graph = ws.compile(chain(charge), saver)
    run(graph, {}, T)
    main.executescript("update accounts set balance = 9000; create index whats on log (what)")
    assert refusal(run, graph, Command(resume=True), T).target == [(9000,)]
    assert run(graph, None, ws.redo(T))["__interrupt__"][0].value == "charge 9000?"


def test_a_publish_with_nothing_new_takes_in_the_branch(ws, saver, main):
    def node(state):
        ws.publish()
        return {"done": [balance(ws)]}

    graph = ws.compile(chain(node), saver)
    graph.invoke({}, T)
    main.execute("update accounts set balance = 5")
    assert graph.invoke({}, T)["done"] == [100, 5]


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_replacement_is_checked_without_the_publication_that_it_reverts(
    ws, saver, main, has_moved
):
    def pay(state):
        ws.execute("update accounts set balance = ?", (balance(ws) - 10,))

    def remark(state):
        note(ws, f"saw {log(ws)}")

    graph = ws.compile(chain(pay, remark), saver)
    graph.invoke({}, T)
    ws.publish(T)
    graph.invoke(None, before(graph, "n0").config)
    if has_moved:
        main.execute("insert into log (what) values ('other')")
        assert refusal(lambda: ws.publish(T, replace=True)).target == [("other",)]
    else:
        ws.publish(T, replace=True)
        assert (balance(main), log(main)) == (90, ["saw []"])


@pytest.mark.parametrize("how", ["resolve", "publish", "workspace"])
def test_a_stale_read_can_be_accepted(main, saver, ws, how):
    ws = Workspace(main, stale="ignore") if how == "workspace" else ws
    graph = ws.compile(chain(lambda state: note(ws, f"saw {balance(ws)}")), saver)
    graph.invoke({}, T)
    main.execute("update accounts set balance = 7")
    if how == "resolve":
        ws.resolve(T)
    ws.publish(T, **({"stale": "ignore"} if how == "publish" else {}))
    assert log(main) == ["saw 100"]


def test_a_read_of_an_earlier_run_that_wrote_nothing_is_forgotten(ws, saver, main):
    def node(state):
        if state["done"]:
            note(ws, "a")
        else:
            balance(ws)

    graph = ws.compile(chain(node), saver)
    graph.invoke({"done": []}, T)
    main.execute("update accounts set balance = 7")
    graph.invoke({"done": ["write"]}, T)
    ws.publish(T)
    assert log(main) == ["a"]


@pytest.mark.parametrize("asks_first", [True, False])
def test_a_column_that_is_added_during_a_pause(ws, saver, main, run, asks_first):
    def uses_it(state):
        asks_first and pausing(state)
        ws.execute("update accounts set owner = 'ann'")
        asks_first or pausing(state)

    run(ws.compile(chain(noting(ws, "a"), pausing, publishing(ws)), saver), {}, T)
    main.execute("alter table accounts add column owner")
    deployed = ws.compile(chain(noting(ws, "a"), uses_it, publishing(ws)), saver)
    run(deployed, Command(resume=True), T)
    assert (log(main), main.execute("select owner from accounts").rows) == (["a"], [("ann",)])


@pytest.mark.everywhere
@pytest.mark.parametrize("nested", [False, True])
def test_every_attempt_gets_the_id_that_was_published(ws, saver, main, run, caplog, nested):
    ids = []

    def node(state):
        ids.append(ws.execute("insert into log (what) values ('open')").lastrowid)
        ws.publish()
        interrupt("go on?")
        ws.execute("update log set what = 'closed' where id = ?", (ids[-1],))
        ws.publish()

    graph = ws.compile(chain(chain(node).compile() if nested else node), saver)
    run(graph, {}, T)
    main.execute("insert into log (what) values ('other')")
    run(graph, Command(resume=True), T)
    assert ids[0] == ids[1]
    assert main.execute("select what from log where id = ?", ids[:1]).rows == [("closed",)]
    assert (log(main), caplog.text) == (["closed", "other"], "")


@pytest.mark.parametrize("first", [True, False])
def test_a_rerun_that_skips_or_adds_a_publish_loses_nothing(ws, saver, main, run, first):
    conditions = [not first, first]

    def node(state):
        if conditions.pop():
            ws.execute("insert into accounts values (2, 0)")
            ws.publish()
        ws.execute("update accounts set balance = balance + 1 where id = 1")
        ws.publish()
        interrupt("go on?")
        note(ws, "last")
        ws.publish()

    graph = ws.compile(chain(node), saver)
    run(graph, {}, T)
    run(graph, Command(resume=True), T)
    assert (main.execute("select * from accounts").rows, log(main)) == (
        [(1, 101), (2, 0)],
        ["last"],
    )


def test_new_work_that_was_given_a_skipped_calls_id_is_stopped(ws, saver, main, run):
    conditions = [False, False, False, True]

    def node(state):
        if conditions.pop():
            note(ws, "sometimes")
            ws.publish()
        interrupt("go on?")
        note(ws, "last")
        ws.publish()

    graph = ws.compile(chain(node), saver)
    run(graph, {}, T)
    assert "given the ids" in refusal(run, graph, Command(resume=True), T).hint
    run(graph, None, ws.redo(T))
    run(graph, Command(resume=True), T)
    assert log(main) == ["last", "sometimes"]


@pytest.mark.parametrize("has_keys", [False, True])
def test_a_loop_that_publishes_other_values_in_a_rerun(ws, saver, main, has_keys):
    words = ["second", "first"]

    def node(state):
        word = words.pop()
        for item in range(2):
            note(ws, f"{word} {item}")
            ws.publish(key=str(item) if has_keys else None)
        interrupt("go on?")

    graph = ws.compile(chain(node), saver)
    graph.invoke({}, T)
    if has_keys:
        graph.invoke(Command(resume=True), T)
    else:
        with pytest.raises(WorkspaceError, match=r"publish\(key="):
            graph.invoke(Command(resume=True), T)
    assert log(main) == ["first 0", "first 1"]


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_a_thread_that_only_reads_does_not_grow(ws, saver, main):
    def node(state):
        ws.execute("select balance from accounts where id = ?", (state["done"][-1],))

    def unmerged_commits():
        return len(ws.fork(T).log(10_000)) - len(main.log(10_000))

    graph = ws.compile(chain(node), saver)
    graph.invoke({"done": [0]}, T)
    after_one = unmerged_commits()
    for turn in range(200):
        graph.invoke({"done": [turn]}, T)
    assert unmerged_commits() == after_one
