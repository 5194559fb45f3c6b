"""Put, get and search, beside LangGraph's SqliteStore."""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

import pysqlite3
from langgraph.store.base import BaseStore, IndexConfig
from langgraph.store.sqlite import SqliteStore

from anabranch.langgraph import AnabranchStore

from .harness import in_new_process, print_table

DIMENSIONS = 384
USERS = 20
SAMPLES = 300

# A model's own time would drown the stores', so the embeddings are ready-made.
_VECTORS = [[rng.gauss(0, 1) for _ in range(DIMENSIONS)] for rng in map(random.Random, range(997))]
INDEX: IndexConfig = {
    "dims": DIMENSIONS,
    "fields": ["text"],
    "embed": lambda texts: [_VECTORS[int(text.split()[1]) % len(_VECTORS)] for text in texts],
}


def sqlite_store(path: str, journal: str) -> BaseStore:
    # Many builds of Python have a sqlite3 that cannot load the vector extension.
    connection = pysqlite3.connect(path, check_same_thread=False, isolation_level=None)
    connection.executescript(f"pragma journal_mode = {journal}; pragma synchronous = full")
    # It reads the fields to embed from another key than the other stores do.
    store = SqliteStore(connection, index={**INDEX, "text_fields": INDEX["fields"]})
    store.setup()
    return store


def measure(items: int, journal: str) -> dict[str, list[float]]:
    """The two take turns at each call, so that both see the same disk.

    A second SqliteStore in the process would keep the first one's code in the CPU's caches.
    """
    seconds: dict[str, list[list[float]]] = defaultdict(lambda: [[], []])
    order = random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        AnabranchStore(f"{folder}/a", index=INDEX) as ours,
    ):
        stores = [ours, sqlite_store(f"{folder}/b", journal)]

        def each(label: str, method: str, *arguments: object, **options: object) -> list[object]:
            results = []
            # The first pays for warming the code that they share.
            for store, times in order.sample([*zip(stores, seconds[label], strict=True)], 2):
                call: Callable[[], object] = partial(getattr(store, method), *arguments, **options)
                started = time.perf_counter()
                results.append(call())
                times.append(time.perf_counter() - started)
            return results

        def user(number: int) -> tuple[str, str]:
            return "memories", f"user{number % USERS}"

        for n in range(items):
            value = {"text": f"memory {n} " + "of something worth keeping " * 6, "score": n % 97}
            indexed = n // USERS % 2 == 0
            label = "put, with an embedding" if indexed else "put"
            each(label, "put", user(n), str(n), value, index=None if indexed else False)
        for n in random.Random(2).choices(range(items), k=SAMPLES):
            assert all(each("get", "get", user(n), str(n)))
        for n in random.Random(1).choices(range(items), k=SAMPLES):
            assert all(each("get, just after a search", "get", user(n), str(n)))
            for label, options in {
                "search a namespace": {},
                "search with a filter": {"filter": {"score": {"$gte": 95}}},
                "search by meaning": {"query": f"query {n}"},
            }.items():
                found = each(label, "search", user(n), **options)
                assert len({len(it) for it in found if isinstance(it, list)}) == 1
    return {label: [*map(median, times)] for label, times in seconds.items()}


def run(quick: bool) -> None:
    items = 1000 if quick else 10_000
    for journal in ("delete", "wal"):
        print_table(
            f"A store of {items:,} items in {USERS} namespaces (medians)",
            ["", "Anabranch", f"SqliteStore, journal_mode={journal}", "ratio"],
            [
                [label, f"{ours * 1e6:.0f} us", f"{peer * 1e6:.0f} us", f"{peer / ours:.2f}x"]
                for label, (ours, peer) in in_new_process(measure, items, journal).items()
            ],
        )
