import dataclasses
import enum
import math
import os
import random
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from anabranch import InvalidInput, LimitExceeded, MergeConflict
from anabranch.langgraph import AnabranchSaver, AnabranchStore

NS = ("users", "ann")
SEEDS = range(int(os.environ.get("ANABRANCH_SEEDS", "10")))
ALL = 10**6


def embed(texts):
    return [[rng.gauss(0, 1) for _ in range(8)] for rng in map(random.Random, texts)]


INDEX = {"embed": embed, "dims": 8, "fields": ["text"]}


@pytest.fixture
def store(main):
    return AnabranchStore(main, index=INDEX)


def keys(items):
    return [item.key for item in items]


def contents(store):
    return {(item.namespace, item.key): item.value for item in store.search((), limit=ALL)}


def random_namespace(rng, shortest=1):
    return tuple(rng.choices(["a", "a-b", "a_b", "%", "é", "\2", "\1"], k=rng.randint(shortest, 2)))


def random_filter(rng):
    number = rng.choice([0, 1, 9, 10, 10.0, 100, True])
    operator = rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
    return rng.choice(
        [
            None,
            {"n": number},
            {"n": {operator: number}},
            {"n": {"$gt": 0, "$lte": 10}, "a'b.c": rng.choice([None, "x"])},
            {"deep": {"n": {operator: number}}},
            {"deep": {"$eq": {"n": number}}},
            {"tags": rng.choice([[], ["x"], ["x", {"$ne": 1}]])},
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations_agree_with_the_in_memory_store(store, seed):
    rng, model = random.Random(seed), InMemoryStore(index=INDEX)
    for step in range(400):
        namespace, key = random_namespace(rng), rng.choice("klmno")
        number = rng.choice([0, 1, 9, 10, 100, 2.5])
        page = {"limit": rng.choice([1, 3, ALL]), "offset": rng.choice([0, 0, 2])}
        match rng.randrange(7):
            case 0 | 1 | 2:
                value = {"n": number, "deep": {"n": number}, "text": f"text {step}"}
                value |= rng.choice([{}, {"a'b.c": "x"}, {"tags": ["x"]}, {"tags": ["x", number]}])
                for each in (store, model):
                    each.put(namespace, key, value)
            case 3:
                for each in (store, model):
                    each.delete(namespace, key)
            case 4:
                ours, theirs = (each.get(namespace, key) for each in (store, model))
                assert (ours and ours.value) == (theirs and theirs.value)
            case 5:
                prefix, query = random_namespace(rng, 0), rng.choice([None, f"text {step // 2}"])
                # The order of namespaces is the model's own affair, so only one is paged.
                options = {"filter": random_filter(rng), "query": query}
                options |= page if query or len(prefix) == 2 else {"limit": ALL}
                ours, theirs = (each.search(prefix, **options) for each in (store, model))
                if not query:
                    for found in (ours, theirs):
                        found.sort(key=lambda item: item.namespace)
                assert [(it.namespace, it.key, it.value) for it in ours] == [
                    (it.namespace, it.key, it.value) for it in theirs
                ]
                assert [it.score for it in ours] == pytest.approx(
                    [it.score for it in theirs], abs=1e-5
                )
            case 6:
                # It also lists a namespace that was only read, or has been emptied.
                for empty in [name for name, items in model._data.items() if not items]:
                    del model._data[empty]
                patterns = [None, ("*",), ("a",), ("*", "a-b"), random_namespace(rng)]
                options = {name: rng.choice(patterns) for name in ("prefix", "suffix")}
                options |= {"max_depth": rng.choice([None, 1]), **page}
                assert store.list_namespaces(**options) == model.list_namespaces(**options)


def test_numbers_compare_as_numbers_and_dates_as_dates(store):
    for score in (9, 10, 100, "n/a", None, 2**63 + 1):
        store.put(NS, str(score), {"score": score})
    assert keys(store.search(NS, filter={"score": {"$gte": 10, "$lt": 1000}})) == ["10", "100"]
    assert keys(store.search(NS, filter={"score": {"$gt": 2**63}})) == [str(2**63 + 1)]
    for day in (9, 10):
        store.put(NS, f"day {day}", {"on": datetime(2026, 1, day, tzinfo=UTC)})
    since = {"on": {"$gt": datetime(2026, 1, 9, tzinfo=UTC)}}
    assert keys(store.search(NS, filter=since)) == ["day 10"]


def test_namespaces_match_whole_segments_literally(store):
    for name in ("ann-lee", "ann_lee", "ann", "%", "Ann"):
        store.put(("users", name), name, {})
    for name in ("ann-lee", "ann_lee", "ann", "%", "Ann"):
        assert keys(store.search(("users", name))) == [name]


def test_values_come_back_exactly_and_show_in_sql(store, main):
    value = {"nul": "a\0b", "half": "a\ud800b", "big": 2**64, "exact": Decimal("0.10"), "t": (1,)}
    store.put(NS, "k", {**value, "nan": math.nan})
    found = store.get(NS, "k").value
    assert math.isnan(found.pop("nan"))
    assert found == value
    assert keys(store.search(NS, filter={"exact": {"$lt": 1}, "big": 2**64})) == ["k"]
    store.put((*NS, "deeper"), "other", {})
    shown = "select key, value ->> 'exact' from agent.store where namespace = json_array(?, ?)"
    assert main.execute(shown, NS).rows == [("k", "0.10")]
    assert main.execute("select count(*) from agent.store").rows == [(2,)]


def test_an_update_keeps_its_creation_and_replaces_its_vectors(store):
    store.put(NS, "k", {"text": "old"})
    store.put(NS, "many", {"parts": ["x", "old"]}, index=["parts[*]"])
    first = store.get(NS, "k")
    store.put(NS, "k", {"text": "old"}, index=False)
    assert store.get(NS, "k").created_at == first.created_at < store.get(NS, "k").updated_at
    found = store.search(NS, query="old")
    assert [(it.key, it.score) for it in found] == [("many", pytest.approx(1)), ("k", None)]


def test_a_batch_is_one_transaction(store):
    put = PutOp(NS, "k", {"n": 1})
    with pytest.raises(LimitExceeded):
        store.batch([put, PutOp(NS, "k" * 5000, {})])
    assert store.batch([put, GetOp(NS, "k"), SearchOp(NS), put._replace(value={"n": 2})]) == [
        None,
        None,
        [],
        None,
    ]
    assert contents(store) == {(NS, "k"): {"n": 2}}


def test_an_item_expires_as_a_unit(db, main, disk_bytes):
    store = AnabranchStore(main, index=INDEX, ttl={"default_ttl": 0.01})
    store.put(NS, "large", {"text": "a", "noise": os.urandom(2_000_000)})
    store.put(("other",), "kept", {"text": "b"}, ttl=None)
    store.put(("other",), "read", {"text": "c"}, ttl=0.06)
    for _ in range(20):
        time.sleep(0.2)
        assert store.get(("other",), "read")
    assert store.get(NS, "large") is None
    assert keys(store.search((), query="a", refresh_ttl=False)) in (
        ["kept", "read"],
        ["read", "kept"],
    )
    assert store.list_namespaces() == [("other",)]
    db.gc()
    assert disk_bytes() < 500_000
    assert store.sweep_ttl() == 0


def test_a_thread_expires_as_a_unit(db, main):
    saver = AnabranchSaver(main)
    graph = StateGraph(MessagesState).add_node("n", lambda state: None).add_edge(START, "n")
    for thread in ("idle", "busy"):
        time.sleep(4 if thread == "busy" else 0)
        graph.compile(saver).invoke(
            {"messages": ["hello"]}, {"configurable": {"thread_id": thread}}
        )
        db.once(thread, lambda key: 1, thread=thread)
    db.set_retention(threads=3.9)
    db.gc()
    db.set_retention(threads=math.inf)
    for table in ("agent.checkpoints", "agent.writes", "agent.messages", "system.effects"):
        assert main.execute(f"select distinct thread_id from {table}").rows == [("busy",)]


def test_it_forks_and_merges_with_its_branch(store, main):
    for key in ("edited", "deleted", "mine"):
        store.put(NS, key, {"text": "base"})
    fork = main.fork()
    other = AnabranchStore(fork, index=INDEX)
    other.put(NS, "edited", {"text": "edited"})
    other.put(("new",), "added", {"text": "added"})
    other.delete(NS, "deleted")
    store.delete(NS, "mine")
    assert keys(store.search(())) == ["edited", "deleted"]
    fork.merge()
    assert keys(store.search((), query="added")) == ["added", "edited"]
    assert store.search((), query="edited")[0].score == pytest.approx(1)


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("values", [({"n": 1}, {"n": 2}), (None, {"n": 2}), ({"n": 1}, None)])
def test_one_key_changed_on_both_sides_is_a_conflict(store, main, values, side):
    store.put(NS, "k", {"n": 0})
    fork = main.fork()
    for branch, value in zip((fork, main), values, strict=True):
        AnabranchStore(branch).batch([PutOp(NS, "k", value)])
    with pytest.raises(MergeConflict) as raised:
        fork.merge()
    [conflict] = raised.value.conflicts
    assert (conflict.kind, conflict.key) == ("item", {"namespace": '["users","ann"]', "key": "k"})
    fork.merge(on_conflict=lambda conflict: getattr(conflict, side))
    fork.merge()
    main.merge(into=fork)
    for branch in (main, fork):
        assert contents(AnabranchStore(branch)).get((NS, "k")) == values[side == "target"]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_merges_lose_no_item(main, seed):
    """Each branch writes its own keys, so the newest write that has reached a branch wins."""
    rng = random.Random(seed)
    branches = [main, main.fork(), main.fork()]
    known = [{} for _ in branches]
    for step in range(60):
        one, other = rng.sample(range(3), 2)
        if rng.random() < 0.4:
            branches[one].merge(into=branches[other])
            for key, write in known[one].items():
                known[other][key] = max(write, known[other].get(key, write), key=lambda it: it[0])
        else:
            key, value = f"{one}-{rng.randrange(3)}", rng.choice([None, {"step": step}])
            AnabranchStore(branches[one]).batch([PutOp(NS, key, value)])
            known[one][key] = (step, value)
        for branch, writes in zip(branches, known, strict=True):
            expected = {(NS, key): value for key, (_, value) in writes.items() if value}
            assert contents(AnabranchStore(branch)) == expected


async def test_async_use_in_a_graph(place):
    async def remember(state, *, store):
        await store.aput(NS, "k", {"text": state["messages"][-1].text})

    async def aembed(texts):
        return embed(texts)

    async with AnabranchStore.from_conn_string(place, index={"embed": aembed}) as store:
        await store.setup()
        graph = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember")
        await graph.compile(store=store).ainvoke({"messages": ["hello"]})
        assert (await store.asearch(NS, query="anything"))[0].value == {"text": "hello"}
        assert await store.alist_namespaces() == [NS]


def fill(source):
    source.batch([PutOp(NS[: 1 + n % 2], str(n), {"text": str(n)}) for n in range(1100)])


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_import(store, request, kind):
    opened = {
        "memory": lambda: AnabranchStore(":memory:"),
        "sqlite": lambda: SqliteStore.from_conn_string(":memory:"),
        "postgres": lambda: PostgresStore.from_conn_string(
            request.getfixturevalue("empty_postgres_url")
        ),
    }[kind]()
    with opened as source:
        source.setup()
        fill(source)
        store.put(NS, "1", {"text": "newer"})
        assert (store.import_from(source), store.import_from(source)) == (1099, 0)
        assert contents(store) == {**contents(source), (NS, "1"): {"text": "newer"}}
        time_of = source.get(NS, "3").created_at
        assert store.get(NS, "3").created_at == time_of.replace(tzinfo=time_of.tzinfo or UTC)
    assert keys(store.search((), query="77", limit=1)) == ["77"]


async def test_async_import(store):
    async with AsyncSqliteStore.from_conn_string(":memory:") as source:
        await source.setup()
        await source.aput(NS, "k", {"text": "a"})
        assert await store.aimport_from(source) == 1
    assert contents(store) == {(NS, "k"): {"text": "a"}}


def test_bad_input(store, main):
    store.put(NS, "k", {"text": "a"})
    wider = AnabranchStore(main, index={"embed": lambda texts: [[1.0] * 9 for _ in texts]})
    broken = AnabranchStore(main, index={"embed": lambda texts: [[math.nan] for _ in texts]})
    miscounted = AnabranchStore(main, index={**INDEX, "dims": 3})
    for wrong, message in [
        (lambda: store.search(("empty",), filter={"n": {"$in": [1]}}), "not a filter operator"),
        (lambda: store.search(NS, limit=-1), "limit cannot"),
        (lambda: store.search("users"), "tuple of strings"),
        (lambda: store.put(NS, "k", {"n": object()}, index=False), "cannot be stored"),
        (lambda: store.put(NS, "k", [1], index=False), "is a dictionary"),
        (lambda: store.put(NS, "k", {}, ttl=0), "above zero"),
        (lambda: wider.search(NS, query="a"), "has 9 dimensions"),
        (lambda: broken.put(NS, "k", {}), "not finite"),
        (lambda: miscounted.put(NS, "k", {"text": "a"}), "dims is 3"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            wrong()
    assert contents(store) == {(NS, "k"): {"text": "a"}}


class Tier(enum.Enum):
    GOLD = "gold"


@dataclasses.dataclass
class Customer:
    name: str
    tiers: list
    _cached: int = 0


def test_enums_and_dataclasses_are_stored_as_sqlite_s_store_has_them(main):
    value = {"tier": Tier.GOLD, "who": [Customer("Ann", [Tier.GOLD])]}
    ours = AnabranchStore(main)
    with SqliteStore.from_conn_string(":memory:") as theirs:
        theirs.setup()
        for store in (ours, theirs):
            store.put(("n",), "k", value)
        assert ours.get(("n",), "k").value == theirs.get(("n",), "k").value
    assert [it.key for it in ours.search(("n",), filter={"tier": Tier.GOLD})] == ["k"]


@pytest.mark.parametrize("base", [2**53, -(2**53) - 2, 2**63, 2**200])
@pytest.mark.parametrize("spell", [int, str])
def test_a_filter_compares_large_integers_exactly(main, base, spell):
    store = AnabranchStore(main)
    for step in range(3):
        store.put(("n",), str(step), {"n": spell(base + step)})

    def found(operator, operand):
        return [it.key for it in store.search(("n",), filter={"n": {operator: operand}})]

    assert found("$gt", base + 1) == ["2"]
    assert found("$lte", base + 1) == ["0", "1"]
    assert found("$gt", float(base)) == ["1", "2"]
    assert found("$eq", spell(base + 1)) == ["1"]
