"""Tool calls, in a ToolNode and in an agent."""

import json
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, before_agent, before_model
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from anabranch import AlreadyPublished, InvalidInput, WorkspaceError
from anabranch.langgraph import WorkspaceRef

from .parts import Scripted, T, balance, before, calls, chain, config, log, note

ASK = {"messages": [("user", "go")]}
# Any other order gives another number.
IN_ORDER = [("step", {"digit": digit}) for digit in range(1, 10)]


class Chat(MessagesState):
    db: WorkspaceRef


@pytest.fixture
def tools(ws, main):
    failures = [ValueError("flaky")]

    @tool
    def step(digit: int) -> str:
        """Append a digit to the balance."""
        old = balance(ws)
        time.sleep(0.01 / digit)
        ws.execute("update accounts set balance = ?", (old * 10 + digit,))
        return str(old)

    @tool
    def write(what: str) -> str:
        """Write a note, and then do as it says."""
        note(ws, what)
        if what == "fail":
            raise ValueError("failed")
        if what == "flaky" and failures:
            raise failures.pop()
        if what == "ask":
            interrupt("go on?")
        if what == "clash" and balance(main) != 7:
            ws.execute("update accounts set balance = 1")
            main.execute("update accounts set balance = 7")
        return "written"

    return [step, write]


def writes(*whats):
    return calls(*(("write", {"what": what}) for what in whats))


@pytest.fixture
def agent(ws, saver, tools):
    def make(publish, *script, before=(), after=(), checkpointer=saver):
        middleware = [*before, ws.middleware(publish=publish), *after]
        model = Scripted(script=list(script))
        return create_agent(model, tools, checkpointer=checkpointer, middleware=middleware)

    return make


@pytest.mark.parametrize("by_sends", [False, True])
def test_a_tool_node_runs_calls_in_order_and_undoes_failed_ones(ws, saver, tools, run, by_sends):
    message = calls(("write", {"what": "fail"}), *IN_ORDER, ("write", {"what": "kept"}))
    builder = StateGraph(Chat).add_node("tools", ToolNode(tools, handle_tool_errors=True))
    sends = [Send("tools", [call]) for call in message.tool_calls]
    builder.add_conditional_edges(START, lambda state: sends if by_sends else "tools")
    run(ws.compile(builder, saver), {"messages": [message]}, T)
    assert (balance(ws.at(T)), log(ws.at(T))) == (100123456789, ["kept"])


def test_a_tool_node_with_a_fallback_is_undone_whole(ws, saver, tools, run):
    node = ToolNode(tools).with_fallbacks([RunnableLambda(lambda state: {})])
    run(ws.compile(chain(node, state=Chat), saver), {"messages": [writes("a", "fail")]}, T)
    assert log(ws.at(T)) == []


def test_a_tool_that_a_node_calls_itself_is_undone(ws, saver, tools, run):
    def node(state):
        tools[1].invoke({"what": "a"})
        with pytest.raises(ValueError, match="failed"):
            tools[1].invoke({"what": "fail"})

    run(ws.compile(chain(node), saver), {}, T)
    assert log(ws.at(T)) == ["a"]


def test_tools_that_overlap_in_one_node_cannot_write(ws, saver, tools):
    hidden = ToolNode(tools)
    builder = chain(lambda state: hidden.invoke(state), state=Chat)
    with pytest.raises(WorkspaceError, match="at the same time"):
        ws.compile(builder, saver).invoke({"messages": [calls(*IN_ORDER)]}, T)


@pytest.mark.parametrize("publish", ["tool", "turn", "manual"])
@pytest.mark.parametrize("limit", [{}, {"max_concurrency": 1}], ids=["parallel", "one"])
def test_an_agents_calls_run_in_order(ws, main, agent, run, publish, limit):
    run(agent(publish, calls(*IN_ORDER)), ASK, {**T, **limit})
    assert balance(ws.at(T)) == 100123456789
    assert balance(main) == (100 if publish == "manual" else 100123456789)
    published = [commit for commit in main.log() if commit.thread_id == "t"]
    assert len(published) == {"tool": 9, "turn": 1, "manual": 0}[publish]


@pytest.mark.parametrize("publish", ["tool", "turn"])
@pytest.mark.parametrize("side", ["before", "after"])
def test_retry_middleware_on_either_side(main, agent, run, publish, side):
    retry = ToolRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)
    run(agent(publish, writes("a", "flaky", "fail", "b"), **{side: [retry]}), ASK, T)
    assert log(main) == ["a", "b", "flaky"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_call_that_interrupts_among_others(ws, agent, run, durability):
    graph = agent("manual", calls(IN_ORDER[0], ("write", {"what": "ask"}), IN_ORDER[1]))
    run(graph, ASK, T, durability=durability)
    assert (balance(ws.at(graph.get_state(T))), log(ws.at(graph.get_state(T)))) == (10012, [])
    run(graph, Command(resume=True), T, durability=durability)
    assert (balance(ws.at(T)), log(ws.at(T))) == (10012, ["ask"])


def test_a_turn_starts_from_the_branch_and_drops_a_failed_one(main, agent, run):
    graph = agent("turn", writes("lost"), ValueError("no model"), calls(IN_ORDER[0]))
    with pytest.raises(ValueError, match="no model"):
        run(graph, ASK, T)
    main.execute("update accounts set balance = 5")
    run(graph, ASK, T)
    assert (balance(main), log(main)) == (51, [])


@pytest.mark.parametrize(("to", "kept"), [("end", []), ("model", ["a", "b"])])
def test_a_failed_turn_is_dropped_when_a_guard_skips_the_start(main, agent, run, to, kept):
    @before_agent(can_jump_to=[to])
    def guard(state, runtime):
        return {"jump_to": to} if len(state["messages"]) > 1 else None

    graph = agent("turn", writes("lost"), ValueError("no model"), writes("a", "b"), before=[guard])
    with pytest.raises(ValueError, match="no model"):
        run(graph, ASK, T)
    run(graph, ASK, T)
    assert log(main) == kept


def test_an_agent_in_a_tool_resumes_after_a_later_call_has_written(main, ws, agent, tools, run):
    inner = ws.compile(agent("manual", writes("inner"), writes("ask"), checkpointer=None))

    @tool
    def delegate() -> str:
        """Ask another agent."""
        return inner.invoke(ASK)["messages"][-1].text

    tools.append(delegate)
    graph = agent("turn", calls(("delegate", {}), ("write", {"what": "later"})))
    run(graph, ASK, T)
    run(graph, Command(resume=True), T)
    assert log(main) == ["ask", "inner", "later"]


def test_a_conflict_goes_back_to_the_model(main, agent, run):
    result = run(agent("tool", writes("clash"), calls(IN_ORDER[0])), ASK, T)
    refusal, retried = (it for it in result["messages"] if isinstance(it, ToolMessage))
    assert (refusal.status, retried.text) == ("error", "7")
    assert "it was 100, you made it 1, and it is now 7" in refusal.text
    assert (balance(main), log(main)) == (71, [])


def test_an_agent_rewinds_and_does_not_publish_twice(ws, main, agent, run):
    graph = agent("turn", writes("a"), AIMessage("done"), writes("b"))
    run(graph, ASK, T)
    assert log(ws.at(before(graph, START))) == log(ws.at(before(graph, "model"))) == []
    with pytest.raises(AlreadyPublished):
        run(graph, None, before(graph, "model").config)
    ws.publish(T, replace=True)
    run(graph, None, T)
    assert log(main) == ["b"]


def test_other_middleware_can_read(ws, agent):
    seen = []

    @before_model
    def looks(state, runtime):
        seen.append(log(ws))
        with pytest.raises(WorkspaceError, match="not inside"):
            note(ws, "lost")

    agent("manual", writes("a"), after=[looks]).invoke(ASK, T)
    assert seen == [[], ["a"]]


def test_an_agent_inside_a_graph(ws, saver, main, agent, run):
    inner = agent("manual", calls(*IN_ORDER[:3], ("write", {"what": "ask"})), checkpointer=None)
    graph = ws.compile(chain(lambda state: note(ws, "a"), inner, state=Chat), saver)
    run(graph, ASK, T)
    run(graph, Command(resume=True), T)
    assert (balance(ws.at(T)), log(ws.at(T)), log(main)) == (100123, ["a", "ask"], [])

    unwrapped = chain(lambda state: inner.invoke(state), state=Chat)
    for outer in (ws.compile(unwrapped, saver), unwrapped.compile(saver)):
        with pytest.raises(WorkspaceError, match=r"ws.compile\(agent\)"):
            outer.invoke(ASK, config("unwrapped"))


def test_an_agent_needs_our_saver_and_a_choice(ws, agent):
    for checkpointer in (None, InMemorySaver()):
        with pytest.raises(WorkspaceError, match="AnabranchSaver"):
            agent("turn", checkpointer=checkpointer).invoke(ASK, T)
    with pytest.raises(InvalidInput, match="publish is"):
        ws.middleware(publish="always")


@pytest.fixture
def ask(ws, saver, run):
    """The answer of one SQL tool."""

    def answer(name, limits=None, **arguments):
        model = Scripted(script=[calls((name, arguments))])
        middleware = [ws.middleware(publish="turn")]
        graph = create_agent(
            model, ws.tools(**limits or {}), checkpointer=saver, middleware=middleware
        )
        return run(graph, ASK, T)["messages"][-2]

    return answer


def test_the_sql_tools(main, ask):
    assert json.loads(ask("sql_list_tables").text)["rows"] == [
        ["accounts", "table"],
        ["log", "table"],
    ]
    assert "balance integer" in ask("sql_describe", table="Accounts").text
    written = ask("sql_write", sql="insert into log (what) values (?)", parameters=["'; --"])
    assert json.loads(written.text) == {"changed": 1, "last_rowid": 1}
    assert json.loads(ask("sql_query", sql="select what, x'00' as b from log").text) == {
        "columns": ["what", "b"],
        "rows": [["'; --", {"$hex": "00"}]],
    }
    assert log(main) == ["'; --"]
    assert ask("sql_write", {"access": "schema"}, sql="drop table log").status == "success"


ENDLESS = "with recursive n(i) as (values (1) union all select i + 1 from n) select {} from n"


def test_results_are_cut_and_say_so(ask):
    rows = json.loads(ask("sql_query", {"max_rows": 3}, sql=ENDLESS.format("i")).text)
    assert (rows["rows"], "first 3 rows" in rows["cut"]) == ([[1], [2], [3]], True)
    for width in (400, 10**6):
        text = ask(
            "sql_query", {"max_bytes": 1000}, sql=ENDLESS.format(f"printf('%.{width}c', 'x')")
        ).text
        assert len(text) < 1400
        assert "cut" in json.loads(text)


@pytest.mark.parametrize(
    ("name", "sql", "limits", "message"),
    [
        ("sql_query", "select * from acounts", {}, "Did you mean accounts?"),
        ("sql_query", "select nope from log", {}, "sql_describe"),
        ("sql_query", "delete from accounts returning *", {}, "only a query"),
        ("sql_query", "select * from agent.messages", {}, "no such table"),
        ("sql_query", "select anabranch_discard('main')", {}, "cannot fork, merge or discard"),
        ("sql_query", ENDLESS.format("max(i)"), {"timeout": 0.1}, "was stopped"),
        (
            "sql_write",
            "insert into log (what) " + ENDLESS.format("i"),
            {"timeout": 0.1},
            "was stopped",
        ),
        (
            "sql_write",
            "insert into log (what) values (1), (2)",
            {"max_changes": 1},
            "change 2 rows",
        ),
        ("sql_write", "insert or fail into accounts values (2, 0), (1, 0)", {}, "UNIQUE"),
        ("sql_write", "drop table log", {}, "only INSERT, UPDATE and DELETE"),
        ("sql_write", "delete from log; delete from accounts", {}, "once for each"),
        ("sql_query", "select '\ud800'", {}, "not valid Unicode"),
        ("sql_write", "delete from log", {"access": "read"}, "not a valid tool"),
    ],
)
def test_errors_that_a_model_can_act_on(main, ask, name, sql, limits, message):
    head, answer = main.head, ask(name, limits, sql=sql)
    assert (answer.status, main.head) == ("error", head)
    assert message in answer.text
