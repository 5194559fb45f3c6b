"""The workspace without a framework."""

import asyncio
from contextlib import suppress

import pytest

import anabranch
from anabranch import AlreadyPublished, Busy, InvalidInput, MergeConflict, NotFound, WorkspaceError

from .parts import T, balance, chain, log, note, noting


@pytest.fixture(params=["plain", "of LangGraph"])
def ws(request, ws):
    return anabranch.Workspace(ws.branch) if request.param == "plain" else ws


def write(ws, thread, what, **next_checkpoint):
    with ws.step(thread) as step:
        note(step, what)
        step.state["last"] = what
        vars(step).update(next_checkpoint)
    return step.checkpoint_id


def standing(main, thread="t"):
    select = "select status, unpublished from agent.threads where thread_id = ?"
    return main.execute(select, [thread]).rows[0]


def test_sql_stays_with_the_thread_until_it_is_published(db, ws, main):
    first = write(ws, "t", "one")
    with suppress(KeyError), ws.step("t") as step:
        note(ws, "undone")
        main.execute("insert into log (what) values ('no lock is held')")
        raise KeyError
    with ws.step("t", "second") as step:
        seen = ws.execute("select what from log", watch=False).rows
        assert (step.state, seen) == ({"last": "one"}, [("one",)])
        note(ws, "two")
        step.defer("email", 1)
        step.status = "interrupted"
    main.thread("t").save({"saved": "without a step"})
    db.gc()
    assert (log(ws.at("t", first)), log(ws.at("t"))) == (["one"], ["one", "two"])
    assert ws.diff("t").counts["log"].inserted == 2
    assert standing(main) == ("done", 1)
    assert [ws.publish("t").commit is None for _ in range(2)] == [False, True]
    assert (log(main), standing(main)) == (["no lock is held", "one", "two"], ("done", 0))
    assert main.execute("select thread_id, node from system.deferred").rows == [("t", "second")]
    for late in (lambda: note(step, "late"), lambda: note(ws, "outside")):
        with pytest.raises(WorkspaceError):
            late()


def test_a_read_of_an_earlier_step_is_checked(ws, main):
    with ws.step("t") as step:
        step.state["balance"] = balance(step)
    main.execute("update accounts set balance = 5")
    with ws.step("t") as step:
        note(step, f"had {step.state['balance']}")
        step.interrupts["approve"] = "go on?"
    with pytest.raises(MergeConflict, match="stale"):
        ws.publish("t")
    ws.resolve("t")
    assert standing(main) == ("interrupted", 1)
    ws.publish("t")
    assert (log(main), balance(main)) == (["had 100"], 5)


def test_a_thread_follows_its_branch_between_transactions(ws, main):
    def seen(**next_checkpoint):
        main.execute("update accounts set balance = balance + 1")
        with ws.step("t") as step:
            vars(step).update(next_checkpoint)
            return balance(step)

    assert [seen(), seen(), seen(status="done"), seen(status="done")] == [101, 101, 101, 104]
    write(ws, "t", "one", status="done")
    assert seen() == 104
    ws.reset("t")
    write(ws, "t", "two")
    ws.publish("t")
    assert (seen(), log(main)) == (106, ["two"])
    main.execute("update accounts set balance = 0")
    with ws.step("t") as step:
        step.refresh()
        assert balance(step) == 0


def test_rewinding_and_forking(ws, main):
    thread = main.thread("t")
    first = write(ws, thread, "one")
    write(ws, thread, "two")
    forked = thread.fork(at=first)
    assert log(forked.branch) == log(anabranch.Workspace(forked.branch).at(forked)) == ["one"]
    ws.publish(thread)
    thread.load(first)
    write(ws, thread, "other")
    assert (thread.load(), log(ws.at(thread))) == ({"last": "other"}, ["one", "other"])
    with pytest.raises(AlreadyPublished):
        ws.publish(thread)
    ws.publish(thread, replace=True)
    assert log(main) == ["one", "other"]
    main.revert_thread("t")
    assert log(main) == []


@pytest.mark.parametrize("together", [False, True])
def test_what_came_through_a_fork_can_be_reverted(ws, main, together):
    ws = anabranch.Workspace(arm := main.fork("arm"))
    threads = [main.thread(it) for it in "abc"]
    for thread in threads:
        write(ws, thread, thread.id)
    ws.publish_all(threads) if together else [*map(ws.publish, threads)]
    arm.revert_thread("c")
    arm.merge()
    with pytest.raises(InvalidInput, match="no statements to replay"):
        main.revert_thread("a", on_conflict="replay")
    assert [bool(main.revert_thread(it).commit) for it in "aac"] == [True, False, False]
    assert log(main) == ["b"]


async def test_of_two_steps_at_once_the_later_is_refused(ws, main):
    thread, began = main.thread("t"), asyncio.Barrier(2)

    async def work(what):
        async with ws.step(thread) as step:
            await ws.aexecute("insert into log (what) values (?)", [what])
            step.state["last"] = what
            await began.wait()

    outcomes = await asyncio.gather(work("a"), work("b"), return_exceptions=True)
    assert {type(it) for it in outcomes} == {type(None), Busy}
    await ws.apublish(thread)
    assert log(main) == [(await thread.aload())["last"]]


def test_a_batch_and_bad_calls(ws, main, path):
    for thread in "ab":
        write(ws, thread, thread)
    with pytest.raises(InvalidInput, match="list of threads"):
        ws.publish_all("ab")
    ws.publish_all(["a", main.thread("b")])
    assert log(main) == ["a", "b"]
    with pytest.raises(NotFound):
        ws.publish("nobody")
    with pytest.raises(InvalidInput, match="status"):
        write(ws, "a", "lost", status="paused")
    with anabranch.open(path.with_name("other.db")) as other, pytest.raises(InvalidInput):
        write(ws, other.main.thread("a"), "lost")
    assert not ws.diff("a")


def test_a_graphs_thread_is_published_by_its_id(main, saver, ws):
    graphs = anabranch.langgraph.Workspace(main)
    graphs.compile(chain(noting(graphs, "node")), saver).invoke({"done": []}, T)
    with pytest.raises(InvalidInput, match="framework"):
        write(ws, "t", "lost")
    ws.publish("t")
    assert log(main) == ["node"]
