"""What the middleware does when others change an agent's data."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

import anabranch
from anabranch import MergeConflict
from anabranch.langgraph import AnabranchSaver, Workspace

from .parts import Scripted, T, balance, calls, log, note

ASK = {"messages": [("user", "go")]}
BALANCE = "select balance from accounts"
PAY = "update accounts set balance = balance - 80"
BOTH = pytest.mark.parametrize("publish", ["tool", "turn"])


def sql(statement):
    return calls(("run_sql", {"sql": statement}))


def approved(statement):
    return calls(("run_approved", {"sql": statement}))


def notes(what):
    return sql(f"insert into log (what) values ('{what}')")


def results(state):
    return [it.text for it in state["messages"] if isinstance(it, ToolMessage)]


def notices(state):
    return [it for it in state["messages"] if it.name == "anabranch"]


def answers(state):
    return [it.text for it in state["messages"] if it.type == "ai" and not it.tool_calls]


@pytest.fixture
def rival(main):
    """A step of a model's script, in which someone else writes while the model thinks."""

    def step(statement, then):
        def think():
            main.execute(statement)
            return then

        return think

    return step


@pytest.fixture
def agent(ws, saver):
    @tool
    def run_sql(sql: str) -> str:
        """Run a statement."""
        result = ws.execute(sql)
        return str(result.rows if result.columns else result.rowcount)

    @tool
    def run_approved(sql: str) -> str:
        """Run a statement once a person agrees."""
        interrupt(sql)
        return run_sql.func(sql)

    @tool
    def pay_off() -> str:
        """Charge the whole balance, once a person agrees."""
        amount = balance(ws)
        interrupt(f"charge {amount}?")
        note(ws, f"charged {amount}")
        return "charged"

    def make(publish, *script, **options):
        model, middleware = Scripted(script=list(script)), ws.middleware(publish=publish, **options)
        tools = [run_sql, run_approved, pay_off, *ws.tools()]
        return create_agent(model, tools, checkpointer=saver, middleware=[middleware])

    return make


@BOTH
@pytest.mark.everywhere
def test_an_approved_tool_sees_what_happened_during_the_wait(main, agent, run, publish):
    main.execute("alter table accounts add column frozen default 0")
    graph = agent(publish, notes("asked"), approved(f"{PAY} where not frozen"))
    run(graph, ASK, T)
    main.execute("update accounts set frozen = 1")
    assert results(run(graph, Command(resume=True), T)) == ["1", "0"]
    assert (balance(main), log(main)) == (100, ["asked"])


@BOTH
def test_an_approved_tool_sees_a_new_column(main, agent, run, publish):
    graph = agent(publish, notes("asked"), approved("update accounts set owner = 'ann'"))
    run(graph, ASK, T)
    main.execute("alter table accounts add column owner")
    run(graph, Command(resume=True), T)
    assert (main.execute("select owner from accounts").rows, log(main)) == ([("ann",)], ["asked"])


@BOTH
def test_what_the_model_read_before_the_wait_stays_watched(main, agent, run, publish):
    graph = agent(publish, sql(BALANCE), notes("asked"), approved(PAY))
    run(graph, ASK, T)
    main.execute("update accounts set balance = 50")
    state = run(graph, Command(resume=True), T)
    assert "gives (100), and on the current data it gives (50)" in results(state)[-1]
    assert balance(main) == 50


@BOTH
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("now", [100, 9000])
def test_an_approval_holds_only_for_what_was_asked(main, agent, run, publish, by_id, now):
    graph = agent(publish, calls(("pay_off", {})))
    [asked] = run(graph, ASK, T)["__interrupt__"]
    main.execute("insert into log (what) values ('other')")
    main.execute("update accounts set balance = ?", (now,))
    state = run(graph, Command(resume={asked.id: True} if by_id else True), T)
    assert log(main) == (["charged 100", "other"] if now == 100 else ["other"])
    assert any("gives (9000)" in it.text for it in state["messages"]) == (now == 9000)


@pytest.mark.parametrize("second", ["run_sql", "run_approved"])
@pytest.mark.parametrize("order", [1, -1])
def test_no_call_of_a_message_lands_after_another_was_stale(main, agent, rival, run, second, order):
    both = [("run_sql", {"sql": "insert into log (what) values ('paid')"}), (second, {"sql": PAY})]
    message = rival("update accounts set balance = 50", calls(*both[::order]))
    graph = agent("tool", sql(BALANCE), message)
    if "__interrupt__" in run(graph, ASK, T):
        run(graph, Command(resume=True), T)
    assert (balance(main), log(main)) == (50, [])


@BOTH
def test_a_write_that_changed_nothing_on_old_data_is_not_lost(main, agent, rival, run, publish):
    restore = "update accounts set balance = 100"
    graph = agent(publish, rival("update accounts set balance = 5", sql(restore)), sql(restore))
    run(graph, ASK, T)
    assert balance(main) == 100


def test_a_turn_is_not_stale_against_its_own_publications(main, agent, run):
    graph = agent("tool", sql(BALANCE), sql(PAY), notes("receipt"), sql(BALANCE))
    state = run(graph, ASK, T)
    assert results(state) == ["[(100,)]", "1", "1", "[(20,)]"]
    assert (balance(main), log(main)) == (20, ["receipt"])


def test_a_read_is_watched_across_the_turns_own_publications(main, agent, rival, run):
    change = "update accounts set balance = 50"
    graph = agent("tool", sql(BALANCE), notes("a"), rival(change, sql(PAY)), notes("b"))
    state = run(graph, ASK, T)
    assert "Nothing was written" in results(state)[2]
    assert "on the current data it gives (50)" in results(state)[2]
    assert (balance(main), log(main)) == (50, ["a", "b"])


@BOTH
def test_a_read_of_an_earlier_turn_is_not_watched(main, agent, rival, run, publish):
    graph = agent(publish, sql(BALANCE), AIMessage("100"), rival(PAY, notes("a")))
    run(graph, ASK, T)
    assert notices(run(graph, ASK, T)) == []
    assert log(main) == ["a"]


@pytest.mark.everywhere
def test_a_turn_does_not_end_on_work_that_did_not_land(main, agent, rival, run):
    script = [sql(BALANCE), sql(PAY), rival(PAY, AIMessage("paid")), AIMessage("not covered")]
    state = run(agent("turn", *script), ASK, T)
    [notice] = notices(state)
    assert "None of the changes" in notice.text
    assert "on the current data it gives (20)" in notice.text
    assert (answers(state), balance(main)) == (["not covered"], 20)
    assert main.execute("select error from agent.attempts").rows == [("MergeConflict",)]


def test_a_doomed_turn_is_stopped_before_the_model_answers(main, agent, rival, run):
    graph = agent("turn", sql(BALANCE), rival(PAY, sql(PAY)), AIMessage("not covered"))
    state = run(graph, ASK, T)
    assert [it.type for it in state["messages"][-3:]] == ["tool", "human", "ai"]
    assert (answers(state), balance(main)) == (["not covered"], 20)


def test_a_turn_gives_up_after_so_many_conflicts_and_can_go_on(main, agent, rival, run):
    change = "update accounts set balance = balance + 1"

    def doomed():
        return [sql(BALANCE), notes("paid"), rival(change, AIMessage("paid"))]

    graph = agent("turn", *doomed(), *doomed(), notes("at last"), max_conflicts=2)
    with pytest.raises(MergeConflict, match="2 times"):
        run(graph, ASK, T)
    assert (answers(graph.get_state(T).values), log(main)) == ([], [])
    run(graph, None, T)
    assert log(main) == ["at last"]


def test_the_model_is_told_of_a_turn_that_was_abandoned(main, agent, run):
    graph = agent("turn", notes("booked"), approved(PAY))
    run(graph, ASK, T)
    [notice] = notices(run(graph, ASK, T))
    assert "previous turn did not finish" in notice.text
    assert main.execute("select error, wrote from agent.attempts").rows == [("TurnAbandoned", 1)]
    assert (log(main), len(notices(run(graph, ASK, T)))) == ([], 1)


def test_a_unique_conflict_names_the_constraint_and_only_its_columns(main, agent, rival, run):
    main.execute("""create table people (
        id integer primary key, email, ssn, constraint one_email unique (email))""")
    insert = "insert into people (email, ssn) values ('ann@example.com', '{}')"
    graph = agent("tool", rival(insert.format("their-ssn"), sql(insert.format("own-ssn"))))
    [told] = results(run(graph, ASK, T))
    assert "people.email" in told
    assert "ann@example.com" in told
    assert "ssn" not in told


@pytest.mark.parametrize("place", ["server"], indirect=True)
def test_a_query_beyond_a_column_grant_is_an_error_for_the_model(db, ws, place):
    db.create_role("clerk")
    db.grant("clerk", "read", table="accounts", columns=["id"])
    for privilege in ("read", "write"):
        db.grant("clerk", privilege, threads="*")
    script = [calls(("sql_query", {"sql": f"select {it} from accounts"})) for it in ("*", "id")]
    with anabranch.open(place, token=db.create_token("clerk")) as confined:
        own = Workspace(confined.main)
        graph = create_agent(
            Scripted(script=script),
            own.tools(access="read"),
            checkpointer=AnabranchSaver(confined.main),
            middleware=[own.middleware(publish="tool")],
        )
        refusal, rows = results(graph.invoke(ASK, T))
    assert ("balance" in refusal, "100" in refusal) == (True, False)
    assert json.loads(rows)["rows"] == [[1]]
