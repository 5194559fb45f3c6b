"""The Python API over a connection that breaks."""

import os
import random
import signal
import threading
import time

import pytest

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore
from support.prose import Prose
from support.proxy import Proxy

from ..saver.graphs import config, contents, echo
from .clients import PATIENCE_SECONDS, eventually


@pytest.fixture
def server(serve, request):
    return serve("--reconnect-timeout", getattr(request, "param", "1h"))


def reconnect_timeout(duration):
    return pytest.mark.parametrize("server", [duration], indirect=True)


@pytest.fixture
def proxy(server):
    with Proxy(server.http_port) as started:
        yield started


@pytest.fixture
def db(server, proxy):
    url = f"http://127.0.0.1:{proxy.port}"
    with anabranch.open(url, token=server.token, timeout=PATIENCE_SECONDS) as opened:
        opened.main.executescript("create table log (n); create table total as select 0 as n")
        yield opened


def logged(branch):
    return [n for (n,) in branch.execute("select n from log order by rowid").rows]


def test_a_connection_that_drops_between_two_calls_is_made_again(db, proxy):
    graph = echo(AnabranchSaver(db))
    graph.invoke({"messages": ["a"]}, config())
    proxy.cut()
    graph.invoke({"messages": ["b"]}, config())
    proxy.cut()
    assert contents(graph.get_state(config()).values) == ["a", "re: a", "b", "re: b"]
    assert len(list(graph.get_state_history(config()))) == 6


@pytest.mark.parametrize("direction", ["request", "reply"])
def test_a_write_that_is_sent_again_happens_once(db, proxy, direction):
    def losing(call, *arguments):
        losses = proxy.losses
        proxy.lose_next(direction)
        result = call(*arguments)
        assert proxy.losses == losses + 1
        return result

    main = db.main
    assert losing(main.execute, "insert into log values (1) returning rowid").rows == [(1,)]
    losing(main.executescript, "insert into log values (2)")
    fork = losing(main.fork, "try")
    fork.execute("insert into log values (3)")
    assert losing(fork.merge).counts["log"].inserted == 1
    losing(main.revert, main.head)
    losing(fork.discard)
    with main.transaction() as tx:
        losing(tx.execute, "insert into log values (4)")
        proxy.lose_next(direction)
    assert losing(db.once, "charge", lambda _: main.execute("insert into log values (5)").rowcount)
    thread = main.thread("t")
    losing(thread.save, {"step": 1})
    assert logged(main) == [1, 2, 4, 5]
    assert len(thread.history()) == 1


@pytest.mark.parametrize("seed", range(2))
def test_many_writers_lose_pieces_at_random(db, proxy, seed):
    chance, graph = random.Random(seed), echo(AnabranchSaver(db))
    failures = []

    def work(name):
        try:
            for turn in range(15):
                db.main.execute("update total set n = n + 1")
                graph.invoke({"messages": [f"{name}{turn}"]}, config(name))
        except Exception as error:
            failures.append(error)

    proxy.loses = lambda *_: chance.random() < 0.04
    workers = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    proxy.loses = lambda *_: False
    assert not failures
    assert proxy.losses > 10
    assert db.main.execute("select n from total").rows == [(60,)]
    for name in "abcd":
        said = contents(graph.get_state(config(name)).values)
        assert said[::2] == [f"{name}{turn}" for turn in range(15)]


def test_only_new_content_travels_though_requests_overtake_each_other(db, proxy):
    prose, graph, traffic = Prose(seed=1), echo(AnabranchSaver(db)), []
    delays = random.Random(1)
    proxy.loses = lambda way, _: way == "request" and time.sleep(delays.choice([0, 0, 0, 0.08]))
    for _ in range(30):
        before = sum(proxy.bytes.values())
        graph.invoke({"messages": [prose.text()]}, config())
        traffic.append(sum(proxy.bytes.values()) - before)
    # By then, the conversation has 60 KB.
    assert max(traffic) < 12_000


def test_a_client_goes_on_after_a_restart(db, server):
    graph, store = echo(AnabranchSaver(db)), AnabranchStore(db)
    graph.invoke({"messages": ["a" * 500]}, config())
    past = db.main.at(db.main.head)
    connection = db.main.connect()
    connection.execute("select 1")
    server.stop()
    starting = threading.Timer(0.2, server.start)
    starting.start()
    graph.invoke({"messages": ["b"]}, config())
    starting.join()
    store.put(("n",), "k", {"v": 1})
    connection.execute("insert into log values (1)")
    connection.commit()
    assert contents(graph.get_state(config()).values)[::2] == ["a" * 500, "b"]
    assert (logged(past), logged(db.main)) == ([], [1])


def test_a_transaction_does_not_outlive_its_server(db, server):
    connection = db.main.connect()
    connection.execute("insert into log values (1)")
    server.process.kill()
    server.stop()
    server.start()
    with pytest.raises(anabranch.Busy, match="not committed is undone"):
        connection.execute("insert into log values (2)")
    connection.rollback()
    connection.execute("insert into log values (3)")
    connection.commit()
    assert logged(db.main) == [3]


def test_a_write_whose_reply_dies_with_the_server_is_not_sent_again(db, server, proxy):
    def crash(direction, _):
        if direction == "reply":
            proxy.loses = lambda *_: False
            server.process.kill()
            server.stop()
            server.start()
        return direction == "reply"

    proxy.loses = crash
    with pytest.raises(anabranch.UnknownOutcome, match="look for it"):
        db.main.execute("insert into log values (1)")
    assert logged(db.main) == [1]


def test_a_server_that_stays_away_is_reported(server):
    with server.open(timeout=1) as db:
        server.stop()
        with pytest.raises(anabranch.Busy, match=f"cannot reach the server at {server.url}"):
            db.main.execute("create table t (a)")


@reconnect_timeout("4s")
def test_a_lock_outlasts_a_short_break(db, server, proxy):
    with AnabranchSaver(db).lock("t"), server.open() as other:
        proxy.cut()
        time.sleep(4.5)
        with pytest.raises(anabranch.Busy), AnabranchSaver(other).lock("t", wait=0):
            pass


@reconnect_timeout("300ms")
def test_a_run_that_has_lost_its_lock_to_another_stops(db, server, proxy):
    saver = AnabranchSaver(db)
    with saver.lock("t"), server.open() as other:
        proxy.loses = lambda *_: True
        proxy.cut()
        with AnabranchSaver(other).lock("t", wait=10):
            proxy.loses = lambda *_: False
            with pytest.raises(anabranch.Busy, match="lock was lost"):
                echo(saver).invoke({"messages": ["a"]}, config())
    assert saver.get_tuple(config()) is None


@reconnect_timeout("300ms")
def test_a_client_that_is_cut_off_loses_its_transaction(db, server, proxy):
    connection = db.main.connect()
    connection.execute("insert into log values (1)")
    proxy.loses = lambda *_: True
    proxy.cut()
    with server.open() as other:
        other.main.execute("insert into log values (2)")
    proxy.loses = lambda *_: False
    with pytest.raises(anabranch.Busy, match="not committed is undone"):
        connection.commit()
    assert eventually(lambda: logged(db.main)) == [2]


def test_a_server_that_hangs_is_given_up(serve):
    server = serve()
    with server.open(timeout=1) as db:
        server.process.send_signal(signal.SIGSTOP)
        # Until one thread has taken the signal, the others go on answering.
        os.waitpid(server.process.pid, os.WUNTRACED)
        try:
            with pytest.raises(anabranch.Busy):
                db.main.execute("select 1")
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert db.main.execute("select 1").rows == [(1,)]
