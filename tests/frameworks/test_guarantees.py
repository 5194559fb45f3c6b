"""What every adapter promises for a tool's SQL."""

import asyncio
import itertools
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import anabranch
from anabranch import AlreadyPublished, MergeConflict

from .parts import (
    SCHEMA,
    connecting_tools,
    driver_class,
    holders,
    payments,
    postgres_tools,
    results,
)

STRIDE = int(os.environ.get("ANABRANCH_CRASH_STRIDE", "1"))


def book(seat, name="ann"):
    return ("book", {"seat": seat, "name": name})


PAY = ("pay", {"cents": 500})


def status(agent):
    select = "select status, unpublished from agent.threads where thread_id = ?"
    [row] = agent.ws.branch.execute(select, [agent.thread])
    return row


async def test_a_tools_sql_is_stored_with_its_result_and_shows_in_sql(agent, ws, main):
    await agent.say("a seat", [book(1), book(1, "bob")], [("fail", {})], [book(2)])
    assert (holders(ws.at(agent.thread)), holders(main)) == (["ann", "ann", None], [None] * 3)
    for result, expected in zip(
        results(main, agent.thread), ["booked", "taken", "", "booked"], strict=True
    ):
        assert expected in result
    select = "select role, content, tool_calls from agent.messages where thread_id = ?"
    messages = main.execute(select, [agent.thread]).rows
    assert (messages[0][:2], messages[-1][:2]) == (("user", "a seat"), ("assistant", "done"))
    calls = [call for *_, calls in messages for call in json.loads(calls or "[]")]
    assert [(it["name"], it["args"]) for it in calls[:2]] == [book(1), book(1, "bob")]
    assert status(agent) == ("done", 1)
    for _ in range(2):
        ws.publish(agent.thread)
    assert (holders(main), status(agent)) == (["ann", "ann", None], ("done", 0))


async def test_tools_can_write_in_the_dialect_of_postgres(agent, ws, main, monkeypatch):
    monkeypatch.setattr(f"{type(agent).__module__}.tools", postgres_tools)
    ws = type(ws)(main, dialect="postgres")
    agent = type(agent)(ws, "ann")
    await agent.say("two seats", [book(1), ("fail", {}), book(2)])
    ws.publish(agent.thread)
    assert holders(main) == ["ann", "ann", None]


async def test_a_tools_end_ends_the_transaction_that_it_left_open(agent, ws, monkeypatch):
    monkeypatch.setattr(f"{type(agent).__module__}.tools", connecting_tools)
    await agent.say("two seats", [book(1), ("fail", {}), book(2)])
    assert holders(ws.at(agent.thread)) == ["ann", "ann", None]


async def test_a_replayed_approval_pays_once(agent, ws, db, main):
    await agent.say("a seat", [book(1)], [PAY])
    assert (status(agent)[0], payments(ws.at(agent.thread))) == ("interrupted", [])
    db.set_retention(threads=0)
    db.gc()
    db.set_retention(threads=math.inf)
    first, second = await agent.load_paused(), await agent.load_paused()
    await first()
    for replay in (first, second):
        # A framework may refuse it, or the adapter may.
        with suppress(Exception):
            await replay()
        assert payments(ws.at(agent.thread)) == [500]
        ws.publish(agent.thread)
    assert (payments(main), holders(main)[0]) == ([500], "ann")
    assert sum("paid" in it for it in results(main, agent.thread)) == 1


async def test_two_runs_that_approve_at_once_pay_once(agent, ws, main):
    await agent.say("pay", [PAY])
    approvals = [await agent.load_paused() for _ in range(2)]
    outcomes = await asyncio.gather(*(it() for it in approvals), return_exceptions=True)
    assert not all(isinstance(it, Exception) for it in outcomes)
    assert payments(ws.at(agent.thread)) == [500]
    assert sum("paid" in it for it in results(main, agent.thread)) == 1


async def test_rows_rewind_with_the_conversation(agent, ws, main):
    await agent.say("one", [book(1)])
    await agent.say("two", [book(2)])
    await agent.rewind()
    assert holders(ws.at(agent.thread)) == ["ann", None, None]
    await agent.say("three", [book(3)])
    ws.publish(agent.thread)
    assert holders(main) == ["ann", None, "ann"]

    await agent.rewind()
    await agent.say("two after all", [book(2)])
    with pytest.raises(AlreadyPublished):
        ws.publish(agent.thread)
    ws.publish(agent.thread, replace=True)
    assert holders(main) == ["ann", "ann", None]


async def test_a_fork_has_the_rows_and_goes_its_own_way(agent, ws):
    await agent.say("one", [book(1)])
    other = await agent.fork("bob")
    await other.say("two", [book(1, "bob"), book(2, "bob")])
    await agent.say("three", [book(3)])
    assert holders(other.ws.at(other.thread)) == ["ann", "bob", None]
    assert holders(ws.at(agent.thread)) == ["ann", None, "ann"]


async def test_of_two_agents_on_one_seat_only_one_gets_it(agent, ws, main):
    rival = type(agent)(ws, "bob")
    await asyncio.gather(agent.say("a seat", [book(1)]), rival.say("a seat", [book(1, "bob")]))
    ws.publish(agent.thread)
    with pytest.raises(MergeConflict) as refused:
        ws.publish(rival.thread)
    assert "stale" in {it.kind for it in refused.value.conflicts}
    ws.reset(rival.thread)
    await rival.say("again", [book(1, "bob")], [book(2, "bob")])
    ws.publish(rival.thread)
    assert holders(main) == ["ann", "bob", None]


async def test_a_read_before_a_pause_is_checked(agent, ws, main):
    main.execute("update seats set holder = 'bob' where id = 1")
    await agent.say("pay if it is taken", [book(1)], [PAY])
    main.execute("update seats set holder = null")
    await (await agent.load_paused())()
    with pytest.raises(MergeConflict):
        ws.publish(agent.thread)
    assert payments(main) == []


@pytest.mark.linux_only("LD_PRELOAD")
def test_killed_at_each_commit_sql_and_results_stay_together(framework, killer, tmp_path):
    module = __name__
    kills = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import {module}; {module}.crash({framework!r}, {str(tmp_path)!r})",
        ],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "LD_PRELOAD": str(killer)},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert int(kills.stdout.split()[-1]) * STRIDE >= 6


def crash(framework, folder):
    """Kills a child at each edge of each commit, and then approves what is left waiting."""
    import ctypes

    driver = driver_class(framework)
    workspace = driver.workspace_class or anabranch.Workspace

    async def work(path):
        with anabranch.open(path) as db:
            agent = driver(workspace(db.main), "ann")
            await agent.say("a seat", [book(1)], [PAY])
            await (await agent.load_paused())()

    async def look(path):
        with anabranch.open(path) as db:
            agent = driver(ws := workspace(db.main), "ann")
            if not db.main.execute("select 1 from agent.threads").rows:
                return
            for _ in range(2):
                said, data = " ".join(await agent.results()), await agent.data()
                assert holders(data).count("ann") == said.count("booked") <= 1
                assert len(payments(data)) == said.count("paid") <= 1
                if status(agent)[0] == "interrupted":
                    await (await agent.load_paused())()
                    assert payments(ws.at(agent.thread)) == [500]
            db.check()

    with anabranch.open(empty := Path(folder, "empty.db")) as db:
        db.main.executescript(SCHEMA)
    # Once here, so that the children have nothing left to import.
    asyncio.run(work(shutil.copy(empty, Path(folder, "warm.db"))))
    for kills, edge in enumerate(itertools.count(1, STRIDE)):
        path = shutil.copy(empty, Path(folder, f"{edge}.db"))
        if (child := os.fork()) == 0:
            ctypes.CDLL(None).kill_at_edge(edge)
            asyncio.run(work(path))
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        asyncio.run(look(path))
        if code == 0:
            return print(kills)
