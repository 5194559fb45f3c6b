"""What is particular to the adapter for the OpenAI Agents SDK."""

import asyncio
import json
import random
import threading
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
from agents import (
    Agent,
    FunctionTool,
    GuardrailFunctionOutput,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    UserError,
    function_tool,
    handoff,
    output_guardrail,
    tool_input_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.extensions.memory import EncryptedSession
from agents.testing import ScriptedModel, UnexpectedModelCall, function_call

import anabranch
from anabranch import AlreadyExists, Busy, InvalidInput, WorkspaceError
from anabranch.openai_agents import AnabranchSession, workspace_tool

from .openai_agents_driver import approved, make_agent, model
from .parts import SCHEMA, connecting_tools, holders, payments, results, tools

ROOT = Path(__file__).parents[2]
PAY, FAIL, HELPER = ("pay", {"cents": 500}), ("fail", {}), ("helper", {"input": "go"})
NOBODY = [None] * 3
on_a_file = pytest.mark.parametrize("place", ["file"], indirect=True)


def book(seat, name="ann"):
    return ("book", {"seat": seat, "name": name})


@pytest.fixture
def ws(main):
    main.executescript(SCHEMA)
    return anabranch.Workspace(main)


@pytest.fixture
def session(ws):
    return AnabranchSession("ann", ws)


@pytest.fixture(params=["whole", "streamed"])
def run(request, ws):
    """Each on a new session object, as in another process."""

    async def run(agent, input, **options):
        session = AnabranchSession("ann", ws)
        if request.param == "whole":
            return await session.run(agent, input, **options)
        async with session.run_streamed(agent, input, **options) as result:
            async for _ in result.stream_events():
                pass
        return result

    return run


def status(main):
    [(status, asked)] = main.execute("select status, interrupts from agent.threads")
    return status, [it["value"]["name"] for it in json.loads(asked or "[]")]


def collect_garbage(db):
    db.set_retention(history=0)
    db.gc()


def with_helper(ws, script, helpers_script):
    helper = make_agent(ws, *helpers_script, name="helper").as_tool("helper", "Helps.")
    return make_agent(ws, *script, more_tools=[workspace_tool(helper)])


@output_guardrail
def accept(context, agent, output):
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


HOLDS_RESULTS = {"output_guardrails": [accept], "tool_use_behavior": "stop_on_first_tool"}
"""With these, the SDK keeps a paused message's results in the RunState alone."""


@pytest.mark.parametrize("seed", range(3))
async def test_it_agrees_with_the_sqlite_session(main, seed):
    chance, settings = random.Random(seed), [None, {"limit": 3}, {"limit": 0}][seed]

    def item():
        text = chance.choice(["", "hi", "é\0😀", "\ud800", "long " * 300])
        call = f"call-{chance.randrange(4)}"
        return chance.choice(
            [
                {"role": chance.choice(["user", "assistant"]), "content": text},
                {"type": "function_call", "call_id": call, "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": call, "output": text},
                {"type": "other", "values": (1, 1.0, True, None, 2**70, {7: []})},
            ]
        )

    ours = [AnabranchSession("s", main, session_settings=settings) for _ in range(2)]
    with closing(SQLiteSession("s", session_settings=settings)) as theirs:
        for _ in range(120):
            name, *arguments = chance.choices(
                [
                    ("add_items", [item() for _ in range(chance.randrange(4))]),
                    ("get_items", chance.choice([None, -1, 0, 1, 5, 1000])),
                    ("pop_item",),
                    ("clear_session",),
                ],
                [8, 8, 4, 1],
            )[0]
            got = await getattr(chance.choice(ours), name)(*arguments)
            assert repr(got) == repr(await getattr(theirs, name)(*arguments))
            # What a caller does with its items must not reach the session.
            for it in {"add_items": arguments and arguments[0], "get_items": got}.get(name, ()):
                it.clear()


async def test_the_plain_runner_stores_what_it_does_in_sqlite(main):
    ours, pay = AnabranchSession("s", main), function_tool(lambda: "paid", name_override="pay")
    pay.needs_approval = True
    with closing(SQLiteSession("s")) as theirs:
        for session in (theirs, ours):
            steps = ScriptedModel([[function_call("pay", {}, call_id="1")]])
            agent = Agent("desk", tools=[pay], model=steps)
            paused = await Runner.run(agent, "pay", session=session)
            assert session is theirs or status(main) == ("interrupted", ["pay"])
            agent.model = model()
            await Runner.run(agent, approved(paused.to_state()), session=session)
        assert await ours.get_items() == await theirs.get_items()
    assert status(main) == ("done", [])


async def test_each_result_that_is_popped_takes_its_own_sql_along(session, ws, db):
    second_ran = asyncio.Event()

    @tool_input_guardrail
    async def let_the_second_go_first(data):
        if json.loads(data.context.tool_arguments)["seat"] == 1:
            await second_ran.wait()
        return ToolGuardrailFunctionOutput.allow()

    class Watch(RunHooks):
        async def on_tool_end(self, *_):
            second_ran.set()

    agent = make_agent(ws, [book(1), book(2)], [book(3)])
    agent.tools[0].tool_input_guardrails.append(let_the_second_go_first)
    await session.run(agent, "all", hooks=Watch())
    collect_garbage(db)
    seats = {
        it["call_id"]: json.loads(it["arguments"])["seat"]
        for it in await session.get_items()
        if "arguments" in it
    }
    assert holders(ws.at("ann")) == ["ann"] * 3
    while await session.pop_item():
        reported = {seats[it["call_id"]] for it in await session.get_items() if "output" in it}
        assert holders(ws.at("ann")) == ["ann" if it in reported else None for it in (1, 2, 3)]


async def test_clearing_drops_only_what_is_unpublished(session, ws, main):
    await session.run(make_agent(ws, [book(1)]), "one")
    ws.publish("ann")
    await session.run(make_agent(ws, [book(2)]), "two")
    await session.clear_session()
    await session.run(make_agent(ws, [book(3)]), "three")
    ws.publish("ann")
    assert holders(main) == ["ann", None, "ann"]


async def test_a_run_that_only_read_does_not_keep_the_session_in_the_past(session, ws, main):
    main.execute("update seats set holder = 'bob'")
    await session.run(make_agent(ws, [book(1)]), "one")
    main.execute("update seats set holder = null")
    await session.run(make_agent(ws, [book(1)]), "again")
    ws.publish("ann")
    assert results(main, "ann") == ["taken", "booked"]


async def test_a_state_that_the_user_serialized_pays_once(run, ws, main):
    paused = await run(make_agent(ws, [book(1), PAY, PAY]), "pay twice")
    texts = [paused.to_state().to_string()]
    for paid in ([500], [500, 500]):
        assert status(main) == ("interrupted", ["pay"] * (3 - len(paid)))
        state = await RunState.from_string(agent := make_agent(ws), texts[-1])
        state.approve(state.get_interruptions()[0])
        result = await run(agent, state)
        for text in texts:
            with pytest.raises(WorkspaceError, match="cannot resume this RunState"):
                await run(agent, approved(await RunState.from_string(agent, text)))
        texts.append(result.to_state().to_string())
        assert payments(ws.at("ann")) == paid
    assert status(main) == ("done", [])


async def test_two_processes_that_approve_at_once_pay_once(session, ws, spawn):
    await session.run(make_agent(ws, [PAY]), "pay")
    code = """
        import asyncio
        sys.path.insert(0, args[0])
        from tests.frameworks.openai_agents_driver import Driver

        async def main():
            approve = await Driver(anabranch.Workspace(path), "ann").load_paused()
            print("loaded")
            input()
            try:
                print((await approve()).final_output)
            except (anabranch.Busy, anabranch.WorkspaceError):
                print("refused")

        asyncio.run(main())
    """
    workers = [spawn(code, ROOT) for _ in range(2)]
    assert [it.stdout.readline() for it in workers] == ["loaded\n"] * 2
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert sorted(it.stdout.readline() for it in workers) == ["done\n", "refused\n"]
    assert payments(ws.at("ann")) == [500]


async def test_a_rejected_call_has_no_sql(session, ws, main):
    await session.run(make_agent(ws, [book(1), PAY]), "pay")
    state = await session.load_state(agent := make_agent(ws))
    state.reject(*state.get_interruptions())
    await session.run(agent, state)
    assert (holders(ws.at("ann"))[0], payments(ws.at("ann"))) == ("ann", [])
    assert (status(main), await session.load_state(agent)) == (("done", []), None)


@pytest.mark.parametrize("is_resumed", [True, False])
async def test_sql_whose_result_the_sdk_holds_back_waits_with_it(run, session, ws, db, is_resumed):
    await run(make_agent(ws, [book(1), PAY], **HOLDS_RESULTS), "pay")
    assert (results(db.main, "ann"), holders(ws.at("ann"))) == ([], NOBODY)
    collect_garbage(db)
    agent = make_agent(ws, **HOLDS_RESULTS)
    await run(agent, approved(await session.load_state(agent)) if is_resumed else "never mind")
    ws.publish("ann")
    assert (results(db.main, "ann"), holders(db.main), payments(db.main)) == (
        (["booked", "paid"], ["ann", None, None], [500]) if is_resumed else ([], NOBODY, [])
    )


async def test_held_sql_does_not_bring_back_what_a_reset_dropped(session, ws):
    await session.run(make_agent(ws, [book(2)]), "one")
    await session.run(agent := make_agent(ws, [book(1), PAY], **HOLDS_RESULTS), "pay")
    ws.reset("ann")
    with pytest.raises(WorkspaceError, match="reset or resolved"):
        await session.run(agent, approved(await session.load_state(agent)))
    assert holders(ws.at("ann")) == NOBODY


async def test_a_result_whose_sql_was_dropped_is_never_stored(session, ws, main):
    class Crash(RunHooks):
        async def on_tool_end(self, *_):
            raise RuntimeError("after the tool")

    await session.run(make_agent(ws, [PAY]), "pay")
    state = approved(await session.load_state(agent := make_agent(ws)))
    with pytest.raises(UserError, match="after the tool"):
        await session.run(agent, state, hooks=Crash())
    with pytest.raises(WorkspaceError, match="never stored"):
        await session.run(agent, state)
    assert (status(main), payments(ws.at("ann"))) == (("interrupted", ["pay"]), [])
    await session.run(agent, approved(await session.load_state(agent)))
    assert (results(main, "ann"), payments(ws.at("ann"))) == (["paid"], [500])


@pytest.mark.parametrize("has_state", [True, False])
async def test_a_run_goes_on_after_its_model_has_failed(run, session, ws, main, has_state):
    await run(agent := make_agent(ws, [PAY]), "pay")
    state, agent.model = approved(await session.load_state(agent)), ScriptedModel([])
    with pytest.raises(UnexpectedModelCall):
        await run(agent, state)
    assert status(main) == ("failed", [])
    agent.model = model()
    await run(agent, state if has_state else [])
    assert (status(main)[0], results(main, "ann")) == ("done", ["paid"])
    assert payments(ws.at("ann")) == [500]


@pytest.mark.parametrize("input_filter", [None, remove_all_tools])
async def test_sql_before_beside_and_after_a_handoff_is_kept(run, session, ws, input_filter):
    till = handoff(make_agent(ws, [book(3), PAY], name="till"), input_filter=input_filter)
    agent = make_agent(ws, [book(1)], [book(2), ("transfer_to_till", {})], handoffs=[till])
    paused = await run(agent, "go")
    # The SDK cannot read a state back if a filter has removed one of its calls.
    state = paused.to_state() if input_filter else await session.load_state(agent)
    await run(agent, approved(state))
    assert (holders(ws.at("ann")), payments(ws.at("ann"))) == (["ann"] * 3, [500])
    while await session.pop_item():
        pass
    assert holders(ws.at("ann")) == NOBODY


@pytest.mark.parametrize("kind", [tools, connecting_tools])
async def test_an_agent_as_a_tool_is_one_call_in_which_each_failure_is_undone(
    run, ws, kind, monkeypatch
):
    monkeypatch.setattr(f"{make_agent.__module__}.tools", kind)
    await run(with_helper(ws, [[HELPER]], [[book(1), FAIL, book(2)]]), "go")
    assert holders(ws.at("ann")) == ["ann", "ann", None]
    # This helper runs out of turns.
    await run(with_helper(ws, [[HELPER]], [[book(3)]] * 11), "go")
    assert holders(ws.at("ann")) == ["ann", "ann", None]


@pytest.mark.parametrize("seat", [1, 2])
async def test_an_agent_as_a_tool_pauses_with_its_sql(run, session, ws, db, main, seat):
    await run(with_helper(ws, [[HELPER, book(seat, "bob")]], [[book(1)], [PAY], [PAY]]), "go")
    beside = ["bob" if it == seat else None for it in (1, 2, 3)]
    for script in ([[PAY]], []):
        assert (status(main), holders(ws.at("ann"))) == (("interrupted", ["pay"]), beside)
        collect_garbage(db)
        agent = with_helper(ws, [], script)
        await run(agent, approved(await session.load_state(agent)))
    ws.publish("ann")
    # On the seat that was taken meanwhile, the helper's call fails as a whole.
    assert (status(main)[0], results(main, "ann")[1] == "done") == ("done", seat == 2)
    assert (holders(main), payments(main)) == (
        (["ann", "bob", None], [500, 500]) if seat == 2 else (beside, [])
    )


@pytest.mark.parametrize("limit", [1, 2])
async def test_a_paused_agent_is_checked_against_later_calls(run, session, ws, main, limit):
    @workspace_tool
    @function_tool
    def lend(seat: int) -> str:
        [(is_full,)] = ws.execute("select count(holder) >= ? from seats", [limit])
        ws.execute("update seats set holder = 'ann' where id = ? and not ?", [seat, is_full])
        return "full" if is_full else "lent"

    helper = make_agent(ws, [("lend", {"seat": 1})], [PAY], name="helper", more_tools=[lend])
    more = [lend, workspace_tool(helper.as_tool("helper", "Helps."))]
    await run(agent := make_agent(ws, [HELPER, ("lend", {"seat": 2})], more_tools=more), "go")
    await run(agent, approved(await session.load_state(agent)))
    main.execute("insert into payments (cents) values (1)")
    ws.publish("ann")
    is_told = any("another call changed the same data" in it for it in results(main, "ann"))
    assert (holders(main), sorted(payments(main)), is_told) == (
        ([None, "ann", None], [1], True) if limit == 1 else (["ann", "ann", None], [1, 500], False)
    )


async def test_an_agent_as_a_tool_that_fails_after_its_pause_leaves_no_sql(run, session, ws, main):
    await run(with_helper(ws, [[HELPER]], [[book(1)], [PAY]]), "go")
    broken = make_agent(ws, name="helper").clone(model=ScriptedModel([]))
    agent = make_agent(ws, more_tools=[workspace_tool(broken.as_tool("helper", "Helps."))])
    await run(agent, approved(await session.load_state(agent)))
    assert (status(main)[0], "error" in results(main, "ann")[0]) == ("done", True)
    assert (holders(ws.at("ann")), payments(ws.at("ann"))) == (NOBODY, [])


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_tool_that_times_out_leaves_no_sql(session, ws, is_nested):
    async def slow() -> str:
        ws.execute("update seats set holder = 'slow'")
        await asyncio.Event().wait()

    slow = workspace_tool(function_tool(slow, timeout=0.2))
    agent = make_agent(ws, [("slow", {})], [book(1)], more_tools=[slow])
    if is_nested:
        agent = make_agent(ws, [HELPER], more_tools=[workspace_tool(agent.as_tool("helper", ""))])
    await session.run(agent, "go")
    assert holders(ws.at("ann")) == ["ann", None, None]


@pytest.mark.parametrize("is_erased", [False, True])
async def test_a_run_whose_session_is_moved_does_not_stay_running(run, ws, db, main, is_erased):
    class Move(RunHooks):
        async def on_tool_end(self, *_):
            db.erase(thread="ann") if is_erased else ws.reset("ann")

    with pytest.raises(Busy):
        await run(make_agent(ws, [book(1)]), "go", hooks=Move())
    listed = main.execute("select status, alive from agent.threads").rows
    assert listed == ([] if is_erased else [("failed", None)])


async def test_a_tool_made_by_hand_works_and_the_original_is_unchanged(session, ws):
    async def invoke(context, arguments):
        return str(ws.execute("insert into payments (cents) values (1)").rowcount)

    tool = FunctionTool("tip", "Tips.", {"type": "object", "properties": {}}, invoke)
    await session.run(make_agent(ws, [("tip", {})], more_tools=[workspace_tool(tool)]), "go")
    assert (payments(ws.at("ann")), tool.on_invoke_tool) == ([1], invoke)


async def test_leaving_a_stream_cancels_its_run(session, ws, main):
    has_written = asyncio.Event()

    async def slow() -> str:
        ws.execute("update seats set holder = 'slow'")
        has_written.set()
        await asyncio.Event().wait()

    slow = workspace_tool(function_tool(slow))
    async with session.run_streamed(
        make_agent(ws, [book(1)], [("slow", {})], more_tools=[slow]), "go"
    ):
        await has_written.wait()
        assert status(main) == ("running", [])
    assert (status(main)[0], holders(ws.at("ann"))) == ("failed", ["ann", None, None])
    await session.run(make_agent(ws), "again")


async def test_a_stream_that_was_stopped_after_a_turn_resumes_once(session, ws, main):
    class Stop(RunHooks):
        async def on_tool_end(self, *_):
            result.cancel("after_turn")

    agent = make_agent(ws, [book(1)], [book(2)])
    async with session.run_streamed(agent, "go", hooks=Stop()) as result:
        async for _ in result.stream_events():
            pass
    assert (status(main)[0], holders(ws.at("ann"))) == ("failed", ["ann", None, None])
    await session.run(agent, result.to_state())
    with pytest.raises(WorkspaceError, match="has ended"):
        await session.run(agent, result.to_state())
    assert results(main, "ann") == ["booked", "booked"]


async def test_an_effect_that_a_tool_defers_waits_for_the_publication(session, ws, db):
    async def is_large(context, arguments, call):
        return arguments["cents"] > 100

    def refund(cents: int) -> str:
        ws.defer("mail", cents)
        return "refunded"

    tool, sent = workspace_tool(function_tool(refund, needs_approval=is_large)), []
    script = [[("refund", {"cents": cents})] for cents in (5, 500)]
    assert (await session.run(make_agent(ws, *script, more_tools=[tool]), "go")).interruptions
    for expected in ([], [5]):
        db.deliver("mail", lambda key, payload: sent.append(payload))
        assert sent == expected
        ws.publish("ann")


async def test_it_works_inside_a_session_that_wraps_it(main):
    session = EncryptedSession("ann", AnabranchSession("ann", main), encryption_key="secret")
    for text in ("one", "two"):
        await Runner.run(Agent("desk", model=model()), text, session=session)
    assert [it["role"] for it in await session.get_items()] == ["user", "assistant"] * 2
    assert status(main) == ("done", [])


@pytest.mark.parametrize("is_same_object", [True, False])
async def test_a_session_that_is_in_use_refuses_others(session, ws, main, is_same_object):
    other = session if is_same_object else AnabranchSession("ann", ws)
    started, may_end = asyncio.Event(), asyncio.Event()

    class Wait(RunHooks):
        async def on_tool_end(self, *_):
            started.set()
            await may_end.wait()

    first = asyncio.create_task(session.run(make_agent(ws, [book(1)]), "first", hooks=Wait()))
    await started.wait()
    for attempt in (other.run(make_agent(ws, [book(2)]), "second"), other.pop_item()):
        with pytest.raises(Busy, match="ann"):
            await attempt
    may_end.set()
    await first
    assert (len(await other.get_items()), holders(ws.at("ann"))) == (4, ["ann", None, None])


async def test_plain_runs_at_once_do_not_mix_their_items(main):
    session = AnabranchSession("ann", main)

    class Intrude(RunHooks):
        async def on_llm_start(self, *_):
            await Runner.run(Agent("desk", model=model()), "second", session=session)

    with pytest.raises(Busy):
        await Runner.run(Agent("desk", model=model()), "first", session=session, hooks=Intrude())
    assert [it["role"] for it in await session.get_items()] == ["user", "user", "assistant"]


@on_a_file
async def test_a_forgotten_step_stops_the_run(run, session, ws, main):
    with pytest.raises(WorkspaceError, match=r"use session\.run"):
        await Runner.run(make_agent(ws, [book(1)]), "go", session=session)
    with pytest.raises(UserError, match="needs a session with a workspace"):
        await Runner.run(make_agent(ws, [book(1)]), "go")
    with pytest.raises(UserError, match="needs a session with a workspace"):
        await AnabranchSession("bob", main).run(make_agent(ws, [book(1)]), "go")
    with pytest.raises(InvalidInput, match="above @function_tool"):
        workspace_tool(tools(ws)[0])
    unmarked = Agent("desk", tools=[function_tool(tools(ws)[0])], model=model([book(1)]))
    with pytest.raises(WorkspaceError, match="put @workspace_tool"):
        await run(unmarked, "go")
    helper = make_agent(ws, [book(1)]).as_tool("helper", "Helps.")
    with pytest.raises(WorkspaceError, match=r"workspace_tool\(agent\.as_tool"):
        await run(make_agent(ws, [HELPER], more_tools=[helper]), "go")
    assert (results(main, "ann"), holders(ws.at("ann"))) == ([], NOBODY)


@on_a_file
async def test_bad_input_changes_nothing(session, main):
    main.thread("other").save({"step": 1})
    for _ in range(2):
        with pytest.raises(InvalidInput, match="not a session"):
            await AnabranchSession("other", main).add_items([{"role": "user", "content": "hi"}])
    for items in (["text"], [{"content": object()}]):
        with pytest.raises(InvalidInput, match="items must be"):
            await session.add_items(items)
    await session.add_items([{"role": "user", "content": "hi"}])
    with pytest.raises(AlreadyExists):
        await session.fork("other")
    assert (len(await session.get_items()), main.thread("other").load()) == (1, {"step": 1})


@on_a_file
async def test_a_context_is_stored_with_the_pause_if_it_can_be(ws, caplog):
    @dataclass
    class User:
        name: str

    session = AnabranchSession("ann", ws, context_serializer=asdict)
    await session.run(agent := make_agent(ws, [PAY]), "pay", context=User("ann"))
    state = await session.load_state(agent, context_deserializer=lambda it: User(**it))
    assert (await session.run(agent, approved(state))).context_wrapper.context == User("ann")

    agent = make_agent(ws, [PAY])
    paused = await session.run(agent, "pay", context={"lock": threading.Lock()})
    assert "could not be stored" in caplog.text
    with pytest.raises(WorkspaceError, match="could not be stored"):
        await session.load_state(agent)
    await session.run(agent, approved(paused.to_state()))
    assert payments(ws.at("ann")) == [500, 500]


@pytest.mark.parametrize("behavior", ["run_llm_again", "stop_on_first_tool"])
@pytest.mark.parametrize("error", [OSError, OutputGuardrailTripwireTriggered])
async def test_a_run_that_an_output_guardrail_stops_has_failed(run, ws, main, behavior, error):
    @output_guardrail
    def check(*_):
        if error is OSError:
            raise OSError("down")
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    agent = make_agent(ws, [book(1)], output_guardrails=[check], tool_use_behavior=behavior)
    with pytest.raises(error):
        await run(agent, "go")
    assert main.execute("select status from agent.threads").rows == [("failed",)]
    assert (len(results(main, "ann")), holders(ws.at("ann"))) == (1, ["ann", None, None])
    assert (await run(make_agent(ws), [])).final_output == "done"


async def test_an_error_after_the_end_of_a_stream_does_not_fail_its_run(session, ws, main):
    with suppress(OSError):
        async with session.run_streamed(make_agent(ws, [book(1)]), "go") as result:
            async for _ in result.stream_events():
                pass
            raise OSError("the client has gone")
    assert main.execute("select status from agent.threads").rows == [("done",)]
