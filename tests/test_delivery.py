"""Deferred effects: they share the data's fate, and are made once and in order."""

import asyncio
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

import anabranch
from anabranch import DeliveryReport, InvalidInput, NotDone, PermissionDenied

pytestmark = pytest.mark.everywhere


def drained(db, queue="email", **options):
    sent = []
    report = db.deliver(queue, lambda key, payload: sent.append(payload), **options)
    assert report == DeliveryReport(len(sent), None, False)
    return sent


def waiting(branch, columns="payload, status"):
    return branch.execute(f"select {columns} from system.deferred").rows


def failing(error):
    def handler(key, payload):
        raise error

    return handler


def test_it_is_delivered_once_it_has_reached_main(db, main):
    assert (drained(db), waiting(main)) == ([], [])
    fork = main.fork()
    nested = fork.fork()
    nested.defer("email", {"to": "ånn'; --", "cents": 2**70})
    [change] = nested.diff()
    assert (change.table, change.after["queue"]) == ("anabranch_deferred", "email")
    nested.merge()
    assert (drained(db), waiting(fork, "status")) == ([], [("pending",)])
    fork.merge()
    assert drained(db, "sms") == []
    assert drained(db) == [{"to": "ånn'; --", "cents": 2**70}]
    fork.defer("email", 2)
    fork.merge()
    assert (drained(db), waiting(main)) == ([2], [])


def test_it_vanishes_with_its_data(db, main):
    for number in range(2):  # with the table to make, and without
        with suppress(KeyError), main.transaction() as transaction:
            transaction.defer("email", "rolled back")
            raise KeyError
        with suppress(KeyError), main.thread("t").step() as step:
            step.defer("email", "of a failed step")
            raise KeyError
        with suppress(KeyError), main.attempt() as fork:
            fork.defer("email", "of a failed attempt")
            raise KeyError
        start = main.head
        main.defer("email", "reset")
        main.reset(start)
        with main.thread("t").step() as step:
            step.defer("email", number)
        assert waiting(main, "thread_id") == [("t",)]
        assert drained(db) == [number]


def test_a_reset_does_not_deliver_it_again(db, main):
    main.defer("email", 1)
    queued = main.head
    assert drained(db) == [1]
    main.reset(queued)
    assert (waiting(main), drained(db), waiting(main)) == ([("1", "done")], [], [])


def test_reverting_the_first_keeps_the_others(db, main):
    with main.transaction() as transaction:
        transaction.defer("email", 1)
    first = main.head
    main.defer("email", 2)
    main.revert(first)
    assert drained(db) == [2]


@pytest.mark.parametrize("has_table", [False, True])
def test_the_order_is_that_of_arrival(db, main, has_table):
    if has_table:
        main.defer("email", "first")
    large, small, late = (main.fork() for _ in range(3))
    late.defer("email", "late")
    with large.transaction() as transaction:
        for number in range(300):
            transaction.defer("email", number)
    small.defer("email", "small")
    main.defer("email", "direct")
    assert drained(db) == ["first"] * has_table + ["direct"]
    main.defer("email", "waiting")
    main.merge_all([small, large])
    late.refresh()
    main.defer("email", "meanwhile")
    late.merge()
    assert drained(db) == ["waiting", "small", *range(300), "meanwhile", "late"]


def test_one_that_was_not_done_is_tried_again_and_holds_up_the_rest(db, main, caplog):
    main.defer("email", 1)
    main.defer("email", 2)
    main.defer("sms", 3)
    [(key,), _, _] = waiting(main, "key")
    refuses = failing(ConnectionRefusedError("ann@example.com"))
    for _ in range(3):
        report = db.deliver("email", refuses, not_done=ConnectionRefusedError, backoff=0)
        assert report == DeliveryReport(0, key, False)
    assert waiting(main, "status, failures, error")[:2] == [
        ("retrying", 3, "ConnectionRefusedError"),
        ("pending", 0, None),
    ]
    assert "ann@example.com" in caplog.text
    assert drained(db, "sms") == [3]
    assert drained(db) == [1, 2]


def test_the_pause_doubles_and_is_kept_by_every_worker(db, main):
    main.defer("email", 1)
    for _ in range(3):
        db.deliver("email", failing(NotDone()), backoff=0)
    db.deliver("email", failing(NotDone()), backoff=30)
    [(key, seconds)] = waiting(main, "key, unixepoch(retry_at) - unixepoch()")
    assert 120 < seconds <= 241
    assert db.deliver("email", pytest.fail, backoff=0) == DeliveryReport(0, key, False)
    main.execute("delete from anabranch_deferred")
    main.defer("email", 2)
    assert drained(db) == [2]


@pytest.mark.parametrize(
    ("settle", "expected"),
    [
        (lambda db, key: db.resolve(key, None), [2]),
        (lambda db, key: db.forget(key), [1, 2]),
    ],
)
def test_an_unknown_outcome_waits_to_be_settled(db, main, caplog, settle, expected):
    main.defer("email", 1)
    main.defer("email", 2)
    report = db.deliver("email", failing(TimeoutError()))
    assert (report.delivered, report.is_unknown) == (0, True)
    assert db.deliver("email", pytest.fail) == report
    assert waiting(main, "key, status, error")[0] == (report.stopped_at, "unknown", "TimeoutError")
    assert "settle it" in caplog.text
    settle(db, report.stopped_at)
    assert drained(db) == expected


def test_a_receiver_that_honours_the_key_gets_the_same_again(db, main):
    main.defer("email", 1)
    keys = []

    def handler(key, payload):
        keys.append(key)
        if len(keys) == 1:
            raise TimeoutError

    for delivered in (0, 1):
        assert db.deliver("email", handler, retry=True, backoff=0).delivered == delivered
    assert keys == [keys[0]] * 2


def test_a_follower_waits_for_effects_and_outlasts_failures(db, main):
    seen, has_failed = [], threading.Event()

    def handler(key, payload):
        seen.append(payload)
        if payload == "stop":
            raise SystemExit
        if len(seen) < 3:
            has_failed.set()
            raise NotDone

    with ThreadPoolExecutor() as pool:
        following = pool.submit(db.deliver, "email", handler, follow=True, backoff=0.001)
        main.defer("email", 1)
        has_failed.wait()
        main.defer("email", "stop")
        assert isinstance(following.exception(), SystemExit)
    assert seen == [1, 1, 1, "stop"]


def test_several_workers_keep_the_order(db, main, spawn, tmp_path):
    with main.transaction() as transaction:
        for number in range(40):
            transaction.defer("email", number)
    code = """
        def send(key, payload):
            with open(args[0], "a") as sent:
                print(payload, file=sent)
        print(anabranch.open(path).deliver("email", send).delivered)
    """
    workers = [spawn(code, tmp_path / "sent") for _ in range(3)]
    assert sum(int(worker.stdout.read()) for worker in workers) == 40
    assert (tmp_path / "sent").read_text().split() == [*map(str, range(40))]


async def test_async_handlers(db, main):
    sent, started = [], asyncio.Event()

    async def send(key, payload):
        if payload == "hangs":
            started.set()
            await asyncio.sleep(60)
        sent.append(payload)

    await main.adefer("email", 1)
    assert (await db.adeliver("email", send)).delivered == 1
    await main.adefer("email", "hangs")
    following = asyncio.create_task(db.adeliver("email", send, follow=True))
    await started.wait()
    following.cancel()
    assert (await db.adeliver("email", send)).is_unknown
    assert sent == [1]


def test_bad_calls(db, main):
    async def send(key, payload):
        pytest.fail("it was not awaited")

    for queue, payload in [("", 1), ("a/b", 1), (5, 1), ("q", Decimal(1)), ("q", float("nan"))]:
        with pytest.raises(InvalidInput):
            main.defer(queue, payload)
    assert main.execute("select name from sqlite_schema").rows == []
    main.defer("email", 1)
    for handler, options in [(5, {}), (send, {}), (print, {"not_done": "KeyError"})]:
        with pytest.raises(InvalidInput):
            db.deliver("email", handler, **options)
    assert not db.deliver("email", lambda *both: send(*both), backoff=0).is_unknown
    for selfish in (lambda key, _: db.once(key, str), lambda *_: db.deliver("email", print)):
        db.deliver("email", selfish, not_done=InvalidInput, backoff=0)
    assert waiting(main, "failures, error") == [(3, "InvalidInput")]


def test_a_role_needs_only_the_table_and_a_protection_does_not_stop_delivery(path):
    with anabranch.open(path) as db:
        db.create_role("agent")
        for privilege in ("read", "fork", "merge"):
            db.grant("agent", privilege)
        db.main.protect()
        with anabranch.open(path, role="agent") as own:
            fork, other = own.main.fork(), own.main.fork()
            fork.defer("email", 1)
            with pytest.raises(PermissionDenied):
                fork.merge()
            db.grant("agent", "write", table="anabranch_deferred")
            other.execute("create table anabranch_deferred (anything)")
            with pytest.raises(PermissionDenied):
                other.merge()
            fork.merge()
            with pytest.raises(PermissionDenied):
                own.deliver("email", pytest.fail)
        assert drained(db) == [1]


WORK = """
    import ctypes
    db = anabranch.open(path)
    ctypes.CDLL(None).kill_at_edge(int(args[0]))
    for name in ("a", "dropped", "b"):
        fork = db.main.fork()
        with fork.transaction() as transaction:
            transaction.execute("insert into loans values (?)", [name])
            transaction.defer("email", name)
        if name != "dropped":
            fork.merge()
    db.deliver("email", lambda key, name: print(name))
"""


@pytest.mark.linux_only("LD_PRELOAD")
def test_killed_at_every_step_it_is_delivered_once_or_reported(path, spawn, killer):
    outcomes = set()
    for edge in itertools.count(1):
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink()
        with anabranch.open(path) as db:
            db.main.execute("create table loans (name primary key)")
        worker = spawn(WORK, edge, within=["env", f"LD_PRELOAD={killer}"])
        sent, unknown = worker.stdout.read().split(), []
        with anabranch.open(path) as db:
            while key := db.deliver("email", lambda _, it, sent=sent: sent.append(it)).stopped_at:
                unknown.append(waiting(db.main, "payload ->> '$'")[0][0])
                db.resolve(key, None)
            published = [name for (name,) in db.main.execute("select name from loans order by 1")]
        assert sent == [name for name in published if name in sent]
        assert {*sent, *unknown} == {*published}
        outcomes.add((len(sent), len(unknown)))
        if worker.wait() != -signal.SIGKILL:
            break
    assert outcomes == {(0, 0), (1, 0), (1, 1), (2, 1), (2, 0)}


async def test_a_function_that_yields_is_refused(db):
    def streaming(*_):
        yield

    async def astreaming(*_):
        yield

    db.main.defer("email", "ann")
    for call in (db.deliver, db.once):
        with pytest.raises(InvalidInput, match="yield"):
            call("email", streaming)
    for acall in (db.adeliver, db.aonce):
        with pytest.raises(InvalidInput, match="yield"):
            await acall("email", astreaming)
    assert (drained(db), db.once("email", len)) == (["ann"], 5)
