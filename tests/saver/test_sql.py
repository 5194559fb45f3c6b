"""Checkpoints as SQL shows them."""

import json
import operator
from datetime import date
from decimal import Decimal
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send

import anabranch

from .graphs import TranscriptState, approval, config, echo, one_node, put


def statuses(main):
    return dict(main.execute("select thread_id, status from agent.threads").rows)


def test_a_thread_s_status_follows_its_last_checkpoint(main, saver):
    echo(saver).invoke({"messages": ["a"]}, config("finished"))
    approval(saver, []).invoke({"messages": ["a"]}, config("waiting"))
    with pytest.raises(ZeroDivisionError):
        one_node(MessagesState, lambda _: 1 / 0, saver).invoke({"messages": []}, config("broken"))
    assert statuses(main) == {"finished": "done", "waiting": "interrupted", "broken": "failed"}
    asked = "select interrupts ->> '$[0].value' from agent.threads where thread_id = 'waiting'"
    assert main.execute(asked).rows == [("approve?",)]
    errors = "select thread_id, value ->> '$' from agent.writes where channel = '__error__'"
    assert main.execute(errors).rows == [("broken", "ZeroDivisionError('division by zero')")]

    approval(saver, []).invoke(Command(resume="yes"), config("waiting"))
    assert statuses(main)["waiting"] == "done"


@pytest.mark.parametrize("way", ["edge", "send", "join", "deferred join", "deferred edge"])
def test_a_thread_is_running_while_a_node_is_due(main, saver, way):
    builder, seen = StateGraph(MessagesState), []
    builder.add_node("a", lambda _: {}).add_node("b", lambda _: {})
    builder.add_node("last", lambda _: seen.append(statuses(main)), defer="deferred" in way)
    builder.add_edge(START, "a").add_edge(START, "b")
    if way == "send":
        builder.add_conditional_edges("a", lambda state: [Send("last", state)], ["last"])
    else:
        builder.add_edge(["a", "b"] if "join" in way else "a", "last")
    builder.compile(checkpointer=saver).invoke({"messages": []}, config(), durability="sync")
    assert [*seen, statuses(main)] == [{"t": "running"}, {"t": "done"}]


@pytest.mark.parametrize("state_class", [MessagesState, TranscriptState])
def test_each_message_is_one_row_and_joins_with_tables(main, saver, state_class):
    call = {"name": "rate", "args": {"years": 30}, "id": "c1"}
    replies = [AIMessage("", tool_calls=[call]), ToolMessage("6%", tool_call_id="c1")]
    graph = one_node(state_class, lambda _: {"messages": replies}, saver)
    state = graph.invoke({"messages": [{"role": "user", "content": "rate?"}]}, config())
    graph.update_state(config(), {"messages": [HumanMessage("rates?", id=state["messages"][0].id)]})
    main.executescript("create table loans (thread, owner); insert into loans values ('t', 'Ann')")
    found = main.execute("""
        select owner, message_id, role, content, tool_calls ->> '$[0].args.years'
        from loans join agent.messages on thread_id = thread order by position
    """)
    ids = [message.id for message in state["messages"]]
    assert found.rows == [
        ("Ann", ids[0], "user", "rates?", None),
        ("Ann", ids[1], "assistant", "", 30),
        ("Ann", ids[2], "tool", "6%", None),
    ]
    newest = "select state ->> '$.messages[#-1].content' from agent.checkpoints where step = 2"
    assert main.execute(newest).rows == [("6%",)]


def test_values_that_json_lacks_have_a_documented_form(main, saver):
    forms = [
        ("a\0b", "a\0b"),
        (float("nan"), "NaN"),
        (float("-inf"), "-Infinity"),
        ("a\ud800b", "a\\ud800b"),
        (2**64, "18446744073709551616"),
        (b"\x00\xff", {"$hex": "00ff"}),
        ({1: {2}}, {"1": [2]}),
        (Decimal("0.10"), "0.10"),
        (date(2026, 1, 2), [2026, 1, 2]),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ]
    values = {str(index): value for index, (value, _) in enumerate(forms)}
    put(saver, values, values)
    [row] = main.execute("select state, metadata from agent.checkpoints where json_valid(state)")
    for column in row:
        assert list(json.loads(column).values()) == [shown for _, shown in forms]


def test_conditions_on_the_thread_keep_their_sql_meaning(main, saver):
    for thread in ("17", "a", "A"):
        echo(saver).invoke({"messages": ["x"]}, config(thread))

    def count(condition):
        return main.execute(f"select count(*) from agent.checkpoints where {condition}").rows[0][0]

    assert count("thread_id = 17") == count("thread_id = 'a' or thread_id = 'a'") == 3
    assert count("thread_id = 'a' collate nocase") == count("thread_id in ('a', '17', 'x')") == 6
    assert count("(thread_id = 'a' and step = 1) or (thread_id = 'A' and step < 1)") == 3


def test_a_query_on_one_thread_reads_no_other(path, spawn):
    """The other thread's stored text is damaged, so reading it would fail."""
    process = spawn("""
        marker = os.urandom(60_000)
        with anabranch.open(path) as db:
            db.main.thread("mine").save({"n": 1})
            db.main.thread("other").save({"blob": marker})
        print(marker[30_000:34_000].hex())
    """)
    marker, damaged = bytes.fromhex(process.communicate()[0]), bytearray(path.read_bytes())
    damaged[next(at for n in range(99) if (at := damaged.find(marker[n * 40 :][:32])) > 0)] ^= 1
    path.write_bytes(damaged)
    with anabranch.open(path) as db:
        mine = db.main.execute("select state from agent.checkpoints where thread_id = ?", ["mine"])
        assert mine.rows == [('{"n":1}',)]
        assert db.main.execute("select * from agent.messages where thread_id = 'mine'").rows == []
        with pytest.raises(anabranch.Corrupt):
            db.main.execute("select state from agent.checkpoints")


def test_system_tables(main):
    main.execute("create table t (x)")
    fork = main.fork("trial", ttl="1h")
    with fork.transaction(message="fill") as tx:
        tx.execute("insert into t values (randomblob(100000))")
    [(parent, head, own_bytes, hours)] = main.execute("""
        select parent, head, own_bytes, round((julianday(expires_at) - julianday(created_at)) * 24)
        from system.branches where name = 'trial'
    """)
    assert (parent, head, hours) == ("main", fork.head, 1)
    assert 100_000 < own_bytes < 110_000
    commits = main.execute("select id, branch, message from system.commits").rows
    assert commits == [(commit.id, commit.branch, commit.message) for commit in fork.log()]
    with pytest.raises(anabranch.SqlError, match="may not be modified"):
        main.execute("delete from system.branches")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("channel", ["add_messages", "operator.add", "DeltaChannel"])
def test_a_message_given_as_text_or_as_a_pair_is_listed(main, saver, channel, durability):
    def extend(messages, writes):
        return [*messages, *(it for write in writes for it in write)]

    reducers = {"add_messages": add_messages, "operator.add": operator.add}

    class State(TypedDict):
        messages: Annotated[list, reducers.get(channel, DeltaChannel(extend))]

    def answer(state):
        return {"messages": [AIMessage(f"answer {len(state['messages'])}")]}

    graph = one_node(State, answer, saver)
    for said in [[("system", "be brief"), ("user", "yes")], ["yes"], [("human", "yes")]]:
        graph.invoke({"messages": said}, config(), durability=durability)
    assert main.execute("select role, content from agent.messages").rows == [
        ("system", "be brief"),
        *(
            row
            for count in (2, 4, 6)
            for row in [("user", "yes"), ("assistant", f"answer {count}")]
        ),
    ]
