"""One node of the fault test. It prints each operation before it starts, and how it ended."""

import contextlib
import itertools
import random
import sys

import anabranch

ACCOUNTS, OPENING_BALANCE = 10, 1000
SCHEMA = f"""
    create table accounts (id integer primary key, balance integer not null);
    create table transfers (id integer primary key, op text, payer, payee, amount);
    with recursive n(i) as (select 0 union all select i + 1 from n limit {ACCOUNTS})
    insert into accounts select i, {OPENING_BALANCE} from n;
"""
MOVE = "update accounts set balance = balance + ? where id = ?"


def pay(sql, op):
    (payer, payee), amount = random.sample(range(ACCOUNTS), 2), random.randint(1, 50)
    sql.execute(MOVE, [-amount, payer])
    sql.execute(MOVE, [amount, payee])
    sql.execute("insert into transfers values (null, ?, ?, ?, ?)", [op, payer, payee, amount])


def transfer(db, op):
    with db.main.transaction() as sql:
        pay(sql, op)


def step(db, op):
    with db.main.thread(f"teller-{random.randrange(2)}").step() as sql:
        pay(sql, op)
        sql.state["ops"] = [*sql.state.get("ops", []), op]


def merge(db, op):
    fork = db.main.fork(op)
    with fork.transaction() as sql:
        pay(sql, op)
    fork.merge()
    with contextlib.suppress(anabranch.Error):
        fork.discard()


def fork(db, op):
    db.main.fork(op).execute("create table mine as select ? as op", [op])


def collect(db, _):
    db.gc()


def work(url, node):
    random.seed(node)
    with anabranch.open(url, timeout=3) as db:
        for number in itertools.count():
            [action] = random.choices([transfer, step, merge, fork, collect], [10, 10, 6, 2, 1])
            op = f"{action.__name__}-{node}-{number}"
            print(op, "started", flush=True)
            try:
                action(db, op)
            except anabranch.Error as error:
                print(op, type(error).__name__, repr(str(error)), flush=True)
            else:
                print(op, "done", flush=True)


if __name__ == "__main__":
    work(*sys.argv[1:])
