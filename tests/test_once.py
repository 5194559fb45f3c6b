import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from anabranch import AlreadyExists, Busy, InvalidInput, NotDone, NotFound, UnknownOutcome
from anabranch.langgraph import AnabranchSaver

from .saver.graphs import config, one_node

pytestmark = pytest.mark.everywhere


@pytest.fixture
def calls():
    return []


@pytest.fixture
def pull(calls):
    def act(key):
        calls.append(key)
        return {"score": Decimal("712.5"), "call": (len(calls),)}

    return act


def fails(error):
    def act(key):
        raise error

    return act


def effects(db):
    return db.main.execute("select key, status from system.effects").rows


def test_it_is_called_once_whatever_the_branch(db, pull, calls):
    start = db.main.head
    first = db.once("bureau", pull)
    db.main.reset(start)
    assert first == db.once("bureau", pull) == {"score": Decimal("712.5"), "call": (1,)}
    assert calls == ["bureau"]
    shown = "select status, result ->> 'score' from system.effects where key = 'bureau'"
    assert db.main.fork().execute(shown).rows == [("done", "712.5")]
    assert db.once("nothing", lambda key: None) is db.once("nothing", pull) is None


def test_a_paid_call_before_an_interrupt_is_made_once(db, pull, calls):
    def node(state):
        db.once("bureau", pull)
        return {"messages": [AIMessage(interrupt("approve?"))]}

    graph = one_node(MessagesState, node, AnabranchSaver(db))
    graph.invoke({"messages": []}, config())
    graph.invoke(Command(resume="yes"), config())
    assert calls == ["bureau"]


@pytest.mark.parametrize(
    ("error", "not_done"),
    [(NotDone("refused"), ()), (KeyError(), LookupError), (OSError(), (KeyError, OSError))],
)
def test_an_effect_that_was_not_done_frees_its_key(db, pull, error, not_done):
    for _ in range(2):
        with pytest.raises(type(error)) as raised:
            db.once("k", fails(error), not_done=not_done)
        assert (raised.value, effects(db)) == (error, [])
    assert db.once("k", pull)["call"] == (1,)


def test_what_cannot_say_that_it_was_not_done(db):
    with pytest.raises(NotDone):
        db.once("outer", lambda key: db.once("inner", fails(NotDone())))
    with pytest.raises(TimeoutError):
        db.once("wrapped", gives_up, not_done=Exception)
    assert effects(db) == [("outer", "unknown"), ("wrapped", "unknown")]


def gives_up(key):
    raise TimeoutError from UnknownOutcome("timed out")


@pytest.mark.parametrize(
    ("act", "raised"),
    [
        (fails(TimeoutError()), TimeoutError),
        (lambda key: {}["receipt"], KeyError),
        (fails(UnknownOutcome("timed out")), UnknownOutcome),
        (fails(ExceptionGroup("tasks", [NotDone()])), ExceptionGroup),
        (fails(ExceptionGroup("tasks", [OSError(), UnknownOutcome("timed out")])), ExceptionGroup),
        (gives_up, TimeoutError),
        (fails(KeyboardInterrupt()), KeyboardInterrupt),
        (lambda key: object(), UnknownOutcome),
    ],
)
def test_an_unknown_outcome_waits_to_be_settled(db, pull, calls, act, raised):
    for key in ("resolved", "forgotten", "retried"):
        with pytest.raises(raised):
            db.once(key, act, ttl=0)
        with pytest.raises(UnknownOutcome, match="never recorded"):
            db.once(key, pull)
    assert {status for _, status in effects(db)} == {"unknown"}
    db.resolve("resolved", 5)
    assert (db.forget("forgotten"), db.forget("forgotten")) == (True, False)
    with pytest.raises(NotDone):
        db.once("retried", fails(NotDone()), retry=True)
    assert effects(db) == [("retried", "unknown")]
    db.once("forgotten", pull)
    db.once("retried", pull, retry=True)
    assert calls == ["forgotten", "retried"]


def test_settling(db, pull):
    with pytest.raises(UnknownOutcome):
        db.once("k", fails(UnknownOutcome()))
    db.resolve("k", [5])
    assert db.once("k", pull) == [5]
    with pytest.raises(AlreadyExists):
        db.resolve("k", 6)
    with pytest.raises(NotFound):
        db.resolve("other", 6)


def test_callers_in_other_threads_wait(db, pull, calls):
    def slow(key):
        time.sleep(0.1)
        assert effects(db) == [("k", "running")]
        with pytest.raises(Busy):
            db.forget(key)
        return pull(key)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: db.once("k", slow), range(8)))
    assert (calls, results) == (["k"], [results[0]] * 8)


def test_callers_in_other_processes_wait(db, spawn):
    code = """
        def act(key):
            time.sleep(0.02)
            print("called", key)
            return os.getpid()
        db = anabranch.open(path)
        print([db.once(str(n), act) for n in range(20)])
    """
    outputs = [process.stdout.read().splitlines() for process in [spawn(code) for _ in range(4)]]
    called = sorted(line for lines in outputs for line in lines[:-1])
    assert called == sorted(f"called {n}" for n in range(20))
    assert len({lines[-1] for lines in outputs}) == 1


def test_a_crash_in_the_call_is_an_unknown_outcome(db, spawn, pull, calls):
    process = spawn("anabranch.open(path).once('k', lambda key: (print(), time.sleep(60)))")
    process.stdout.readline()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(db.once, "k", pull)
        process.kill()
        assert isinstance(waiting.exception(), UnknownOutcome)
    assert (calls, effects(db)) == ([], [("k", "unknown")])


async def test_async_callers(db, pull, calls):
    started = asyncio.Event()

    async def slow(key):
        await asyncio.sleep(0.05)
        return pull(key)

    async def hangs(key):
        started.set()
        await asyncio.sleep(60)

    results = await asyncio.gather(*(db.aonce("k", slow) for _ in range(50)))
    assert (calls, results) == (["k"], [results[0]] * 50)
    assert await db.aonce("plain", pull) == await db.aonce("plain", slow)

    cancelled = asyncio.create_task(db.aonce("hangs", hangs))
    await started.wait()
    cancelled.cancel()
    with pytest.raises(UnknownOutcome):
        await db.aonce("hangs", slow)


def test_a_result_expires_and_frees_its_room(db, pull, calls, disk_bytes):
    db.once("k", lambda key: os.urandom(2_000_000), ttl=0.01)
    time.sleep(0.02)
    assert effects(db) == []
    db.gc()
    assert disk_bytes() < 500_000
    db.once("k", pull, ttl="1h")
    db.gc()
    assert (db.once("k", pull)["call"], calls) == ((1,), ["k"])


def test_it_goes_with_the_last_copy_of_its_thread(db, pull):
    db.main.thread("t").save({})
    db.once("k", pull, thread="t")
    db.once("other", pull, thread="u")
    fork = db.main.fork()
    AnabranchSaver(fork).delete_thread("t")
    assert len(effects(db)) == 2
    AnabranchSaver(db).delete_thread("t")
    assert effects(db) == [("other", "done")]


def test_it_goes_with_a_fork_that_had_the_last_copy_of_its_thread(db, pull):
    db.main.thread("t").save({})
    db.once("k", pull, thread="t")
    db.once("other", pull, thread="kept elsewhere")
    fork = db.main.fork()
    AnabranchSaver(db).delete_thread("t")
    db.gc()
    assert len(effects(db)) == 2
    db.once("of a new thread with its id", pull, thread="t")
    fork.discard()
    db.gc()
    assert len(effects(db)) == 3
    db.restore(fork.name).discard(purge=True)
    db.hold("everything")
    db.gc()
    assert len(effects(db)) == 3
    db.release_hold("everything")
    db.gc()
    assert sorted(effects(db)) == [("of a new thread with its id", "done"), ("other", "done")]


def test_bad_calls(db, pull):
    async def act(key):
        return 1

    for key, function in [("", pull), (5, pull), ("k" * 5000, pull), ("k", act), ("k", 5)]:
        with pytest.raises(InvalidInput):
            db.once(key, function)
    for function, not_done in [(lambda key: act(key), ()), (pull, KeyboardInterrupt), (pull, "a")]:
        with pytest.raises(InvalidInput):
            db.once("k", function, not_done=not_done)
    assert effects(db) == []
    with pytest.raises(InvalidInput, match="itself"):
        db.once("k", lambda key: db.once(key, pull))


def test_a_thread_stands_for_its_id(db):
    thread = db.main.thread("t")
    thread.save({"step": 1})
    db.once("k", lambda key: "first", thread=thread)
    assert db.main.execute("select thread_id from system.effects").rows == [("t",)]
    db.erase(thread=thread)
    assert db.main.execute("select thread_id from agent.threads").rows == []
    assert db.once("k", lambda key: "second") == "second"
