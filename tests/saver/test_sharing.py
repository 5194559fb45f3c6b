"""A message that nobody holds is handed out again. That must not show."""

import asyncio
import gc
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import MessagesState
from pydantic import BaseModel, PrivateAttr

import anabranch
from anabranch.langgraph import AnabranchSaver

from .graphs import DeltaState, TranscriptState, config, one_node, put
from .test_values import Pickling, encrypted

COUNT = 12


class Source(BaseModel):
    pages: list[int]


class Cited(AIMessage):
    source: Source | None = None


class WithSlot(HumanMessage):
    __slots__ = ("note",)


class WithPrivate(HumanMessage):
    _notes: list = PrivateAttr(default_factory=list)


class Finalized(HumanMessage):
    def __del__(self):
        FINALIZED.append(self.id)


FINALIZED = []


def new_message(pick, name):
    call = {"name": "search", "args": {"terms": [name, {"near": []}]}, "id": name}
    return pick.choice(
        [
            HumanMessage([{"type": "text", "text": name}], id=name),
            AIMessage(name, id=name, tool_calls=[call], response_metadata={"usage": {"in": 1}}),
            ToolMessage(name, id=name, tool_call_id=name, artifact=([1], (), {"rows": [[]]})),
            Cited(name, id=name, source=Source(pages=[1])),
            WithPrivate(name, id=name),
            {"role": "user", "content": name * 100, "tags": [[name]]},
        ]
    )


def conversation():
    return [AIMessage("", id=str(n), additional_kwargs={"tags": [n]}) for n in range(COUNT)]


def load(saver, place=None):
    return saver.get(place or config())["channel_values"]["messages"]


def children(value):
    if isinstance(value, BaseModel):
        parts = ("__dict__", "__pydantic_extra__", "__pydantic_private__", "model_fields_set")
        return [getattr(value, part) for part in parts]
    if isinstance(value, dict):
        return [*value.values()]
    return [*value] if isinstance(value, list | tuple) else []


def mutable_objects(value):
    own = [value] if isinstance(value, BaseModel | dict | list | set) else []
    return own + [inner for child in children(value) for inner in mutable_objects(child)]


def form(value):
    """All that can be seen of it, as a value that shares nothing with it."""
    if isinstance(value, set):
        return sorted(value)
    keys = [*value] if isinstance(value, dict) else None
    return type(value), keys, [*map(form, children(value))] or repr(value)


def change(pick, target):
    """Anything, even what no serializer would take."""
    if isinstance(target, BaseModel):
        target.__dict__ = {**target.__dict__, **pick.choice([{}, {"name": "changed"}])}
    elif isinstance(target, set):
        target.symmetric_difference_update(pick.choice([{"x"}, {"x", "content"}]))
    elif isinstance(target, list):
        target[pick.randint(0, len(target)) :] = pick.choice([[], [1], [[]]])
    elif target and pick.random() < 0.7:
        key = pick.choice([*target])
        old = target.pop(key) if pick.random() < 0.3 else target[key]
        target[key] = pick.choice([old, True, "other", [], {}])
    else:
        target["new"] = []


def edit(pick, message):
    """In place, and so that it stays valid."""
    if isinstance(message, dict):
        message["tags"][0].append(pick.random())
    elif isinstance(message, Cited):
        message.source.pages.append(pick.randrange(9))
    elif getattr(message, "tool_calls", None):
        message.tool_calls[0]["args"]["terms"][1]["near"].append(pick.random())
    else:
        message.additional_kwargs["edited"] = pick.choice([0, False, 0.0, -0.0])


class Caller:
    """It checks a saver against the serializer, which makes every object anew."""

    def __init__(self, saver, seed):
        self.saver, self.pick = saver, random.Random(seed)
        self.saved, self.held, self.watched = [], [], []
        self.save([new_message(self.pick, f"first {n}") for n in range(COUNT)])

    def save(self, messages):
        serde = self.saver.serde
        wanted = [serde.loads_typed(serde.dumps_typed(it)) for it in messages]
        self.saved.append((put(self.saver, {"messages": messages}), form(wanted)))

    def received(self, messages, wanted):
        assert form(messages) == wanted
        objects = [*map(id, mutable_objects(messages))]
        taken = [it for held, _ in self.held for it in mutable_objects(held)]
        taken += [it for ref in self.watched for it in mutable_objects(ref())]
        assert len({*objects} - {*map(id, taken)}) == len(objects)
        return messages

    def load(self):
        place, wanted = self.saved[-1] if self.pick.random() < 0.8 else self.pick.choice(self.saved)
        return self.received(load(self.saver, place), wanted)

    def step(self):
        pick, messages = self.pick, self.load()
        some = pick.sample(mutable_objects(messages), 4)
        match pick.randrange(9):
            case 0:
                self.held.append((messages, form(messages)))
            case 1:
                self.held += [(it, form(it)) for it in some]
            case 2:
                can_be_watched = [it for it in mutable_objects(messages) if hasattr(it, "copy")]
                self.watched += [
                    weakref.ref(it)
                    for it in pick.sample(can_be_watched, 20)
                    if isinstance(it, AIMessage | set)
                ]
            case 3:
                for it in some:
                    change(pick, it)
            case 4:
                first, second = pick.sample([it for it in messages if hasattr(it, "id")], 2)
                first.__dict__["additional_kwargs"] = second.additional_kwargs
            case 5:
                edit(pick, pick.choice(messages))
                self.save(messages)
            case 6:
                at = pick.choice([len(messages), pick.randrange(len(messages))])
                messages[at : at + pick.randrange(2)] = [new_message(pick, str(pick.random()))]
                self.save(messages)
            case 7:
                history = self.saver.list(config(), limit=4)
                for found, (_, wanted) in zip(history, reversed(self.saved), strict=False):
                    old = self.received(found.checkpoint["channel_values"]["messages"], wanted)
                    self.held += [(old, wanted)] * pick.randrange(2)
        for it, wanted in self.held:
            assert form(it) == wanted
        self.held = [it for it in self.held if pick.random() < 0.6]
        self.watched = [it for it in self.watched if pick.random() < 0.6]


@pytest.mark.parametrize("serde", [None, encrypted(), Pickling()], ids=["plain", "aes", "pickle"])
@pytest.mark.parametrize("seed", range(3))
def test_callers_that_change_hold_and_drop_messages_at_random(path, serde, seed):
    with AnabranchSaver(path, serde=serde) as saver:
        caller = Caller(saver, seed)
        for _ in range(120):
            caller.step()
        fresh = AnabranchSaver(saver.branch, serde=serde)
        for place, wanted in caller.saved:
            assert form(load(fresh, place)) == wanted


@pytest.mark.parametrize(
    "part",
    [
        lambda m: m,
        lambda m: m.__dict__,
        lambda m: m.model_extra,
        lambda m: m.model_fields_set,
        lambda m: m.response_metadata,
        lambda m: m.tool_calls,
        lambda m: m.additional_kwargs["tags"],
    ],
)
def test_only_the_message_of_which_a_part_is_held_is_made_anew(saver, part):
    put(saver, {"messages": conversation()})
    first = load(saver)
    addresses, held = [*map(id, first)], part(first[3])
    del first
    second = load(saver)
    assert [n for n in range(COUNT) if id(second[n]) != addresses[n]] == [3]
    assert part(second[3]) is not held


@pytest.mark.parametrize("part", [lambda m: m, lambda m: m.model_fields_set])
def test_a_weak_reference_counts_as_holding(saver, part):
    put(saver, {"messages": conversation()})
    watched = weakref.ref(part(load(saver)[3]))
    assert part(load(saver)[3]) is not watched()


def test_state_outside_the_fields_reaches_no_other_caller(saver):
    kinds = [WithSlot, WithPrivate, Finalized, HumanMessage]
    put(saver, {"messages": [*(it("", id=it.__name__) for it in kinds), *conversation()]})
    for _ in range(3):
        slotted, private, _, plain = load(saver)[:4]
        assert not hasattr(slotted, "note")
        assert (private._notes, plain.__pydantic_private__) == ([], None)
        assert type(plain) is HumanMessage
        object.__setattr__(slotted, "note", "mine")
        object.__setattr__(plain, "__pydantic_private__", {"note": "mine"})
        private._notes.append("mine")
        FINALIZED.clear()
        del slotted, private, _, plain
        assert FINALIZED == ["Finalized"]


def test_a_class_that_was_redefined_is_not_handed_out_again(saver, monkeypatch):
    put(saver, {"messages": [Cited("", id=str(n)) for n in range(COUNT)]})
    load(saver)
    redefined = type("Cited", (AIMessage,), {"__module__": __name__})
    monkeypatch.setattr(sys.modules[__name__], "Cited", redefined)
    assert {*map(type, load(saver))} == {redefined}


def test_threads_never_hold_the_same_message(saver):
    put(saver, {"messages": conversation()})
    wanted, held, lock = form(load(saver)), set(), Lock()

    def work(number):
        for turn in range(50):
            messages = load(saver)
            own = {*map(id, mutable_objects(messages))}
            with lock:
                assert held.isdisjoint(own)
                held.update(own)
            assert form(messages) == wanted
            messages[turn % COUNT].additional_kwargs["tags"].append(number)
            with lock:
                held.difference_update(own)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("state_class", [MessagesState, DeltaState, TranscriptState])
def test_a_run_gets_the_messages_of_a_run_that_is_over(saver, state_class, is_async):
    [key] = state_class.__annotations__
    graph = one_node(state_class, lambda _: None, saver)

    def run(messages):
        if is_async:
            return asyncio.run(graph.ainvoke({key: messages}, config()))[key]
        return graph.invoke({key: messages}, config())[key]

    run(conversation())
    gc.disable()
    try:
        held = run([])
        addresses = [*map(id, run([]))]
        assert {*addresses}.isdisjoint(map(id, held))
        assert [*map(id, run([]))] == addresses
    finally:
        gc.enable()


@pytest.mark.parametrize(("cache_bytes", "most_kept"), [(1 << 27, 64), (1 << 20, 5)])
def test_few_conversations_are_kept(path, cache_bytes, most_kept):
    with anabranch.open(path, cache_bytes=cache_bytes) as db:
        saver, watched = AnabranchSaver(db), []
        for thread in range(100):
            place = put(saver, {"messages": conversation()}, parent=config(thread))
            watched.append(weakref.ref(load(saver, place)[0]))
        assert 1 <= sum(it() is not None for it in watched) <= most_kept


def test_what_a_dropped_message_frees_may_use_the_saver(saver):
    class Reader:
        def __del__(self):
            seen.append(len(load(saver)))

    seen = []
    put(saver, {"messages": conversation()})
    load(saver)[0].additional_kwargs["reader"] = Reader()
    kept = [load(saver) for _ in range(3)]
    assert seen == [COUNT] == [len(kept[0])]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_run_that_loads_several_checkpoints_still_saves_its_last(main, durability):
    class Walking(AnabranchSaver):
        get_delta_channel_history = BaseCheckpointSaver.get_delta_channel_history

    graph = one_node(DeltaState, lambda _: {"items": ["out"]}, Walking(main))
    for _ in range(3):
        graph.invoke({"items": ["in"]}, config(), durability=durability)
    assert graph.get_state(config()).values == {"items": ["in", "out"] * 3}
