from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

import anabranch
from anabranch import MergeConflict
from support.write_back_stages import at_stage

from .conftest import forked

SUM = "select sum(amount) from ledger where account = 1"
WRITERS = {
    "ann": "update accounts set note = 'x' where id = 1",
    "bob": "update accounts set note = 'x' where id = 2",
    "new": "insert into accounts (owner) values ('cy')",
}


@pytest.mark.parametrize(
    ("dialect", "sql", "params", "blocked"),
    [
        ("sqlite", "select 1", (), ""),
        ("sqlite", "select ?, owner from accounts where id = ?", (2, 1), "ann"),
        ("sqlite", "select * from accounts a where a.id in (:a, 2)", {"a": 1}, "ann bob"),
        ("sqlite", "update accounts set balance = 0 where id = 2 and balance > 0", (), "bob"),
        ("sqlite", "select * from accounts where id = 1 or id = 2", (), "ann bob new"),
        ("sqlite", "select * from accounts where id = 3", (), "ann bob new"),
        ("sqlite", "select (select count(*) from accounts) from accounts where id = 1", (), "all"),
        ("postgres", "select owner from accounts where id = %s for update", (1,), "ann"),
        ("postgres", "update accounts set balance = balance - 1 where id = %s", (2,), "bob"),
    ],
)
def test_rows_found_by_key_are_locked_and_otherwise_the_table(
    production, dialect, sql, params, blocked
):
    fork = production.follow().fork()
    with fork.connect(dialect=dialect) as connection:
        cursor = connection.execute(sql, params)
        assert cursor.description is None or len(cursor.fetchall()) < 3
        connection.execute("insert into ledger (account, amount) values (1, 5)")
        connection.commit()
    found = []

    def look():
        found.extend(name for name, write in WRITERS.items() if not production.can(write))
        found.extend([] if production.can("select * from accounts") else ["readers"])

    at_stage(production.proxy, "writing", look, lose=False)
    fork.merge()
    assert " ".join(found) == blocked.replace("all", "ann bob new")


@pytest.mark.parametrize(
    ("read", "theirs"),
    [
        (SUM, "insert into ledger (account, amount) values (1, -80)"),
        ("select balance from accounts where id = 1", "update accounts set balance = 20"),
    ],
)
def test_what_production_commits_just_before_the_locks_is_seen(production, read, theirs):
    fork = forked(production.follow(), read, "insert into ledger (account, amount) values (1, -81)")
    at_stage(production.proxy, "locking", lambda: production(theirs), lose=False)
    with pytest.raises(MergeConflict, match="stale"):
        fork.merge()
    assert production.both("select count(*) from ledger where amount = -81") == [(0,)]


def test_a_child_that_production_adds_is_not_deleted_unseen(production):
    main = production.follow("""create table p (id int primary key);
        create table c (id int primary key, p int references p on delete cascade);
        insert into p values (1)""")
    fork = forked(main, "delete from p where id = 1")
    at_stage(
        production.proxy, "locking", lambda: production("insert into c values (1, 1)"), lose=False
    )
    with pytest.raises(MergeConflict):
        fork.merge(stale="ignore")
    assert production.both("select * from c") == [(1, 1)]


def test_a_merge_gives_way_to_a_lock_that_lasts(production):
    name = forked(production.follow(), "update accounts set balance = 1 where id = 1").name
    with psycopg.connect(production.url) as other:
        other.execute(WRITERS["ann"])
        with (
            anabranch.open(production.path, timeout=0.3) as db,
            pytest.raises(anabranch.Busy, match="nothing was merged"),
        ):
            db.branch(name).merge()
    production.db.branch(name).merge()
    assert production.both("select balance, note from accounts where id = 1") == [(1, "x")]


def test_a_merge_that_hangs_loses_its_locks_and_starts_over(production):
    fork = forked(production.follow(), "update accounts set balance = 1 where id = 1")
    at_stage(production.proxy, "written", lambda: production(WRITERS["ann"]), lose=False)
    fork.merge()
    assert production.both("select balance, note from accounts where id = 1") == [(1, "x")]


def test_a_check_runs_without_locks_and_again_if_what_it_read_changes(production):
    fork = forked(production.follow(), "insert into ledger (account, amount) values (1, -80)")
    sums = []

    def is_covered(data):
        assert production.can("lock accounts, ledger")
        sums.append(data.execute(SUM).rows[0][0])
        production("insert into ledger (account, amount) values (1, -80)")
        return sums[-1] >= 0

    with pytest.raises(anabranch.Error, match="check"):
        fork.merge(check=is_covered)
    assert sums == [20, -60]


def test_a_check_is_not_repeated_for_changes_that_it_would_not_see(production):
    fork = forked(production.follow(), "insert into ledger (account, amount) values (1, -80)")
    sums = []

    def look(data):
        sums.append(data.execute(SUM).rows[0][0])
        production("insert into ledger (account, amount) values (2, 1)")

    fork.merge(check=look)
    assert sums == [20]
    assert production.both("select sum(amount) from ledger") == [(21,)]


def test_a_resolver_runs_without_locks(production):
    fork = forked(production.follow(), "update accounts set balance = 70 where id = 1")
    production("update accounts set balance = 50 where id = 1")
    asked = []

    def resolve(conflict):
        assert production.can("lock accounts")
        asked.append(conflict.target)
        production("update accounts set balance = 40 where id = 1")
        return conflict.target - 30

    fork.merge(on_conflict=resolve)
    assert asked == [50, 40]
    assert production.both("select balance from accounts where id = 1") == [(10,)]


@pytest.mark.parametrize(
    "lock",
    [
        "select from accounts where id = 1 for update",
        "update accounts set note = 'busy' where id = 1",
        "select from ledger where id = 1 for update",
        "lock ledger in share row exclusive mode",
    ],
)
def test_a_ledger_that_both_sides_draw_on_stays_above_zero(production, lock):
    main = production.follow()
    draw = "insert into ledger (account, amount) values (1, -100)"

    def theirs():
        with psycopg.connect(production.url) as connection:
            connection.execute(lock)
            if connection.execute(SUM).fetchone()[0] >= 100:
                connection.execute("select pg_sleep(random() / 20)")
                connection.execute(draw)

    for _ in range(4):
        fork = forked(main, SUM, draw)
        with ThreadPoolExecutor() as pool:
            other = pool.submit(theirs)
            with suppress(MergeConflict):
                fork.merge()
            other.result()
        assert production(SUM) == [(0,)]
        forked(main, "insert into ledger (account, amount) values (1, 100)").merge()


def test_merges_at_once_all_land_and_one_fork_lands_once(production):
    main = production.follow()
    main.executescript(
        "create table tally (id integer primary key, n); insert into tally values (1, 0)"
    )
    shared = forked(main, "insert into ledger (account, amount) values (2, 1)")

    def work(_):
        shared.merge()
        for _ in range(3):
            with main.attempt() as fork:
                fork.execute("update accounts set balance = balance + 1 where id = 1")
                fork.execute("update tally set n = n + 1")
            with main.attempt() as fork:
                fork.execute("update tally set n = n + 1")

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))
    assert production.both("select balance from accounts where id = 1") == [(109,)]
    assert production.both("select count(*) from ledger") == [(2,)]
    assert main.execute("select n from tally").rows == [(18,)]
