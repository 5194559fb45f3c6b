"""Most messages are cast from one of their shape, and not decoded. That must not show."""

import random

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from anabranch.langgraph import AnabranchSaver

from .graphs import config, put

SCALARS = [None, True, 0, 1, -(2**63), 2**64 - 1, 1.0, -0.0, "", "a", "é😀\0", b"", b"\xff"]
CALL = {"name": "search", "args": {"terms": ["rates"]}, "id": "c"}


def load(saver):
    return saver.get(config())["channel_values"]["messages"]


def described(message):
    parts = ("__dict__", "__pydantic_extra__", "__pydantic_private__")
    return type(message), [repr(getattr(message, it)) for it in parts], message.model_fields_set


def random_message(pick):
    def text():
        return pick.choice(["", "yes", "é" * 300, str(pick.random())])

    def data():
        return pick.choice([{}, {"a": pick.choice(SCALARS)}, {"a": [text(), {}]}, {1: text()}])

    call = {"name": text(), "args": {"x": pick.choice(SCALARS)}, "id": pick.choice([None, "c"])}
    usage = dict.fromkeys(["input_tokens", "output_tokens", "total_tokens"], pick.randrange(999))
    raw_call = {"id": "c", "function": {"name": "f", "arguments": pick.choice(["{}", "{"])}}
    message = pick.choice(
        [
            HumanMessage(text()),
            HumanMessage([{"type": "text", "text": text()}], name=text()),
            SystemMessage(text(), additional_kwargs=data()),
            AIMessage(text(), tool_calls=[call], usage_metadata=usage),
            AIMessage(text(), response_metadata={f"k{n}": text() == "" for n in range(70)}),
            AIMessageChunk(text(), tool_call_chunks=[{"args": pick.choice(['{"a": 1}', "{"])}]),
            ToolMessage(text(), tool_call_id=text(), artifact=data()),
        ]
    )
    # Validation does not see these, so decoding repairs some and gives up on others.
    edits = [
        ("id", pick.choice([None, 7])),
        ("extra", pick.choice(SCALARS)),
        ("type", pick.choice(["ai", "other"])),
        ("content", pick.choice(SCALARS)),
        ("additional_kwargs", {"tool_calls": [raw_call]}),
        ("tool_calls", [{"name": "f", "args": {}, "id": "c"}]),
    ]
    for name, value in edits:
        if pick.random() < 0.1:
            setattr(message, name, value)
    return message


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("seed", range(3))
def test_messages_come_back_as_the_serializer_decodes_them(main, saver, seed):
    pick, serde = random.Random(seed), JsonPlusSerializer()
    messages = [random_message(pick) for _ in range(600)]
    put(saver, {"messages": messages})
    wanted = [described(serde.loads_typed(serde.dumps_typed(it))) for it in messages]
    reader = AnabranchSaver(main)
    for _ in range(3):
        assert [*map(described, load(reader))] == wanted


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_values_are_written_as_the_serializer_writes_them(path):
    class Raw(JsonPlusSerializer):
        def loads_typed(self, data):
            return data

    pick = random.Random(0)
    sizes = [0, 15, 16, 31, 32, 127, 128, 255, 256, 65535, 65536, 2**32]
    plain = [*SCALARS, *sizes, *(-size - 1 for size in sizes), float("nan"), (1, (), [{}])]
    plain += [unit * size for size in sizes[:-1] for unit in ("a", b"a", [0])]
    values = [*plain, *({"key": it} for it in plain), *(random_message(pick) for _ in range(600))]
    with AnabranchSaver(path) as saver:
        writer = saver._translator.values
        reader = AnabranchSaver(saver.branch, serde=Raw())._translator.values
        for value in values:
            assert reader.decode_once(writer.encode_once(value)) == saver.serde.dumps_typed(value)


def test_calls_that_cannot_be_parsed_do_not_stop_the_next_from_being_parsed(main, saver):
    messages = [AIMessage(""), AIMessage("")]
    for message, arguments in zip(messages, ["[" * 2000, '{"q": 1}'], strict=True):
        function = {"name": "f", "arguments": arguments}
        message.additional_kwargs["tool_calls"] = [{"id": "c", "function": function}]
    put(saver, {"messages": messages})
    assert load(AnabranchSaver(main))[1].tool_calls[0]["args"] == {"q": 1}


@pytest.mark.parametrize(("has_own_hook", "validated"), [(False, 2), (True, 20)])
def test_only_the_first_message_of_a_shape_is_validated(
    main, saver, monkeypatch, has_own_hook, validated
):
    put(saver, {"messages": [HumanMessage(f"message {n}") for n in range(20)]})
    made, make = [], HumanMessage.__init__
    monkeypatch.setattr(HumanMessage, "__init__", lambda it, **kw: made.append(make(it, **kw)))
    hook = JsonPlusSerializer()._unpack_ext_hook if has_own_hook else None
    messages = load(AnabranchSaver(main, serde=JsonPlusSerializer(__unpack_ext_hook__=hook)))
    assert [it.content for it in messages] == [f"message {n}" for n in range(20)]
    assert len(made) == validated


@pytest.mark.parametrize(
    "part",
    [
        lambda m: m,
        lambda m: m.__dict__,
        lambda m: m.model_extra,
        lambda m: m.model_fields_set,
        lambda m: m.additional_kwargs,
        lambda m: m.invalid_tool_calls,
        lambda m: m.tool_calls,
        lambda m: m.tool_calls[0]["args"]["terms"],
    ],
)
def test_no_part_of_a_message_is_handed_out_twice(saver, part):
    put(saver, {"messages": [AIMessage("", id=name, tool_calls=[CALL]) for name in "abb"]})
    kept = [part(message) for _ in range(2) for message in load(saver)]
    assert len(set(map(id, kept))) == 6


def test_sql_leaves_out_a_write_whose_checkpoint_was_never_saved(main, saver):
    saved = put(saver, {"messages": [HumanMessage("pay", id="1")]})
    lost = {"configurable": {**saved["configurable"], "checkpoint_id": "lost"}}
    for place, text in (lost, "paid in a lost step"), (saved, "paid"):
        saver.put_writes(place, [("messages", [ToolMessage(text, tool_call_id="c")])], "task")
    assert main.execute("select content from agent.messages").rows == [("pay",), ("paid",)]
