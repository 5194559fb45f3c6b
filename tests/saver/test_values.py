"""How values are stored: once, exactly, and through any serializer."""

import operator
import os
import pickle
import random
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, TypedDict

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Interrupt, Send
from pydantic import BaseModel

import anabranch
from anabranch.langgraph import AnabranchSaver
from support.prose import Prose

from .graphs import config, contents, echo, one_node, put


class Counting(JsonPlusSerializer):
    def __init__(self):
        super().__init__()
        self.encoded, self.decoded = Counter(), Counter()

    def dumps_typed(self, value):
        self.encoded.update([value.id] if isinstance(value, HumanMessage) else [])
        return super().dumps_typed(value)

    def loads_typed(self, data):
        value = super().loads_typed(data)
        self.decoded.update([value.id] if isinstance(value, HumanMessage) else [])
        return value


class Pickling:
    def dumps_typed(self, value):
        return "pickle", pickle.dumps(value)

    def loads_typed(self, data):
        return pickle.loads(data[1])


class Loan(BaseModel):
    amount: int
    note: str = ""


@dataclass(frozen=True)
class Rate:
    points: object


def encrypted():
    return EncryptedSerializer.from_pycryptodome_aes(key=b"0123456789abcdef")


def stored_values(main, serde=None):
    """Read by a saver that has seen nothing yet."""
    return AnabranchSaver(main, serde=serde).get(config())["channel_values"]


def test_storage_grows_with_the_new_text_alone(db, saver, disk_bytes):
    class State(TypedDict):
        notes: Annotated[list, operator.add]

    prose = Prose(seed=1)
    graph = one_node(State, lambda _: {"notes": [prose.text()]}, saver)
    for _ in range(100):
        notes = graph.invoke({"notes": [prose.text()]}, config())["notes"]
    db.gc()
    assert len("".join(notes)) == 204_800
    assert disk_bytes() < 500_000


@pytest.mark.parametrize("serde", [None, encrypted()], ids=["plain", "encrypted"])
def test_a_checkpoint_costs_no_more_in_a_long_thread(main, serde):
    saver, messages, sizes = AnabranchSaver(main, serde=serde), [], []
    for count in range(1000):
        messages.append(HumanMessage(os.urandom(256).hex(), id=str(count)))
        put(saver, {"messages": messages})
        if count % 100 == 99:
            sizes += main.execute("select own_bytes from system.branches").rows[0]
    assert sizes[9] - sizes[6] < 1.5 * sizes[2]


def test_an_unchanged_message_is_encoded_once_and_decoded_once(main):
    serde = Counting()
    graph = echo(AnabranchSaver(main, serde=serde))
    for turn in range(10):
        graph.invoke({"messages": [HumanMessage("hi", id=f"m{turn}")]}, config(), durability="sync")
    list(graph.get_state_history(config()))
    assert serde.encoded == serde.decoded == {f"m{turn}": 1 for turn in range(10)}


@pytest.mark.parametrize(
    "mutate",
    [
        lambda m: setattr(m, "content", "edited"),
        lambda m: m.artifact["rows"].append(2),
        lambda m: m.artifact.update(count=True),
        lambda m: m.artifact.update(count=1.0),
        lambda m: m.artifact.update(zero=-0.0),
        lambda m: m.artifact.update(rows=m.artifact.pop("rows")),
        lambda m: setattr(m, "extra_field", "new"),
    ],
)
@pytest.mark.parametrize("loaded", [False, True])
def test_a_message_changed_in_place_is_saved(main, saver, mutate, loaded):
    message = ToolMessage(
        "x", id="1", tool_call_id="c", artifact={"rows": [], "count": 1, "zero": 0.0}
    )
    original, first = repr(message), put(saver, {"messages": [message]})
    if loaded:
        for _ in range(2):
            [message] = saver.get(first)["channel_values"]["messages"]
    mutate(message)
    put(saver, {"messages": [message]}, parent=first)
    assert repr(stored_values(main)["messages"][0]) == repr(message) != original
    assert repr(saver.get(first)["channel_values"]["messages"][0]) == original


@pytest.mark.parametrize("seed", range(3))
def test_each_form_of_an_edited_list_is_saved_as_it_was(main, saver, seed):
    pick, messages, saved = random.Random(seed), [HumanMessage("first", id="first")], []
    for turn in range(60):
        at, new = pick.randint(1, len(messages)), AIMessage(str(turn), id=str(turn))
        match pick.randrange(8):
            case 0:
                del messages[at:]
            case 1:
                messages[at : at + 1] = [new]
            case 2:
                messages.insert(at, new)
            case 3:
                messages[at - 1].content += "!"
            case 4:
                with pytest.raises(TypeError):
                    put(saver, {"messages": [messages[0], new, object(), *messages[at:]]})
            case 5 if saved:
                messages = saver.get(pick.choice(saved)[0])["channel_values"]["messages"]
            case _:
                messages.append(new)
        saved.append((put(saver, {"messages": messages}), repr(messages)))
    for reader in (saver, AnabranchSaver(main)):
        for place, form in saved:
            assert repr(reader.get(place)["channel_values"]["messages"]) == form


def test_a_join_that_the_next_step_has_changed_is_saved_as_it_was(saver):
    arrived = {"a"}
    parent = put(saver, {"join:a+b:c": arrived})
    unchanged = {**saver.get(parent), "channel_values": {"join:a+b:c": arrived}}
    arrived.add("b")
    child = saver.put(parent, {**unchanged, "id": unchanged["id"] + "0"}, {}, {})
    assert saver.get(child)["channel_values"] == {"join:a+b:c": {"a"}}


def test_an_array_changed_in_place_is_saved(main, saver):
    message = ToolMessage("x", id="1", tool_call_id="c", artifact=np.zeros(3))
    put(saver, {"messages": [message]})
    message.artifact[1] = 5
    put(saver, {"messages": [message]})
    assert stored_values(main)["messages"][0].artifact.tolist() == [0, 5, 0]


@pytest.mark.parametrize("serde", [None, encrypted(), Pickling()], ids=["plain", "aes", "pickle"])
@pytest.mark.parametrize("odd", ["a\0b", float("nan"), "a\ud800b", 2**64, -(2**200)], ids=ascii)
def test_odd_values_come_back_exactly(main, serde, odd):
    message = AIMessage(odd if isinstance(odd, str) else "", additional_kwargs={"odd": odd})
    values = {
        "bare": odd,
        "nested": {"list": [odd, {odd}], odd: 1},
        "messages": [message],
        "objects": [Rate(odd), Send("node", odd), Interrupt(odd, "id")],
        "model": Loan(amount=odd if isinstance(odd, int) else 1),
    }
    put(AnabranchSaver(main, serde=serde), values, {"odd": odd})
    found = AnabranchSaver(main, serde=serde).get_tuple(config())
    assert repr(found.checkpoint["channel_values"]) == repr(values)
    assert repr(found.metadata) == repr({"odd": odd})


def test_large_values_round_trip_and_share_their_unchanged_parts(main, saver):
    document, numbers = os.urandom(2_000_000), list(range(100_000))
    for edit in (b"", b"a new start"):
        values = {"document": edit + document, "numbers": [*numbers, len(edit)]}
        put(saver, values)
    assert stored_values(main) == values
    assert main.execute("select own_bytes from system.branches").rows[0][0] < 2_700_000


def test_encrypted_values_are_in_no_byte_of_the_file(path):
    with AnabranchSaver(path, serde=encrypted()) as saver:
        graph = echo(saver)
        for _ in range(2):
            state = graph.invoke({"messages": [HumanMessage("ssn 078-05-1120")]}, config())
        assert len(state["messages"]) == 4
        assert len(list(saver.list(config(), filter={"source": "input"}))) == 2
        [(shown,)] = saver.branch.execute(
            "select state ->> '$.messages[0].\"$opaque\"' from agent.checkpoints where step = 1"
        )
        assert shown == "msgpack+aes"
    assert b"078-05" not in path.read_bytes()


def test_a_custom_serializer_runs_a_graph(main):
    graph = echo(AnabranchSaver(main, serde=Pickling()))
    graph.invoke({"messages": ["a"]}, config())
    assert contents(graph.invoke({"messages": ["b"]}, config())) == ["a", "re: a", "b", "re: b"]


def test_the_allow_list_holds_whatever_another_saver_has_decoded(main):
    strict = AnabranchSaver(main, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    lenient = strict.with_allowlist([(Loan.__module__, "Loan")])
    put(strict, {"loans": [Loan(amount=1)]}, {"loan": Loan(amount=2)})
    for _ in range(2):
        assert lenient.get(config())["channel_values"] == {"loans": [Loan(amount=1)]}
        blocked = strict.get_tuple(config())
        assert blocked.checkpoint["channel_values"] == {"loans": [{"amount": 1, "note": ""}]}
        assert blocked.metadata == {"loan": {"amount": 2, "note": ""}}


def test_a_value_that_cannot_be_stored_stores_nothing(saver):
    deep = []
    for _ in range(300):
        deep = [deep]
    with pytest.raises(anabranch.LimitExceeded, match="200 deep"):
        put(saver, {"fine": 1, "deep": deep})
    with pytest.raises(TypeError, match="serializable"):
        put(saver, {"fine": 1, "odd": object()})
    assert saver.get_tuple(config()) is None
