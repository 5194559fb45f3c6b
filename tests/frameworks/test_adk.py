"""Google ADK: what is special to its runner, and its services against ADK's own."""

import asyncio
import json
import random
from datetime import date
from pathlib import Path

import pytest
from fastapi.openapi.models import APIKey
from google.adk.agents import ParallelAgent, SequentialAgent
from google.adk.agents.run_config import RunConfig, ToolThreadPoolConfig
from google.adk.apps import App, ResumabilityConfig
from google.adk.artifacts import InMemoryArtifactService
from google.adk.artifacts.artifact_util import get_artifact_uri
from google.adk.auth import AuthConfig, AuthCredential
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.memory import InMemoryMemoryService
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.runners import Runner
from google.adk.sessions import BufferedSessionService, InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool, LongRunningFunctionTool, ToolContext
from google.adk.workflow import Workflow
from google.genai import types

from anabranch import (
    AlreadyPublished,
    InvalidInput,
    LimitExceeded,
    MergeConflict,
    StorageError,
    WorkspaceError,
)
from anabranch.adk import (
    AnabranchArtifactService,
    AnabranchMemoryService,
    AnabranchSessionService,
    workspace_tool,
)
from anabranch.adk._shared_state import SharedState

from .adk_driver import APP, USER, Driver, approval, scripted_agent
from .parts import connecting_tools, holders, payments, results, tools

pytestmark = pytest.mark.filterwarnings(r"ignore:.*(EXPERIMENTAL|Agent is deprecated)")

ROOT = Path(__file__).parents[2]
DATA = "anabranch:data"
OWNER = {"app_name": APP, "user_id": USER}
PAY, FAIL = ("pay", {"cents": 500}), ("fail", {})
on_a_file = pytest.mark.parametrize("place", ["file"], indirect=True)


@pytest.fixture
def framework():
    return "adk"


@pytest.fixture
def service(ws):
    return AnabranchSessionService(ws)


def book(seat, name="ann"):
    return ("book", {"seat": seat, "name": name})


def said(text, author="user", invocation="i", **actions):
    content = types.Content(role="user" if author == "user" else "model", parts=[{"text": text}])
    return Event(
        author=author, invocation_id=invocation, content=content, actions=EventActions(**actions)
    )


def listed(agent, column="status"):
    select = f"select {column} from agent.threads where thread_id = ?"
    return agent.ws.branch.execute(select, [agent.thread]).rows[0][0]


def messages(agent):
    select = "select content from agent.messages where thread_id = ?"
    return [content for (content,) in agent.ws.branch.execute(select, [agent.thread])]


def rows(agent):
    return holders(agent.ws.at(agent.thread))


async def outcome(call):
    try:
        return await call
    except Exception as error:
        return type(error)


# Tools


async def test_a_forgotten_step_is_an_error(agent, ws):
    plain = tools(ws)[0]
    await agent.run(agent.runner(scripted_agent([plain], [book(1)])))
    assert "not inside a step or a tool" in results(ws.branch, agent.thread)[0]

    buffered = BufferedSessionService(AnabranchSessionService(ws))
    for other, cause in [(InMemorySessionService(), "session_service"), (buffered, "Buffered")]:
        runner = agent.runner(scripted_agent(agent.tools(), [book(1)]), session_service=other)
        events = await agent.run(runner)
        await runner.close()
        assert cause in events[1].get_function_responses()[0].response["error"]

    def arguments():
        return book(1)[1]

    flow = Workflow(name="flow", edges=[("START", arguments, workspace_tool(plain))])
    runner = Runner(app_name=APP, node=flow, session_service=AnabranchSessionService(ws))
    with pytest.raises(WorkspaceError, match="no model has called"):
        await agent.run(runner)
    assert rows(agent) == [None] * 3
    with pytest.raises(InvalidInput, match="one tool"):
        workspace_tool([plain])


async def test_a_tool_that_raises_ends_the_run_and_only_its_siblings_sql_stays(agent):
    clerk = scripted_agent(agent.tools(), [book(1), FAIL])
    clerk.on_tool_error_callback = None
    with pytest.raises(ValueError, match="out of order"):
        await agent.run(agent.runner(clerk))
    assert (rows(agent), listed(agent)) == (["ann", None, None], "failed")
    await agent.say("go on", [book(2)])
    assert (rows(agent), listed(agent)) == (["ann", "ann", None], "done")


async def test_an_error_as_the_result_undoes_the_writes_and_keeps_the_reads(agent, ws, main):
    def refuse():
        ws.execute("select holder from seats where id = 3")
        ws.execute("insert into payments (cents) values (1)")
        return {"error": "no"}

    clerk = scripted_agent([workspace_tool(refuse), *agent.tools()], [("refuse", {}), book(1)])
    await agent.run(agent.runner(clerk))
    assert (payments(ws.at(agent.thread)), rows(agent)[0]) == ([], "ann")
    main.execute("update seats set holder = 'bob' where id = 3")
    with pytest.raises(MergeConflict):
        ws.publish(agent.thread)


async def test_a_tool_that_writes_before_it_asks_writes_once(agent, ws):
    def ask(tool_context: ToolContext):
        ws.execute("insert into payments (cents) values (1)")
        if not tool_context.tool_confirmation:
            tool_context.request_confirmation(hint="sure?")
        return "ok"

    events = await agent.run(agent.runner(scripted_agent([workspace_tool(ask)], [("ask", {})])))
    assert payments(ws.at(agent.thread)) == []
    await agent.run(agent.runner(scripted_agent([workspace_tool(ask)])), approval(events))
    assert payments(ws.at(agent.thread)) == [1]


async def test_a_long_running_tool_waits_and_needs_a_first_result_to_write(agent, ws):
    def order(reply: str, cents: int):
        if cents:
            ws.execute("insert into payments (cents) values (?)", [cents])
        return reply

    slow = [workspace_tool(LongRunningFunctionTool(order))]
    wanted = [("", 0), ("", 1), ("pending", 2)]
    calls = [("order", {"reply": reply, "cents": cents}) for reply, cents in wanted]
    events = await agent.run(agent.runner(scripted_agent(slow, calls)))
    assert "returned nothing" in results(ws.branch, agent.thread)[0]
    assert (payments(ws.at(agent.thread)), listed(agent)) == ([2], "interrupted")
    answers = [
        types.Part(function_response={"id": it.id, "name": "order", "response": {"ok": True}})
        for it in events[0].get_function_calls()
    ]
    await agent.run(agent.runner(scripted_agent(slow)), types.UserContent(answers))
    assert (payments(ws.at(agent.thread)), listed(agent)) == ([2], "done")


@pytest.mark.parametrize("kind", [tools, connecting_tools])
async def test_an_agent_tool_is_one_call_and_its_failed_tools_are_undone(agent, kind, monkeypatch):
    monkeypatch.setattr(f"{Driver.__module__}.tools", kind)
    inner = scripted_agent(agent.tools(), [book(1), FAIL, book(2)], name="inner")
    outer = scripted_agent([workspace_tool(AgentTool(inner))], [("inner", {"request": "two"})])
    await agent.run(agent.runner(outer))
    assert rows(agent) == ["ann", "ann", None]


async def test_a_cancelled_call_inside_another_leaves_no_sql(agent, ws):
    has_written = asyncio.Event()

    async def slow() -> None:
        ws.execute("insert into payments (cents) values (1)")
        has_written.set()
        await asyncio.Event().wait()

    async def impatient(tool_context: ToolContext) -> str:
        ws.execute("insert into payments (cents) values (2)")
        inner = AgentTool(scripted_agent([workspace_tool(slow)], [("slow", {})], name="inner"))
        call = inner.run_async(args={"request": "go"}, tool_context=tool_context)
        task = asyncio.create_task(call)
        await has_written.wait()
        task.cancel()
        await asyncio.wait([task])
        return "gave up"

    await agent.run(agent.runner(scripted_agent([workspace_tool(impatient)], [("impatient", {})])))
    assert payments(ws.at(agent.thread)) == [2]


async def test_a_sub_agent_that_pauses_keeps_the_sql_of_its_reported_calls(agent, ws):
    def team(outer, inner):
        helper = scripted_agent(agent.tools(), *inner, name="helper", mode="single_turn")
        return agent.runner(scripted_agent([], *outer, sub_agents=[helper]))

    events = await agent.run(team([[("helper", {"request": "go"})]], [[book(1)], [PAY]]))
    assert (rows(agent)[0], listed(agent)) == ("ann", "interrupted")
    await agent.run(team([], []), approval(events))
    assert (payments(ws.at(agent.thread)), listed(agent)) == ([500], "done")


@pytest.mark.parametrize("calls", [1, 2])
async def test_a_call_that_asked_for_credentials_pays_once(agent, ws, calls):
    bank = AuthConfig(auth_scheme=APIKey(**{"in": "header", "name": "key"}), credential_key="bank")
    given = {"exchanged_auth_credential": AuthCredential(auth_type="apiKey", api_key="made up")}
    response = bank.model_copy(update=given).model_dump(mode="json", exclude_none=True)

    @workspace_tool
    def wire(cents: int, tool_context: ToolContext) -> str:
        if not tool_context.get_auth_response(bank):
            tool_context.request_credential(bank)
            return "log in"
        ws.execute("insert into payments (cents) values (?)", [cents])
        return "wired"

    script = [("wire", {"cents": it}) for it in range(calls)]
    events = await agent.run(agent.runner(scripted_agent([wire], script)))
    asked = [it for event in events for it in event.get_function_calls() if it.name != "wire"]
    for request in asked:
        answer = types.FunctionResponse(id=request.id, name=request.name, response=response)
        message = types.UserContent([types.Part(function_response=answer)])
        await agent.run(agent.runner(scripted_agent([wire])), message)
        assert payments(ws.at(agent.thread)) == [*range(calls)]
        with pytest.raises(InvalidInput, match="answered already"):
            await agent.run(agent.runner(scripted_agent([wire])), message)
    assert (len(asked) > 0, listed(agent)) == (True, "done")


async def test_calls_with_one_id_are_refused_in_one_message_and_not_in_two(agent, monkeypatch):
    def numbered(name, args):
        return types.Part(function_call=types.FunctionCall(id="0", name=name, args=args))

    monkeypatch.setattr(types.Part, "from_function_call", numbered)
    await agent.say("go", [book(1), book(2)])
    assert rows(agent) == [None] * 3
    assert ["several tool calls" in it for it in results(agent.ws.branch, agent.thread)] == [
        True
    ] * 2
    await agent.say("go", [book(1)], [book(2)])
    assert rows(agent) == ["ann", "ann", None]


def racing_agents(agent, first, second):
    """`first` runs before `second`, but is reported after it."""
    has_run, is_reported = asyncio.Event(), asyncio.Event()

    async def hold(**_):
        has_run.set()
        await is_reported.wait()

    async def wait(**_):
        await has_run.wait()

    pay = workspace_tool(tools(agent.ws)[1])
    own = [agent.tools()[0], pay]
    slow = scripted_agent(own, first, name="slow", after_tool_callback=hold)
    quick = scripted_agent(
        own,
        second,
        name="quick",
        before_tool_callback=wait,
        after_agent_callback=lambda **_: is_reported.set(),
    )
    return agent.runner(ParallelAgent(name="both", sub_agents=[slow, quick]))


async def test_the_sql_of_parallel_agents_is_merged(agent, ws, main):
    await agent.run(racing_agents(agent, [book(1), PAY], [book(2, "bob"), PAY]))
    ws.publish(agent.thread)
    assert (holders(main), payments(main)) == (["ann", "bob", None], [500, 500])


async def test_of_parallel_agents_on_one_seat_only_one_is_stored(agent, ws, main):
    with pytest.raises(MergeConflict):
        await agent.run(racing_agents(agent, [book(1)], [book(1, "bob")]))
    assert (rows(agent)[0], len(results(main, agent.thread))) == ("bob", 1)
    await agent.say("another", [book(2)])
    assert rows(agent) == ["bob", "ann", None]


async def test_a_read_is_watched_until_the_whole_run_ends(agent, ws, main):
    main.execute("update seats set holder = 'bob' where id = 1")
    steps = [scripted_agent(agent.tools(), [book(seat)], name=f"a{seat}") for seat in (1, 2)]
    await agent.run(agent.runner(SequentialAgent(name="all", sub_agents=steps)))
    reader = Driver(ws, "reader")
    await reader.say("look", [book(1)])
    assert listed(reader, "unpublished") == 0
    main.execute("update seats set holder = null")
    with pytest.raises(MergeConflict):
        ws.publish(agent.thread)
    await reader.say("again", [book(1)])
    ws.publish(reader.thread)
    assert holders(main) == ["ann", None, None]


async def test_a_cancelled_run_reports_no_sql_with_its_errors(agent):
    has_booked = asyncio.Event()

    async def hang():
        has_booked.set()
        await asyncio.Event().wait()

    clerk = scripted_agent([*agent.tools(), workspace_tool(hang)], [book(1), ("hang", {})])
    run = asyncio.ensure_future(agent.run(agent.runner(clerk)))
    await has_booked.wait()
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)
    answers = results(agent.ws.branch, agent.thread)
    assert (len(answers), "booked" in "".join(answers), rows(agent)) == (2, False, [None] * 3)


@pytest.mark.parametrize("kind", ["thread", "generator"])
async def test_other_kinds_of_tool_are_stored_or_undone(agent, ws, kind):
    def thread(cents: int):
        ws.execute("insert into payments (cents) values (?)", [cents])
        return {"error": cents < 0}

    async def generator(cents: int):
        yield thread(cents)

    tool = workspace_tool(locals()[kind])
    clerk = scripted_agent([tool], [(kind, {"cents": cents}) for cents in (1, -1, 2)])
    config = RunConfig(tool_thread_pool_config=ToolThreadPoolConfig())
    await agent.run(agent.runner(clerk), run_config=config)
    assert payments(ws.at(agent.thread)) == [1, 2]


async def test_a_resumable_app_runs_again_only_the_call_that_has_no_result(agent, ws, service):
    def runner(*script):
        steps = [scripted_agent(agent.tools(), *script), scripted_agent([], name="last")]
        root = SequentialAgent(name="all", sub_agents=steps)
        app = App(
            name=APP, root_agent=root, resumability_config=ResumabilityConfig(is_resumable=True)
        )
        return Runner(app=app, session_service=service, auto_create_session=True)

    def crash(tool, **_):
        if tool.name == "book":
            raise OSError("gone")

    events = await agent.run(runner([PAY]))
    assert listed(agent) == "interrupted"
    failing = runner([book(1)])
    failing.agent.sub_agents[0].after_tool_callback = crash
    with pytest.raises(OSError, match="gone"):
        await agent.run(failing, approval(events))
    assert (payments(ws.at(agent.thread)), rows(agent)[0]) == ([500], None)
    await agent.run(runner(), None, invocation_id=events[0].invocation_id)
    assert (payments(ws.at(agent.thread)), rows(agent)[0], listed(agent)) == ([500], "ann", "done")


async def test_an_agent_may_be_a_node_of_a_workflow(agent, service):
    def last():
        return "over"

    flow = Workflow(name="flow", edges=[("START", scripted_agent(agent.tools(), [book(1)]), last)])
    await agent.run(
        Runner(app_name=APP, node=flow, session_service=service, auto_create_session=True)
    )
    assert (rows(agent)[0], listed(agent)) == ("ann", "done")


async def test_a_model_may_use_a_call_id_again(agent):
    def renumber(llm_response, **_):
        for call in llm_response.get_function_calls():
            call.id = "call_0"

    clerk = scripted_agent(agent.tools(), [book(1)], [book(2)], after_model_callback=renumber)
    await agent.run(agent.runner(clerk))
    assert rows(agent) == ["ann", "ann", None]


# Approvals and two runs


async def test_a_waiting_confirmation_is_listed_and_a_passed_one_is_refused(agent, ws):
    events = await agent.say("pay", [PAY])
    [asked] = json.loads(listed(agent, "interrupts"))
    assert asked["id"] == approval(events).parts[0].function_response.id
    assert asked["value"]["args"]["originalFunctionCall"]["args"] == PAY[1]
    await agent.say("never mind")
    assert listed(agent) == "interrupted"

    await agent.run(agent.runner(), approval(events, confirmed=False))
    before = await agent.session()
    with pytest.raises(InvalidInput, match="answered already"):
        await agent.run(agent.runner(), approval(events))
    assert await agent.session() == before
    assert (payments(ws.at(agent.thread)), listed(agent)) == ([], "done")


async def test_a_run_that_is_overtaken_gets_an_error_and_stores_no_sql(agent, ws):
    async def interlope(**_):
        assert listed(agent) == "running"
        await agent.say("me first", [book(2, "bob")])

    clerk = scripted_agent(agent.tools(), [book(1)], after_tool_callback=interlope)
    with pytest.raises(StaleSessionError, match="another run"):
        await agent.run(agent.runner(clerk), "slow")
    assert (rows(agent), listed(agent)) == ([None, "bob", None], "done")
    assert [it for it in messages(agent) if it] == [
        "slow",
        "me first",
        '{"result":"booked"}',
        "done",
    ]


@on_a_file
async def test_two_processes_that_are_both_in_the_approved_tool_pay_once(agent, ws, main, spawn):
    events = await agent.say("pay", [PAY])
    other = spawn(
        """
        import asyncio
        sys.path.insert(0, args[0])
        from tests.frameworks.adk_driver import Driver, approval, scripted_agent

        async def approve(agent):
            def wait(**_):
                print("paid")
                input()

            runner = agent.runner(scripted_agent(agent.tools(), after_tool_callback=wait))
            try:
                await agent.run(runner, approval((await agent.session()).events))
            except Exception as error:
                print(type(error).__name__)

        asyncio.run(approve(Driver(anabranch.Workspace(path), "ann")))
        """,
        ROOT,
    )
    assert other.stdout.readline() == "paid\n"
    assert listed(agent) == "interrupted"

    def release(**_):
        assert other.communicate("\n")[0] == "StaleSessionError\n"

    clerk = scripted_agent(agent.tools(), after_tool_callback=release)
    await agent.run(agent.runner(clerk), approval(events))
    ws.publish(agent.thread)
    assert (payments(main), listed(agent)) == ([500], "done")


# Rewinds and the state's key


async def test_rewound_events_leave_the_messages_and_can_come_back(agent):
    first = await agent.say("one", [book(1)])
    await agent.say("two", [book(2)], [PAY])
    paused, stored = messages(agent), (await agent.session()).events
    await agent.rewind(first[0].invocation_id)
    assert (messages(agent), rows(agent), listed(agent)) == ([], [None] * 3, "done")
    *kept, rewind = (await agent.session()).events
    assert kept == stored
    await agent.rewind(rewind.invocation_id)
    assert (messages(agent), rows(agent)) == (paused, ["ann", "ann", None])
    assert listed(agent) == "interrupted"


async def test_rewinding_a_published_first_turn_does_not_publish_twice(agent, ws, main):
    await agent.say("one", [book(1)])
    ws.publish(agent.thread)
    await agent.rewind()
    await agent.say("two", [book(2)])
    with pytest.raises(AlreadyPublished):
        ws.publish(agent.thread)
    ws.publish(agent.thread, replace=True)
    assert holders(main) == [None, "ann", None]


async def test_a_rewind_does_not_bring_back_what_was_reset(agent, ws):
    await agent.say("one", [book(1)])
    ws.reset(agent.thread)
    await agent.say("two", [book(2)])
    await agent.rewind()
    assert rows(agent) == [None] * 3


@pytest.mark.parametrize("is_published", [False, True])
async def test_another_sessions_data_cannot_be_handed_in(agent, ws, service, is_published):
    await agent.say("one", [book(1)])
    theirs = {DATA: (await agent.session()).state[DATA]}
    if is_published:
        ws.publish(agent.thread)
    other = Driver(ws, "bob")
    await other.say("hello")
    session = await service.get_session(**other.key)
    rewind = said(
        "", state_delta=theirs, rewind_before_invocation_id=session.events[0].invocation_id
    )
    for attempt in (
        lambda: service.create_session(**OWNER, state=theirs),
        lambda: other.run(other.runner(), state_delta=theirs),
        lambda: service.append_event(session, rewind),
    ):
        with pytest.raises(WorkspaceError, match=DATA):
            await attempt()
    assert await other.session() == session
    # A client may send back the state that it was given.
    await agent.run(agent.runner(), state_delta=theirs)


# The session service


async def test_only_an_events_content_is_a_message_and_only_once(agent, service):
    note = {"role": "user", "content": "a note"}
    session = await service.create_session(**agent.key, state={"note": note})
    summary = {"start_timestamp": 0, "end_timestamp": 1, "compacted_content": said("all").content}
    events = [said("yes", state_delta={"user:note": note}), said("yes", compaction=summary)]
    await service.append_events(session, events)
    with pytest.raises(AlreadyExistsError):
        await service.append_events(session, [said("lost"), events[0]])
    assert messages(agent) == ["yes", "yes"]
    assert (await agent.session()).events == session.events == events


async def test_a_loaded_event_is_the_callers_own(agent, service):
    await service.append_event(await service.create_session(**agent.key), said("hi"))
    for _ in range(4):
        [part] = (await service.get_session(**agent.key)).events[0].content.parts
        assert part.text == "hi"
        part.text = "changed"


async def test_sessions_are_copied_and_deleted(agent, ws, service):
    await agent.say("one", [book(1)])
    await agent.fork("bob")
    with pytest.raises(AlreadyExistsError):
        await agent.fork("bob")
    session = await service.get_session(**agent.key)
    await service.delete_session(**agent.key)
    for late in (lambda: service.append_event(session, said("late")), lambda: agent.fork("eve")):
        with pytest.raises(SessionNotFoundError):
            await late()
    await agent.say("anew", [book(2)])
    assert (rows(agent), rows(Driver(ws, "bob"))) == ([None, "ann", None], ["ann", None, None])


async def test_writers_at_once_keep_each_others_keys_memories_and_versions(service, main):
    memory, artifacts = AnabranchMemoryService(main), AnabranchArtifactService(main)

    async def write(name):
        session = await service.create_session(**OWNER)
        delta = {f"app:{name}": name, f"user:{name}": name}
        await service.append_event(session, said(f"hello {name}", state_delta=delta))
        await memory.add_events_to_memory(**OWNER, events=session.events)
        return await artifacts.save_artifact(**OWNER, filename="f", artifact={"text": name})

    names = "abcdefgh"
    versions = await asyncio.gather(*map(write, names))
    assert len((await service.create_session(**OWNER)).state) == 2 * len(names)
    assert len((await memory.search_memory(**OWNER, query="hello")).memories) == len(names)
    loaded = [await artifacts.load_artifact(**OWNER, filename="f", version=it) for it in versions]
    assert "".join(it.text for it in loaded) == names


async def test_shared_state_that_a_failure_left_out_is_written_at_the_next_load(
    agent, service, monkeypatch
):
    def fail(*_):
        raise StorageError("the disk is full")

    session = await service.create_session(**agent.key, state={"user:a": 0, "user:b": 0})
    with monkeypatch.context() as patch:
        patch.setattr(SharedState, "write", fail)
        with pytest.raises(StorageError):
            await service.append_event(session, said("hi", state_delta={"user:a": 1, "user:b": 1}))
    with pytest.raises(StaleSessionError):
        await service.append_event(session, said("more"))
    await service.create_session(**OWNER, state={"user:b": 2})
    assert (await agent.session()).state == {"user:a": 1, "user:b": 2}


async def test_shared_state_that_was_erased_or_refused_does_not_appear(agent, service, db):
    session = await service.create_session(**agent.key, state={"user:a": 0})
    with pytest.raises(LimitExceeded):
        await service.append_event(session, said("hi", state_delta={"user:" + "b" * 5000: 1}))
    db.erase(namespace=("adk", APP, "users", USER))
    session = await agent.session()
    assert (session.state, session.events) == ({}, [])


@pytest.mark.parametrize("seed", range(2))
@on_a_file
async def test_sessions_agree_with_adks_on_sqlite(seed, service, tmp_path):
    rng, services = random.Random(seed), [service, SqliteSessionService(str(tmp_path / "peer.db"))]
    values = [None, 0.1 + 0.2, 2**70, "é", [1, {"a": None}], {"b": date(2026, 1, 2)}, b"bytes"]
    keys, held, clock = ["a", "b", "app:a", "user:a", "user:b:c", "temp:a"], {}, 2e9

    def state():
        return {key: rng.choice(values) for key in rng.sample(keys, rng.randrange(3))}

    def shown(it):
        if not isinstance(it, Session):
            return [*map(shown, it.sessions)] if hasattr(it, "sessions") else it
        # Each service takes the time of creation itself.
        return it.model_dump() | {"last_update_time": max(it.last_update_time, 2e9)}

    async def both(method, **arguments):
        got = [await outcome(getattr(it, method)(**arguments)) for it in services]
        assert shown(got[0]) == shown(got[1]), (method, arguments)
        return got

    for step in range(150):
        owner = {"app_name": rng.choice("aaab"), "user_id": rng.choice(["u", "u/%2F"])}
        key, action = owner | {"session_id": rng.choice(["s", " s ", "s/é"])}, rng.random()
        if action < 0.15:
            got = await both("create_session", **key, state=state())
        elif action < 0.35:
            config = GetSessionConfig(
                num_recent_events=rng.choice([None, None, 0, 2]),
                after_timestamp=rng.choice([None, clock - rng.randrange(20)]),
            )
            got = await both("get_session", **key, config=config)
        elif action < 0.85 and held:
            pair, events = rng.choice([*held.values()]), []
            for _ in range(rng.randint(1, 2)):
                events.append(event := said(f"at {step}", state_delta=state()))
                event.content.parts.append(types.Part.from_bytes(data=b"\xff", mime_type="a/b"))
                event.partial, event.timestamp = rng.random() < 0.1, (clock := clock + 1)
            got = [
                await outcome(it.append_events(session, [e.model_copy(deep=True) for e in events]))
                for it, session in zip(services, pair, strict=True)
            ]
            assert (got[0], shown(pair[0])) == (got[1], shown(pair[1]))
        elif action < 0.88:
            got = await both("delete_session", **key)
            # SQLite's would append to a later session of the same id.
            names = (*owner.values(), key["session_id"].strip())
            held = {slot: pair for slot, pair in held.items() if slot[1:] != names}
        else:
            await both("get_user_state", **owner)
            got = await both("list_sessions", **owner | rng.choice([{}, {"user_id": None}]))
        if isinstance(new := got[0], Session):
            copies = [it.model_copy(deep=True) for it in got]
            held[rng.randrange(2), new.app_name, new.user_id, new.id] = rng.choice([got, copies])


# Memory and artifacts


@pytest.mark.parametrize("seed", range(3))
@on_a_file
async def test_memory_agrees_with_adks_in_memory(seed, main):
    rng, services = random.Random(seed), [AnabranchMemoryService(main), InMemoryMemoryService()]
    words = [
        "Café",
        "cafe",
        "thon",
        "私はPythonを使う",
        "python",
        "ข้าว",
        "x_1",
        *"abcdefghijklmnop",
    ]
    sessions = [Session(id=id, app_name=APP, user_id=user) for id in "st" for user in "uv"]
    found = 0
    for step in range(150):
        session, action = rng.choice(sessions), rng.random()
        owner = {"app_name": APP, "user_id": session.user_id}
        if action < 0.5:
            event = said(", ".join(rng.sample(words, 2)), invocation=str(step // 3))
            event.content.parts.append(types.Part(text=rng.choice(words), thought=True))
            if action < 0.05 and session.events:
                last = session.events[-1].invocation_id
                event = Event(invocation_id="", actions={"rewind_before_invocation_id": last})
            session.events.append(event)
            for it in services:
                if step % 2:
                    await it.add_session_to_memory(session)
                else:
                    await it.add_events_to_memory(**owner, events=[event], session_id=session.id)
        elif action < 0.55 and session.events:
            id = rng.choice(session.events).id
            for it in services:
                await it.delete_memory(**owner, memory_id=id)
        else:
            query = " ".join(rng.sample([*words[:3], *words[4:], "使う"], 2)).upper()
            ours, peers = [
                (await it.search_memory(**owner, query=query)).memories for it in services
            ]
            # Equally good matches come in an order of each service's own.
            assert len(ours) == len(peers)
            if len(peers) < 10:
                assert {it.id: it for it in ours} == {it.id: it for it in peers}, query
            found += len(ours)
    assert found > 50


async def test_the_best_memories_come_first_and_one_can_be_replaced(main):
    memory = AnabranchMemoryService(main)
    await memory.add_events_to_memory(**OWNER, events=[said("a seat") for _ in range(12)])
    for text in ("an aisle seat", "a window seat"):
        entry = MemoryEntry(id="wish", content=said(text).content)
        await memory.add_memory(**OWNER, memories=[entry], custom_metadata={"by": "ann"})
    found = (await memory.search_memory(**OWNER, query="window or aisle seat")).memories
    assert (len(found), found[0].content, found[1].author) == (10, entry.content, "user")
    assert found[0].custom_metadata == {"by": "ann"}


@pytest.mark.parametrize("seed", range(2))
@on_a_file
async def test_artifacts_agree_with_adks_in_memory(seed, main):
    rng, services = random.Random(seed), [AnabranchArtifactService(main), InMemoryArtifactService()]

    def shown(it):
        if isinstance(it, list):
            return [*map(shown, it)]
        return (
            it.model_dump(exclude={"canonical_uri", "create_time"})
            if it and hasattr(it, "model_dump")
            else it
        )

    for step in range(300):
        user, session = rng.choice(["u", "u", "*", ".."]), rng.choice(["s", "s", "t", None])
        scope = {"app_name": APP, "user_id": user, "session_id": session}
        file = scope | {"filename": rng.choice(["a", "a/b", "user:a"])}
        artifact = rng.choice(
            [
                {"text": f"at {step}"},
                {"inlineData": {"mimeType": "a/b", "data": rng.randbytes(rng.choice([0, 5000]))}},
                {"fileData": {"fileUri": "file:///a", "mimeType": "a/c"}},
                {"fileData": {"fileUri": get_artifact_uri(APP, "u", "a", rng.randrange(2), "s")}},
                {},
            ]
        )
        version = {"version": rng.choice([None, None, -1, 0, 1, 3])}
        method, arguments = rng.choice(
            [
                *[("save_artifact", file | {"artifact": artifact, "custom_metadata": {"n": step}})]
                * 8,
                *[("load_artifact", file | version)] * 5,
                ("get_artifact_version", file | version),
                ("list_artifact_versions", file),
                ("list_versions", file),
                ("list_artifact_keys", scope),
                ("delete_artifact", file),
            ]
        )
        ours, peers = [await outcome(getattr(it, method)(**arguments)) for it in services]
        assert shown(ours) == shown(peers), (method, arguments)


async def test_artifacts_rewind_with_the_session(agent, main):
    async def note(text: str, tool_context: ToolContext):
        return await tool_context.save_artifact("note", types.Part(text=text))

    artifacts = AnabranchArtifactService(main)
    for text in ("one", "two"):
        clerk = scripted_agent([FunctionTool(note)], [("note", {"text": text})])
        await agent.run(agent.runner(clerk, artifact_service=artifacts))
    for expected in (types.Part(text="one"), None):
        await agent.rewind(artifact_service=artifacts)
        assert await artifacts.load_artifact(**agent.key, filename="note") == expected
