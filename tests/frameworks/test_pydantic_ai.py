"""The conversation store of Pydantic AI."""

import asyncio
import contextvars
import copy
import gc
import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic_ai import (
    Agent,
    AgentRunError,
    BinaryImage,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.test import TestModel as CallsEveryTool
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai.ui.vercel_ai.request_types import SubmitMessage, TextUIPart, UIMessage
from pydantic_ai.ui.vercel_ai.response_types import DataChunk
from pydantic_ai.usage import RunUsage

import anabranch
from anabranch import AlreadyPublished, WorkspaceError
from anabranch._workers import in_storage_thread
from anabranch.pydantic_ai import AnabranchConversationStore, _log, _marks

from .parts import connecting_tools, holders, payments, results, tools
from .pydantic_ai_driver import Driver, scripted
from .test_guarantees import PAY, book, status

# Built on first use, it would keep the local variables of that test alive.
ConversationTypeAdapter.rebuild()


@pytest.fixture
def framework():
    return "pydantic_ai"


@pytest.fixture
def store(agent):
    return agent.store


def random_message(rng):
    text = rng.choice(["a", "é\0" * 200, str(rng.random())])
    image = BinaryImage(rng.randbytes(8), media_type="image/png")
    if rng.random() < 0.5:
        return ModelRequest([UserPromptPart(rng.choice([text, [text, image]]))])
    return ModelResponse([TextPart(text)])


async def described(store, id):
    """Each store makes its own ids, so an entry stands as its history."""

    async def line(entry):
        return [it.message for it in await store.read_history(entry)]

    if (record := await store.read_record(id)) is None:
        return None
    waiting = record.branch_deferred_tool_requests
    return (
        [await line(it) for it in [record.head_id, record.forked_at, *record.branches] if it],
        [(await line(it), requests) for it, requests in waiting.items()],
        (record.usage, record.deferred_tool_requests, record.scope, record.forked_from),
        (record.title, record.metadata),
    )


def random_operation(rng):
    id, other, scope = rng.choice("abc"), rng.choice("abc"), rng.choice([None] * 4 + ["x", "y"])
    new = [random_message(rng) for _ in range(rng.randrange(4))]
    number, limit = rng.randrange(5), rng.choice([None, None, 0, 1, 3])
    asked = DeferredToolRequests(approvals=[ToolCallPart("pay", {"cents": number}, "call")])
    waiting = rng.choice([None, asked])

    async def save(store, cut=False, is_stale=False):
        loaded = await store.load(id, limit=limit) or Conversation(conversation_id=id)
        loaded.messages = [*loaded.messages[: number if cut else None], *copy.deepcopy(new)]
        loaded.usage, loaded.deferred_tool_requests = RunUsage(requests=number), waiting
        loaded.revision = "old" if is_stale else loaded.revision
        return [it.message for it in await store.save(loaded, scope=scope)]

    async def branch(store, back=False):
        record = await store.read_record(id)
        tips = record.branches if record and back else []
        where = {"from_entry": tips[number % len(tips)]} if tips else {"at": number}
        revision = record and record.revision
        return (await store.branch(id, expected_revision=revision, scope=scope, **where)).messages

    async def fork(store):
        return (await store.fork(id, at=limit, new_conversation_id=other, scope=scope)).messages

    async def update(store):
        expected = {} if waiting else {"expected_title": None}
        return (await store.update(id, title=other, metadata={"n": number}, **expected)).title

    async def listing(store):
        found = await store.list_conversations(scope=scope, limit=limit)
        return [it.conversation_id for it in found]

    return rng.choice(
        [save] * 4
        + [lambda it: save(it, cut=True), lambda it: save(it, is_stale=True)]
        + [branch, lambda it: branch(it, back=True), fork, fork, update, listing]
        + [lambda it: it.delete(id, scope=scope)]
    )


@pytest.mark.parametrize("seed", range(3))
async def test_random_operations_agree_with_the_store_in_memory(path, seed):
    async def outcome(operation, store):
        try:
            return await operation(store)
        except UserError as error:
            return type(error)

    rng, model = random.Random(seed), InMemoryConversationStore()
    with anabranch.open(path) as db:
        store = AnabranchConversationStore(db)
        for _ in range(120):
            operation = random_operation(rng)
            assert await outcome(operation, store) == await outcome(operation, model)
            for id in "abc":
                assert await described(store, id) == await described(model, id)
        db.check()


async def test_an_entry_is_found_by_its_id_alone(agent, store):
    await agent.say("one")
    [first, _] = await store.load_entries("ann")
    await store.load("nobody")
    assert await store.read_entry(first.id) == first
    await store.delete("ann")
    with pytest.raises(LookupError):
        await store.read_entry(first.id)


async def test_each_message_has_its_data_even_after_a_collection(agent, store, ws, db, main):
    await agent.say("three", [book(1)], [book(2)], [book(3)])
    await store.fork("ann", new_conversation_id="bob")
    main.execute("insert into payments (cents) values (1)")
    db.set_retention(history=0)
    db.gc()
    for name in ("ann", "bob"):
        entries = await store.load_entries(name)
        for index, booked in [(2, 1), (0, 0), (6, 3), (3, 1), (4, 2), (7, 3)]:
            revision = (await store.load(name)).revision
            await store.branch(name, from_entry=entries[index].id, expected_revision=revision)
            assert holders(ws.at(name)).count("ann") == booked


async def test_a_fork_has_nothing_later_than_its_start_and_outlives_its_source(
    agent, store, ws, main
):
    await agent.say("two", [book(1)], [book(2)])
    await agent.say("a secret")
    await store.fork("ann", at=3, new_conversation_id="bob")
    await store.delete("ann")
    said = main.execute("select thread_id, content from agent.messages").rows
    assert sorted(said) == [("bob", ""), ("bob", "booked"), ("bob", "two")]
    ws.publish("bob")
    assert holders(main) == ["ann", None, None]


async def test_what_a_fork_shares_is_published_once(agent, ws, main):
    await agent.say("pay", [PAY])
    await (await agent.load_paused())()
    other = await agent.fork("bob")
    await other.say("a seat", [book(1)])
    ws.publish("ann")
    ws.publish("bob")
    assert (payments(main), holders(main)[0]) == ([500], "ann")


async def test_a_fork_that_died_half_way_is_not_there_and_can_be_made_again(agent, store, ws, main):
    await agent.say("one", [book(1)])
    for name in ("bob", "eve"):
        main._native.checkpoints().copy_thread("ann", name)
    assert [it.conversation_id for it in await store.list_conversations()] == ["ann"]
    await agent.fork("bob")
    await Driver(ws, "eve").say("two", [book(2)])
    assert (holders(ws.at("bob")), holders(ws.at("eve"))[:2]) == (
        ["ann", None, None],
        [None, "ann"],
    )


async def test_the_first_turn_again_does_not_publish_twice(agent, ws):
    await agent.say("one", [book(1)])
    ws.publish("ann")
    await agent.rewind()
    await agent.say("again", [book(2)])
    with pytest.raises(AlreadyPublished):
        ws.publish("ann")


async def test_a_deferred_call_must_not_have_written(agent, ws):
    def start_job(is_queued: bool) -> str:
        ws.execute("select * from seats")
        if is_queued:
            ws.defer("jobs", 1)
        raise CallDeferred

    await agent.run("go", [("start_job", {"is_queued": False})], more=[start_job])
    with pytest.raises(WorkspaceError, match="raised CallDeferred"):
        await agent.run("go", [("start_job", {"is_queued": True})], more=[start_job])


async def test_a_retry_and_a_refused_result_leave_no_sql(agent, store, ws):
    def hesitate() -> str:
        ws.execute("insert into payments (cents) values (1)")
        raise ModelRetry("not so")

    class RefusesSeatTwo(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, args, handler, **_):
            result = await handler(args)
            if args.get("seat") == 2:
                raise ModelRetry("not that one")
            return result

    runner = Agent(
        scripted([book(1), ("hesitate", {}), book(2), book(3)]),
        tools=[tools(ws)[0], hesitate],
        capabilities=[RefusesSeatTwo(), store.capability()],
    )
    await store.save(await runner.run("go", conversation_id="ann"))
    assert (holders(ws.at("ann")), payments(ws.at("ann"))) == (["ann", None, "ann"], [])


async def test_a_failed_run_is_saved_with_the_sql_of_the_results_that_it_has(
    agent, store, ws, main
):
    def give_up() -> str:
        ws.execute("insert into payments (cents) values (1)")
        raise AgentRunError("no more")

    with pytest.raises(AgentRunError) as failure:
        await agent.run("go", [book(1)], [book(2), ("give_up", {})], more=[give_up])
    await store.save(failure.value.conversation)
    assert (holders(ws.at("ann")), payments(ws.at("ann"))) == (["ann", "ann", None], [])
    assert status(agent)[0] == "failed"
    await agent.say("go on", [book(3)])
    assert holders(ws.at("ann")) == ["ann"] * 3


async def test_of_two_runs_the_later_gets_a_conflict(agent, store, ws):
    for seat in (1, 2):
        first, second = await agent.run("one", [book(seat)]), await agent.run("two", [book(3)])
        await store.save(first)
        with pytest.raises(ConversationConflict):
            await store.save(second)
    assert holders(ws.at("ann")) == ["ann", "ann", None]
    assert (await store.load("ann")).messages == first.conversation.messages


async def test_a_new_title_gets_in_the_way_of_no_save_or_pause(agent, store, ws, main, monkeypatch):
    def write_after_a_new_title(log, *arguments):
        monkeypatch.undo()
        asyncio.run(store.update("ann", title="A seat"))
        log.write(*arguments)

    await agent.say("one")
    result = await agent.run("pay", [book(1)], [PAY])
    monkeypatch.setattr(_log.Log, "write", write_after_a_new_title)
    await store.save(result)
    assert (await store.update("ann", metadata={"urgent": True})).title == "A seat"
    assert holders(ws.at("ann")) == ["ann", None, None]
    [(state, asked)] = main.execute("select status, interrupts from agent.threads")
    waiting = {"kind": "approval", "name": "pay", "args": {"cents": 500}}
    id = result.output.approvals[0].tool_call_id
    assert (state, json.loads(asked)) == ("interrupted", [{"id": id, "value": waiting}])


APPROVER = """
import asyncio
from pydantic_ai.conversation_store import ConversationConflict
from tests.frameworks.pydantic_ai_driver import Driver

async def main():
    with anabranch.open(path) as db:
        approve = await Driver(anabranch.Workspace(db), "ann").load_paused()
        print("loaded")
        input()
        try:
            await approve()
            print("saved")
        except ConversationConflict:
            print("conflict")

asyncio.run(main())
"""


async def test_two_processes_that_approve_at_once_pay_once(agent, ws, main, place, request):
    await agent.say("pay", [PAY])
    command = [sys.executable, "-u", "-c", f"import anabranch\npath = {str(place)!r}{APPROVER}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pipes["cwd"] = request.config.rootpath
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert [it.stdout.readline() for it in (one, two)] == ["loaded\n"] * 2
        for it in (one, two):
            print(file=it.stdin, flush=True)
        assert sorted(it.stdout.read() for it in (one, two)) == ["conflict\n", "saved\n"]
    ws.publish("ann")
    assert (payments(main), results(main, "ann")) == ([500], ["paid"])


async def test_runs_build_on_each_other_before_they_are_saved(agent, store, ws):
    await agent.say("one", [book(1)])
    second = await agent.run("two", [book(2)])
    third = await agent.agent([book(2, "bob"), book(3)]).run("3", conversation=second.conversation)
    await store.save(third)
    assert holders(ws.at("ann")) == ["ann"] * 3


@pytest.mark.parametrize("limit", [None, 1, 2])
async def test_a_shortened_history_keeps_the_data(agent, store, ws, limit):
    await agent.say("one", [book(1)])
    trimming = [ProcessHistory(lambda messages: messages[-2:])]
    recent = await store.load("ann", limit=limit)
    run = agent.agent([book(2)], [book(3)]).run("two", conversation=recent, capabilities=trimming)
    await store.save(await run)
    assert holders(ws.at("ann")) == ["ann"] * 3


async def test_a_history_that_is_edited_by_hand_has_the_data_of_its_last_stored_message(
    agent, store, ws
):
    await agent.say("one", [book(1)])
    await agent.say("two", [book(2)])
    stored = await store.load("ann")
    stored.messages[:-1] = [ModelRequest([UserPromptPart("a summary")])]
    stored.new_message_index = None
    await store.save(await agent.agent([book(3)]).run("three", conversation=stored))
    assert holders(ws.at("ann")) == ["ann"] * 3

    stored = await store.load("ann")
    del stored.messages[2:]
    stored.new_message_index = None
    await store.save(await agent.agent([book(3, "bob")]).run("no", conversation=stored))
    assert holders(ws.at("ann")) == ["ann", "ann", "bob"]


async def test_work_that_was_reset_does_not_come_back(agent, store, ws):
    await agent.say("one", [book(1)])
    late = await agent.run("two", [book(2)])
    ws.reset("ann")
    with pytest.raises(ConversationConflict, match="has been reset"):
        await store.save(late)
    await agent.say("three", [book(3)])
    await agent.rewind()
    assert holders(ws.at("ann")) == [None] * 3


async def test_a_run_that_is_never_saved_leaves_nothing(agent, main):
    gc.collect()
    others = set(_marks.LIVE)
    runner = agent.agent([book(1)], [book(2)])
    result = await runner.run("two seats", conversation_id="ann")
    assert len(set(_marks.LIVE) - others) == 2
    del result
    # The callbacks of finished tasks still have it until the loop has turned.
    await asyncio.sleep(0)
    gc.collect()
    assert set(_marks.LIVE) <= others
    assert not main.execute("select 1 from agent.threads").rows


async def test_sql_that_cannot_be_stored_is_refused(agent, store, ws, main):
    result = await agent.run("one", [book(1)])
    text = ConversationTypeAdapter.dump_json(result.conversation)
    del result
    await asyncio.sleep(0)
    gc.collect()
    with pytest.raises(WorkspaceError, match="serialized before it was saved"):
        await store.save(ConversationTypeAdapter.validate_json(text))

    partial = (await agent.run("two", [book(1)], [book(2)])).conversation
    with pytest.raises(WorkspaceError, match=r"store\.fork"):
        await store.save(replace(partial, conversation_id="bob"))
    del partial.messages[1:3]
    with pytest.raises(ConversationConflict, match="left out"):
        await store.save(partial)
    with pytest.raises(WorkspaceError, match="not inside a step or a tool"):
        await Agent(scripted([book(1)]), tools=tools(ws)).run("without the capability")
    assert not main.execute("select 1 from agent.threads").rows


async def test_another_kind_of_thread_is_left_alone(agent, store, main):
    main.thread("ann").save({"history": 7})
    with pytest.raises(ConversationConflict, match="something else"):
        await agent.say("one", [book(1)])
    assert (main.thread("ann").load(), await store.list_conversations()) == ({"history": 7}, [])


@pytest.mark.parametrize("metadata", [None, {}, {"mine": 1}, [1, 2], "text"])
async def test_a_tool_keeps_its_own_metadata(agent, store, ws, metadata):
    def note() -> ToolReturn:
        ws.execute("insert into payments (cents) values (1)")
        return ToolReturn("noted", metadata=metadata)

    result = await agent.run("go", [("note", {})], more=[note])
    await store.save(result)
    for messages in (result.all_messages(), (await store.load("ann")).messages):
        assert messages[2].parts[0].metadata == metadata
    assert payments(ws.at("ann")) == [1]


@pytest.mark.parametrize("kind", [tools, connecting_tools])
async def test_an_agent_in_a_tool_is_a_part_of_that_call(agent, store, ws, kind, monkeypatch):
    monkeypatch.setattr(f"{Driver.__module__}.tools", kind)

    async def delegate(ctx: RunContext, fails: bool) -> str:
        helper = agent.agent([book(2 + fails), ("fail", {}), book(1, "bob")])
        output = (await helper.run("help")).output
        if fails:
            raise ModelRetry("no")
        return output

    script = [book(1), ("delegate", {"fails": False}), ("delegate", {"fails": True})]
    await store.save(await agent.run("go", script, more=[delegate]))
    assert holders(ws.at("ann")) == ["ann", "ann", None]


async def test_a_stream_is_saved_with_its_sql(store, ws):
    def note() -> str:
        return str(ws.execute("insert into payments (cents) values (1)").rowcount)

    runner = Agent(CallsEveryTool(), tools=[note], capabilities=[store.capability()])
    async with runner.run_stream("go", conversation_id="ann") as stream:
        await stream.get_output()
        await store.save(stream.result)
    assert payments(ws.at("ann")) == [1]


async def test_a_ui_gets_its_events_and_regenerates_without_the_old_rows(store, ws):
    amounts = iter([1, 2])

    def note() -> DataChunk:
        ws.execute("insert into payments (cents) values (?)", [next(amounts)])
        return DataChunk(type="data-note", data="noted")

    runner = Agent(CallsEveryTool(), tools=[note], capabilities=[store.capability()])
    said = UIMessage(id="first", role="user", parts=[TextUIPart(text="go")])
    for cents in (1, 2):
        request = SubmitMessage(id="ann", messages=[said])
        adapter = VercelAIAdapter(runner, request, conversation_store=store)
        assert "data-note" in [it.type async for it in adapter.run_stream()]
        assert payments(ws.at("ann")) == [cents]


async def test_a_nested_tool_that_runs_on_after_its_timeout_leaves_no_sql(agent, store, ws):
    abandoned = []

    def slow() -> None:
        """Stands for a sync tool, whose thread goes on after the timeout."""
        abandoned.append(contextvars.copy_context())
        raise ModelRetry("Timed out")

    async def delegate() -> str:
        output = (await agent.agent([("slow", {}), book(1)], more=[slow]).run("help")).output
        with pytest.raises(WorkspaceError, match="has ended"):
            abandoned[0].run(ws.execute, "insert into payments (cents) values (1)")
        return output

    await store.save(await agent.run("go", [("delegate", {})], more=[delegate]))
    assert (holders(ws.at("ann")), payments(ws.at("ann"))) == (["ann", None, None], [])


async def test_a_run_that_begins_after_the_tool_that_started_it_has_its_own_data(agent, store, ws):
    tasks, has_ended = [], asyncio.Event()

    async def job():
        await has_ended.wait()
        await Driver(ws, "job").say("go", [book(1, "bob"), ("fail", {})])

    async def start() -> str:
        tasks.append(asyncio.create_task(job()))
        return "started"

    await store.save(await agent.run("go", [("start", {})], more=[start]))
    has_ended.set()
    await tasks[0]
    assert (holders(ws.at("job")), holders(ws.at("ann"))) == (["bob", None, None], [None] * 3)


async def test_the_calls_of_agents_in_a_step_take_turns(agent, ws):
    async def note(cents: int) -> str:
        ws.execute("insert into payments (cents) values (?)", [cents])
        for _ in range(10):
            await in_storage_thread(int)
        if cents < 0:
            raise ValueError("negative")
        return "noted"

    async with ws.step("desk"):
        scripts = [[("note", {"cents": it}) for it in (-first, first)] for first in (1, 2)]
        await asyncio.gather(*(agent.agent(it, more=[note]).run("go") for it in scripts))
    assert sorted(payments(ws.at("desk"))) == [1, 2]


@pytest.mark.parametrize("is_shared", [False, True])
async def test_a_tool_can_run_an_agent_with_a_transaction_open(agent, store, ws, is_shared):
    insert = "insert into payments (cents) values (?)"

    async def delegate() -> str:
        connection = ws.connect()
        connection.execute(insert, [1])

        def note() -> None:
            (connection if is_shared else ws).execute(insert, [2])

        helper = agent.agent([("fail", {}), ("note", {})], more=[note])
        return (await helper.run("help")).output

    await store.save(await agent.run("go", [("delegate", {})], more=[delegate]))
    assert (payments(ws.at("ann")), holders(ws.at("ann"))) == ([1, 2], [None] * 3)
