"""LangGraph's own store for PostgreSQL, without vectors."""

from datetime import timedelta

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.postgres import PostgresStore

from .running import rows

ANN, BOB, RATES = ("users", "ann", "loans"), ("users", "bob", "loans"), ("bank", "rates")
ITEMS = [
    (ANN, "car", {"status": "open", "grade": 3, "terms": {"fixed": True}, "note": "naïve ✓"}),
    (ANN, "home", {"status": "paid", "grade": 7, "terms": {"fixed": False}}),
    (BOB, "boat", {"status": "open", "grade": 5, "tags": ["a", None]}),
    (RATES, "base", {"rate": 4.25}),
]


@pytest.fixture
def store(url):
    with PostgresStore.from_conn_string(url) as store:
        store.setup()
        for item in ITEMS:
            store.put(*item)
        yield store


def keys(items):
    return sorted(item.key for item in items)


def test_items_are_put_replaced_and_deleted(store, url):
    store.setup()
    assert rows(url, "select count(*) from store_migrations") == [(len(store.MIGRATIONS),)]
    for namespace, key, value in ITEMS:
        item = store.get(namespace, key)
        assert (item.namespace, item.key, item.value) == (namespace, key, value)

    before = store.get(ANN, "car")
    store.put(ANN, "car", {"status": "paid"})
    after = store.get(ANN, "car")
    assert (after.value, after.created_at) == ({"status": "paid"}, before.created_at)

    store.delete(ANN, "car")
    assert store.get(ANN, "car") is None
    assert keys(store.search(("users",))) == ["boat", "home"]


def test_a_search_filters_and_pages(store, conn):
    for wanted, found in [
        ({"status": "open"}, ["boat", "car"]),
        ({"status": "open", "grade": 5}, ["boat"]),
        ({"status": {"$ne": "open"}}, ["home"]),
        ({"terms": {"$eq": {"fixed": True}}}, ["car"]),
        ({"tags": ["a", None]}, ["boat"]),
        ({"grade": {"$gt": 3, "$lte": 7}}, ["boat", "home"]),
        ({"grade": {"$gte": 3, "$lt": 5}}, ["car"]),
        ({"missing": 1}, []),
    ]:
        assert keys(store.search(("users",), filter=wanted)) == found, wanted
    assert keys(store.search(("users", "ann"))) == ["car", "home"]

    conn.execute("update store set updated_at = now() - (value->>'grade' || ' days')::interval")
    assert [item.key for item in store.search(("users",), limit=2)] == ["car", "boat"]
    assert [item.key for item in store.search(("users",), limit=2, offset=2)] == ["home"]


def test_namespaces_are_listed(store):
    assert store.list_namespaces() == [RATES, ANN, BOB]
    assert store.list_namespaces(prefix=("users",)) == [ANN, BOB]
    assert store.list_namespaces(suffix=("rates",)) == [RATES]
    assert store.list_namespaces(prefix=("users", "*", "loans")) == [ANN, BOB]
    assert store.list_namespaces(max_depth=1) == [("bank",), ("users",)]
    assert store.list_namespaces(max_depth=2, limit=1, offset=1) == [("users", "ann")]


@pytest.mark.parametrize("options", [{}, {"pipeline": True}, {"pool_config": {"max_size": 2}}])
def test_a_batch_mixes_operations(store, url, options):
    with PostgresStore.from_conn_string(url, **options) as other:
        car, missing, found, namespaces, *_ = other.batch(
            [
                GetOp(ANN, "car"),
                GetOp(ANN, "missing"),
                SearchOp(("users",), {"status": "paid"}),
                ListNamespacesOp(max_depth=1),
                PutOp(BOB, "bike", {"grade": 1}),
                PutOp(BOB, "van", {"grade": 2}),
                PutOp(BOB, "boat", None),
            ]
        )
    assert (car.value, missing, keys(found)) == (ITEMS[0][2], None, ["home"])
    assert namespaces == [("bank",), ("users",)]
    assert keys(store.search(BOB)) == ["bike", "van"]


def test_a_read_renews_an_item_and_a_sweep_takes_the_expired(store, url, conn):
    ttl = {"default_ttl": 60, "refresh_on_read": True, "omit_expired": False}
    with PostgresStore.from_conn_string(url, ttl=ttl) as expiring:
        for key in ["got", "found", "peeked", "idle"]:
            expiring.put(("cache",), key, {"name": key})
        lives = "select distinct ttl_minutes, expires_at - updated_at from store where prefix = %s"
        assert conn.execute(lives, ["cache"]).fetchall() == [(60, timedelta(hours=1))]
        assert expiring.sweep_ttl() == 0

        conn.execute("update store set expires_at = expires_at - interval '2 hours'")
        with PostgresStore.from_conn_string(url, ttl={**ttl, "omit_expired": True}) as strict:
            assert strict.get(("cache",), "idle") is None
            assert strict.search(("cache",)) == []
            assert strict.list_namespaces() == [RATES, ANN, BOB]

        assert expiring.get(("cache",), "got").value == {"name": "got"}
        assert keys(expiring.search(("cache",), filter={"name": "found"})) == ["found"]
        assert expiring.get(("cache",), "peeked", refresh_ttl=False).key == "peeked"
        assert expiring.sweep_ttl() == 2
    assert keys(store.search(())) == ["base", "boat", "car", "found", "got", "home"]
