"""Many writers on one branch: what waits for what, beside PostgreSQL and our other writers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import anabranch

from .clients import new_branch
from .interleaving import WAITS, Clients
from .twins import emptied

SCHEMA = """
create table parents (id int primary key, email text, n int not null default 0);
create unique index on parents (lower(email));
create table children (
    id int primary key,
    parent int references parents on delete cascade,
    sibling int references children
);
create table keepers (id int primary key, parent int references parents);
create table later (id int primary key,
    parent int references parents deferrable initially deferred);
create table jobs (id serial primary key, worker int);
create table bag (n int);
insert into parents (id, email) values (1, 'ann'), (2, 'bob'), (3, 'cy');
insert into children values (1, 1, null), (2, 1, null);
insert into keepers values (1, 3);
insert into jobs values (1, null), (2, null), (3, null);
insert into bag values (1), (1), (2)
"""
TABLES = ["parents", "children", "keepers", "later", "jobs", "bag"]
TAKE_A_JOB = """update jobs set worker = {} where id in
    (select id from jobs where worker is null order by id limit 1 for update skip locked)
    returning id"""

# Each step is a client and its statement. All three begin a transaction first.
SCRIPTS = {
    "a key under an expression waits": [
        (0, "insert into parents values (4, 'Dee')"),
        (1, "insert into parents values (5, 'DEE')"),
        (0, "commit"),
    ],
    "a key that is being deleted waits": [
        (0, "delete from parents where id = 2"),
        (1, "insert into parents values (2, 'new')"),
        (2, "insert into parents values (6, 'BOB')"),
        (0, "commit"),
    ],
    "a parent waits for a new child": [
        (0, "insert into keepers values (2, 2)"),
        (1, "update parents set n = 1 where id = 2"),
        (1, "delete from parents where id = 2"),
        (0, "commit"),
    ],
    "a parent waits for its last child to go": [
        (0, "delete from keepers"),
        (1, "delete from parents where id = 3"),
        (0, "commit"),
    ],
    "a cascade takes a child that came meanwhile": [
        (0, "insert into children values (3, 1, null)"),
        (1, "delete from parents where id = 1"),
        (0, "commit"),
        (2, "update parents set n = 5 where id = 2"),
        (2, "commit"),
    ],
    "a child before its parent is made again": [
        (0, "insert into children values (5, 2, 6), (6, 2, 7), (7, 2, null)"),
        (1, "insert into children values (8, 2, null)"),
        (1, "commit"),
        (0, "select count(*) from children"),
    ],
    "a deferred key is checked at the commit": [
        (0, "insert into later values (1, 9), (2, 2)"),
        (1, "insert into later values (3, 8)"),
        (2, "select id from parents where id = 2 for update"),
        (2, "insert into parents values (8, 'x')"),
        (2, "commit"),
        (1, "commit"),
    ],
    "rows without a key": [
        (0, "insert into bag values (7)"),
        (1, "insert into bag values (8)"),
        (1, "commit"),
        (0, "update bag set n = n + 10 where n <> 8"),
        (2, "delete from bag where n = 2"),
        (0, "commit"),
    ],
    "a bare delete locks its rows, and outlasts another's commit": [
        (0, "delete from bag"),
        (0, "delete from jobs"),
        (1, "update parents set n = 1"),
        (1, "commit"),
        (0, "insert into jobs values (1, 5)"),
        (2, "update jobs set worker = 2 where id = 2"),
        (0, "commit"),
    ],
    "a copy of a whole table outlasts another's commit": [
        (0, "insert into later select * from keepers"),
        (1, "update parents set n = 1 where id = 1"),
        (1, "commit"),
    ],
    "workers take different jobs": [(it, TAKE_A_JOB.format(it)) for it in [0, 1, 2, 0]],
    "a session's advisory lock is counted, and outlasts a rollback": [
        (0, "select pg_advisory_lock(7), pg_advisory_lock(7), pg_advisory_lock_shared(8)"),
        (0, "rollback"),
        (1, "select pg_try_advisory_lock_shared(8), pg_try_advisory_lock(8)"),
        (1, "select pg_advisory_lock(7)"),
        (0, "select pg_advisory_unlock(7), pg_advisory_unlock(9)"),
        (0, "select pg_advisory_unlock_all()"),
    ],
    "a savepoint frees what came after it": [
        (0, "update parents set n = 1 where id = 1"),
        (0, "savepoint s"),
        (0, "update parents set n = 1 where id = 2"),
        (2, "update parents set n = 3 where id = 3"),
        (2, "commit"),
        (0, "select sum(n) from parents"),
        (1, "update parents set n = n + 2 where id = 2"),
        (0, "rollback to s"),
        (0, "select sum(n) from parents"),
    ],
    "a join locks the tables that are named": [
        (
            0,
            "select 1 from keepers k join parents p on p.id = k.parent, jobs for update of k, jobs",
        ),
        (1, "select id from parents where id = 3 for update nowait"),
        (1, "select id from jobs where id = 2 for share nowait"),
        (2, "select 1 from parents for update of nothing"),
    ],
    "only the rows that are returned are locked": [
        (0, "select id from parents order by email desc limit 1 for update"),
        (1, "select id from parents order by id for update skip locked"),
    ],
    "a change of the schema waits for the writers": [
        (0, "update parents set n = 1 where id = 1"),
        (1, "update parents set n = 2 where id = 2"),
        (1, "alter table parents add column more int default 3"),
        (0, "commit"),
        (1, "select * from parents order by id"),
    ],
    "a temporary table is kept while others commit": [
        (1, "update parents set n = 1"),
        (0, "create temp table mine (n int)"),
        (0, "insert into mine values (1), (2)"),
        (0, "delete from mine where n = 1"),
        (1, "update parents set n = 2"),
        (1, "commit"),
        (0, "select sum(parents.n), sum(mine.n) from parents, mine"),
        (2, "update parents set n = 3"),
        (0, "drop table mine"),
        (0, "create temp table mine as select n + 1 as m from parents"),
        (2, "commit"),
        (0, "insert into bag select sum(m + n) from mine, parents"),
    ],
}


def play(url, script, options=""):
    with Clients(url, 3, options) as clients:
        clients.observer.execute(SCHEMA)
        answers = [clients.run(client, sql) for client, sql in [(it, "begin") for it in range(3)]]
        answers += [clients.run(client, sql) for client, sql in script]
        answers += [clients.run(client, "commit") for client in range(3)]
        return answers + [clients.run(0, f"select * from {it} order by 1") for it in TABLES]


@pytest.mark.parametrize("name", SCRIPTS)
def test_locks_behave_as_in_postgresql(url, twin_url, name):
    wanted = play(emptied(twin_url), SCRIPTS[name], "-c deadlock_timeout=1")
    assert play(url, SCRIPTS[name]) == wanted


@pytest.fixture
def clients(url):
    with Clients(url, 3) as clients:
        clients.observer.execute(SCHEMA)
        yield clients


@pytest.mark.parametrize(
    "first", ["update parents set n = 1 where id = 1", "select pg_advisory_xact_lock(1, 2)"]
)
def test_whoever_would_close_a_deadlock_is_refused(clients, first):
    second = "update parents set n = 2 where id = 2"
    for client, sql in (0, first), (1, second):
        clients.run(client, f"begin; {sql}")
    assert clients.run(0, second) == {0: WAITS}
    assert clients.run(1, first) == {1: "40P01", 0: "UPDATE 1"}


def test_serializable_refuses_write_skew_and_allows_separate_rows(clients):
    withdraw = "update parents set n = n - 80 where id = {} and (select sum(n) from parents) >= 80"
    clients.run(0, "update parents set n = 50 where id < 3")
    for sql, second in [(withdraw, "40001"), ("update parents set n = 1 where id = {}", "COMMIT")]:
        for client in 0, 1:
            clients.run(client, "begin isolation level serializable")
            assert clients.run(client, sql.format(client + 1)) == {client: "UPDATE 1"}
            clients.run(client, "insert into jobs (worker) values (1) returning id")
        assert [clients.run(it, "commit")[it] for it in (0, 1)] == ["COMMIT", second]


def test_a_client_that_leaves_frees_its_locks(clients):
    clients.run(0, "select pg_advisory_lock(1)")
    clients.run(0, "begin")
    clients.run(0, "update parents set n = 1 where id = 1")
    waiting = {1: "update parents set n = n + 2 where id = 1", 2: "select pg_advisory_lock(1)"}
    assert [clients.run(*it)[it[0]] for it in waiting.items()] == [WAITS, WAITS]
    clients.clients[0].close()
    for client in waiting:
        list(iter(clients.clients[client].pgconn.get_result, None))
    assert clients.observer.execute("select n from parents where id = 1").fetchone() == (2,)


def test_a_wait_ends_at_the_lock_timeout(clients):
    clients.run(0, "begin")
    clients.run(0, "update parents set n = 1 where id = 1")
    clients.observer.execute("set lock_timeout = '20ms'")
    with pytest.raises(psycopg.errors.LockNotAvailable, match='a row of table "parents"'):
        clients.observer.execute("update parents set n = 2")
    assert clients.run(1, "update parents set n = 3 where id = 2") == {1: "UPDATE 1"}


def test_too_many_advisory_locks_are_refused(conn):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="10000 advisory locks"):
        conn.execute("select count(pg_advisory_xact_lock(n)) from generate_series(1, 10001) n")


def test_a_large_transaction_takes_the_whole_branch(clients):
    clients.run(0, "create table files (content text)")
    for client in 0, 1:
        clients.run(client, "begin")
        clients.run(client, f"update parents set n = 1 where id = {client + 1}")
    large = "insert into files select repeat('x', 1 << 20) from generate_series(1, 37)"
    assert clients.run(0, large) == {0: WAITS}
    assert clients.run(1, "commit") == {0: "INSERT 0 37", 1: "COMMIT"}
    assert clients.run(1, "insert into bag values (5)") == {1: WAITS}
    assert clients.run(0, "commit") == {0: "COMMIT", 1: "INSERT 0 1"}
    assert clients.run(0, "select sum(n), (select count(*) from files) from parents") == {
        0: ["2,37"]
    }


def test_merges_and_sqlite_statements_wait_only_for_their_rows(server):

    with server.open(timeout=0.1) as db, Clients(server.postgres_url("main"), 1) as clients:
        clients.observer.execute(SCHEMA)
        same, other = db.main.fork(), db.main.fork()
        same.execute("update parents set email = 'an' where id = 1")
        other.execute("update parents set n = 2 where id = 2")
        clients.run(0, "begin")
        clients.run(0, "update parents set n = 1 where id = 1")
        other.merge()
        db.main.execute("update parents set n = 3 where id = 3")
        for write in same.merge, lambda: db.main.execute("delete from parents where id = 1"):
            with pytest.raises(anabranch.Busy, match='a row of table "parents"'):
                write()
        assert clients.run(0, "select sum(n) from parents") == {0: ["6"]}
        assert clients.run(0, "commit") == {0: "COMMIT"}
        same.merge()
        assert clients.run(0, "select email, n from parents where id = 1") == {0: ["an,1"]}


def test_a_clash_with_another_process_fails_the_commit(server, path):
    with anabranch.open(path) as db, Clients(server.postgres_url("main"), 2) as clients:
        clients.observer.execute(SCHEMA)
        for client in 0, 1:
            clients.run(client, "begin")
            clients.run(client, f"update parents set n = n + 1 where id = {client + 1}")
        db.main.execute("update parents set n = 10 where id = 1")
        assert [clients.run(it, "commit")[it] for it in (0, 1)] == ["40001", "COMMIT"]
        assert clients.run(0, "select n from parents order by id") == {0: ["10", "1", "0"]}


def test_what_a_trigger_did_is_kept_and_not_done_again(shared, branch_name, clients):
    with shared.open() as db:
        db.branch(branch_name).execute(
            "create trigger note after update on parents begin insert into bag values (new.n); end"
        )
    for client in 0, 1:
        clients.run(client, "begin")
        clients.run(client, f"update parents set n = {client + 10} where id = {client + 1}")
    assert [clients.run(it, "commit")[it] for it in (0, 1)] == ["COMMIT", "COMMIT"]
    assert clients.run(0, "select n from bag where n > 5 order by n") == {0: ["10", "11"]}


def test_concurrent_transactions_on_a_fork_merge(shared, branch_name, clients):
    fork = f"{branch_name}_fork"
    clients.observer.execute(f'create database "{fork}" template "{branch_name}"')
    with Clients(shared.postgres_url(fork), 2) as workers:
        workers.run(0, "begin; insert into bag values (9); select sum(n) from parents where id < 2")
        workers.run(1, "update parents set n = n + 10 where id = 1")
        workers.run(0, "commit")
        for client in 0, 1:
            workers.run(client, "begin")
            workers.run(client, "insert into jobs (worker) values (9) returning id")
            workers.run(client, "update parents set n = n + 1 where id = 1 returning n")
        assert workers.run(0, "commit") == {0: "COMMIT", 1: ["12"]}
        workers.run(1, "commit")
    clients.run(0, "update parents set n = 7 where id = 2")
    clients.observer.execute("select anabranch_merge(%s)", [fork])
    totals = "select (select sum(n) from parents), (select count(*) from jobs)"
    assert clients.run(0, totals) == {0: ["19,5"]}


@pytest.mark.parametrize("level", ["read committed", "repeatable read", "serializable"])
def test_transfers_at_full_speed_lose_nothing(shared, level):
    url, workers, transfers = shared.postgres_url(new_branch(shared)), 6, 25
    start = threading.Barrier(workers)
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute(
            "create table accounts (id int primary key, balance int);"
            "create table moves (id serial primary key, source int references accounts,"
            " target int);"
            "insert into accounts select n, 0 from generate_series(0, 4) n"
        )

        def work(worker):
            with psycopg.connect(url, autocommit=True) as own:
                own.execute(f"set default_transaction_isolation = '{level}'")
                start.wait()
                for turn in range(transfers):
                    while not transfer(own, (worker + turn) % 5, (worker * turn + 1) % 5):
                        pass

        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(work, range(workers)))
        wrong = """select count(*) from accounts where balance <>
            (select count(*) from moves where target = accounts.id)
            - (select count(*) from moves where source = accounts.id)"""
        assert conn.execute(wrong).fetchone() == (0,)
        assert conn.execute("select count(*) from moves").fetchone() == (workers * transfers,)


def transfer(conn, source, target):
    try:
        with conn.transaction():
            select = "select balance from accounts where id = %s for no key update"
            [balance] = conn.execute(select, [source]).fetchone()
            conn.execute("update accounts set balance = %s where id = %s", [balance - 1, source])
            conn.execute("update accounts set balance = balance + 1 where id = %s", [target])
            conn.execute("insert into moves (source, target) values (%s, %s)", [source, target])
    except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
        return False
    return True


def deposit(conn, account):
    with conn.transaction():
        conn.execute("update accounts set balance = balance + 1 where id = %s", [account])
        insert = "insert into deposits (account) values (%s) returning id"
        return conn.execute(insert, [account]).fetchone()[0]


DEPOSITS = """create table accounts (id int primary key, balance int);
    create table deposits (id serial primary key, account int);
    insert into accounts select n, 0 from generate_series(0, 8) n"""


def test_transactions_that_commit_together_stay_separate_commits(server):
    with server.open() as db, psycopg.connect(server.postgres_url(), autocommit=True) as idle:
        idle.execute(DEPOSITS)
        start = db.main.log(1)[0]
        # An open transaction makes every other commit go through the group.
        idle.execute("begin; update accounts set balance = 7 where id = 8")

        def work(account):
            with psycopg.connect(server.postgres_url(), autocommit=True) as own:
                return [deposit(own, account) for _ in range(10)]

        with ThreadPoolExecutor(8) as pool:
            ids = [it for made in pool.map(work, range(8)) for it in made]
        idle.execute("rollback")
        *commits, before = db.main.log(81)
        assert before == start
        found = []
        for commit in commits:
            assert (commit.actor, commit.writes) == (start.actor, ["accounts", "deposits"])
            changes = db.main.at(commit.id).diff(commit.parents[0])
            account, row = sorted(changes, key=lambda it: it.table)
            assert account.after["balance"] == account.before["balance"] + 1
            assert account.after["id"] == row.after["account"]
            found.append(row.after["id"])
        assert sorted(found) == sorted(set(ids))
        audited = db.main.execute("select commit_id from system.audit where action = 'write'")
        assert {row[0] for row in audited} >= {commit.id for commit in commits}


def test_a_killed_server_keeps_every_commit_that_it_confirmed(server):
    confirmed, under_way = [], threading.Event()

    def work(account):
        with psycopg.connect(server.postgres_url(), autocommit=True) as own:
            while True:
                confirmed.append(deposit(own, account))
                if len(confirmed) > 200:
                    under_way.set()

    with psycopg.connect(server.postgres_url(), autocommit=True) as conn:
        conn.execute(DEPOSITS)
    with ThreadPoolExecutor(8) as pool:
        workers = [pool.submit(work, account) for account in range(8)]
        try:
            with server.open() as db:
                db.gc()
            assert under_way.wait(120)
        finally:
            server.process.kill()
        for worker in workers:
            assert isinstance(worker.exception(), psycopg.OperationalError)
    with anabranch.open(server.path) as db:
        db.check()
        kept = {row[0] for row in db.main.execute("select id from deposits")}
        assert kept >= set(confirmed)
        assert list(db.main.execute("select sum(balance) from accounts")) == [(len(kept),)]
