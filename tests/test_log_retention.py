"""Old commits leave the log, and everything that walks history still gives the same answers."""

import random
from datetime import UTC, datetime

import pytest
from langgraph.graph import START, MessagesState, StateGraph

import anabranch
from anabranch import NotFound
from anabranch.langgraph import AnabranchSaver

from .lake.reading import eventually


@pytest.fixture
def counter(db, main):
    db.set_retention(history=0, audit=0)
    main.executescript("create table t (id integer primary key, n); insert into t values (1, 0)")
    main.set_merge_rule("t", "n", "sum")
    return main


def add(branch, amount=1, times=1):
    for _ in range(times):
        branch.execute("update t set n = n + ? where id = 1", [amount])


def total(data):
    return data.execute("select n from t where id = 1").rows[0][0]


def test_a_commit_stays_for_as_long_as_the_audit_trail_may_name_it(db, main):
    db.set_retention(history=0)
    main.execute("create table t (id integer primary key, n)")
    for n in range(10):
        main.execute("insert into t values (?, 0)", [n])
    first, then = main.log()[-2].id, main.log()[5].time
    db.gc()
    assert len(main.log()) == 12
    db.set_retention(audit=0)
    db.gc()
    assert len(main.log()) == len(main.lineage()) == 2
    assert main.execute("select count(*) from system.commits").rows == [(2,)]
    for point in first, then:
        with pytest.raises(NotFound, match="expired"):
            main.at(point)
    with pytest.raises(NotFound, match="before the database"):
        main.at(datetime(2020, 1, 1, tzinfo=UTC))
    [blame] = main.blame("t", {"id": 0})
    assert (blame.commit.id, blame.exact) == (main.head, False)


def test_tags_cursors_threads_and_discarded_forks_keep_their_part(db, counter):
    add(counter, times=10)
    counter.tag("kept")
    add(counter, times=10)
    checkpoint = counter.thread("t").save({})
    add(counter, times=10)
    fork = counter.fork("discarded")
    add(fork, 100)
    fork.discard()
    add(counter, times=10)
    counter.changes(since=counter.head, cursor="slow")
    add(counter, times=10)

    def entries():
        db.gc()
        db.check()
        return len(counter.log())

    assert (entries(), total(counter.at("kept"))) == (42, 10)
    db.delete_tag("kept")
    assert (entries(), total(counter.thread("t").fork(at=checkpoint).branch)) == (32, 20)
    db.restore("discarded").merge()
    assert [it.after["n"] for it in counter.changes(cursor="slow")] == [*range(41, 51), 150]


@pytest.mark.parametrize("place", ["file"], indirect=True)
@pytest.mark.parametrize("seed", range(4))
def test_forks_that_overlap_merge_rightly_while_the_log_moves_on(db, counter, path, seed):
    """Another handle collects, so this one has some of the freed commits in its cache."""
    pick, forks, expected = random.Random(seed), {}, set()
    with anabranch.open(path) as collector:
        for number in range(1, 61):
            source = pick.choice([counter, *forks])
            fork = source.fork()
            forks[fork] = forks.get(source, expected) | {number}
            add(fork, 1 << number)
            if len(forks) > 3:
                some = [next(iter(forks)), *pick.sample(list(forks), pick.randrange(3))]
                counter.merge_all(some)
                expected = expected.union(*(forks[it] for it in some))
                assert total(counter) == sum(1 << it for it in expected)
                del forks[some[0]]
                some[0].discard(purge=True)
            if number % 4 == 0:
                collector.gc()
        assert len(collector.main.execute("select * from system.commits").rows) < 60
        collector.backup(path.with_name("copy.db"))
    with anabranch.open(path.with_name("copy.db")) as copy:
        copy.check()


@pytest.mark.parametrize("place", ["file"], indirect=True)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_run_that_outlasts_its_thread_s_tombstone_does_not_bring_it_back(place, durability):
    with anabranch.open(place, timeout=0) as db:
        saver, config = AnabranchSaver(db), {"configurable": {"thread_id": "t"}}

        def has_tombstone():
            probe, key = db.main.fork(), {"checkpoint_ns": "", "checkpoint_id": "1"}
            try:
                AnabranchSaver(probe).put_writes(
                    {"configurable": {"thread_id": "t", **key}}, [("a", 1)], "task"
                )
            except NotFound:
                return True
            finally:
                probe.discard(purge=True)

        def node(state):
            if len(state["messages"]) > 1:
                if durability != "exit":
                    eventually(
                        lambda: (
                            len(saver.get_tuple(config).checkpoint["channel_values"]["messages"])
                            > 1
                        )
                    )
                saver.delete_thread("t")
                db.set_retention(history=0, threads="1s")
                eventually(lambda: db.gc() and not has_tombstone())

        graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(saver)
        graph.invoke({"messages": ["first"]}, config)
        with pytest.raises(NotFound, match="was deleted"):
            graph.invoke({"messages": ["secret"]}, config, durability=durability)
        assert db.main.execute("select * from agent.threads").rows == []
        assert db.main.execute("select * from agent.messages").rows == []
