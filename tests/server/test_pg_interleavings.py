"""Random interleavings of transactions give the answers, waits and errors that PostgreSQL gives."""

import itertools
import os
import random
import re
from collections import Counter

import pytest

from .clients import new_branch
from .interleaving import WAITS, Clients
from .twins import emptied

SEEDS = int(os.environ.get("ANABRANCH_SEEDS", "25"))
CLIENTS, STEPS = 3, 40
SCHEMA = """
create table accounts (id int primary key, code text unique, balance int not null);
create table entries (id int primary key, account int not null references accounts, amount int);
create table log (client int, note int)
"""
ROWS = """
delete from entries; delete from accounts; delete from log;
insert into accounts values (1, 'a', 100), (2, 'b', 100), (3, 'c', 100), (4, 'd', 100);
insert into entries values (1, 1, 5), (2, 2, 5)
"""
EVERYTHING = [f"select * from {it} order by 1, 2" for it in ["accounts", "entries", "log"]]


def statement(rng, client):
    account, entry, number = rng.randint(1, 5), rng.randint(1, 4), rng.randint(1, 9)
    lock = rng.choice(["update", "update", "no key update", "share", "key share"])
    choices = {
        f"update accounts set balance = balance - {number} where id = {account} returning *": 8,
        f"update accounts set balance = 0 where id = {account} and balance > 95": 2,
        f"update accounts set balance = balance where id = {account}": 1,
        f"select * from accounts where id = {account}": 3,
        "select sum(balance), count(*) from accounts": 2,
        "select * from entries order by id": 1,
        f"select id, code from accounts where id = {account} for {lock}": 3,
        f"select id, code from accounts where id = {account} for {lock} nowait": 1,
        "select * from accounts order by id limit 1 for update skip locked": 2,
        f"insert into accounts values (5, 'e', {number})": 1,
        f"insert into accounts values ({account}, '{'_abcde'[account]}', 1) on conflict (id) "
        f"do update set balance = accounts.balance + {number} returning *": 2,
        f"insert into entries values ({entry + 2}, {account}, {number})": 2,
        f"delete from entries where id = {entry}": 1,
        f"delete from accounts where id = {rng.randint(3, 5)}": 1,
        f"insert into log values ({client}, {number})": 2,
        f"update log set note = note + 1 where client = {client}": 1,
        f"select pg_advisory_xact_lock({entry % 2})": 1,
        f"select pg_try_advisory_xact_lock({entry % 2})": 1,
        "savepoint s": 1,
        "rollback to s": 1,
        "commit": 9,
        "rollback": 1,
    }
    return rng.choices(list(choices), list(choices.values()))[0]


def next_step(rng, clients, level):
    client = rng.choice([it for it in range(CLIENTS) if it not in clients.busy])
    status = clients.clients[client].info.transaction_status.name
    if status == "INERROR":
        return client, rng.choice(["rollback", "rollback to s"])
    if status == "IDLE" and rng.random() < 0.8:
        return client, f"begin isolation level {level}"
    return client, statement(rng, client)


def is_committed(clients, pattern, sql):
    """Whether the account exists whose id `pattern` finds, or None if it finds none."""
    match = re.search(pattern, sql)
    query = match and f"select 1 from accounts where id = {match[match.lastindex]}"
    return query and bool(clients.observer.execute(query).fetchall())


def allowed_difference(level, clients, sql_of, waiting, found, wanted):
    """Name the documented way in which the two differ, if it is one."""
    differing = [it for it in found | wanted if found.get(it) != wanted.get(it)]
    ours, real = ([side.get(it) for it in differing] for side in (found, wanted))
    if waiting > 1:
        return "PostgreSQL lets either of two that wait go first"
    if "40P01" in ours and "40P01" in real:
        return "another of the deadlocked transactions is chosen"
    if level == "serializable" and "40001" in ours + real:
        return "a serializable transaction fails at another point"
    if level != "read committed" and ours == ["40001"] and real[0] in ("23503", "23505"):
        return "a key that changed after the snapshot gives 40001"
    if real == ["40001"] and "skip locked" in sql_of[differing[0]]:
        return "a locked row is skipped, though it changed after the snapshot"
    sql = sql_of[differing[0]]
    has_parent = is_committed(clients, r"entries values \(\d, (\d)|id = (\d) for key share", sql)
    has_key = is_committed(clients, r"accounts values \((\d)", sql)
    is_bound_to_fail = {"23503": has_parent is False, "23505": has_key}.get(str(ours[0]))
    if real == [WAITS] and is_bound_to_fail:
        return "a broken constraint is reported before the wait for a key"
    if level != "read committed" and ours[0] in ("23505", "40001") and has_key is False:
        return "a key that was deleted after the snapshot is still in use"
    if (ours, real) == (["55P03"], [WAITS]) and "key share nowait" in sql:
        return "PostgreSQL waits in spite of NOWAIT, to lock the newer version of a row"
    if real == ["40001"] and has_parent:
        return "an update after FOR UPDATE is not a change of the key"
    return None


def interleave(ours, real, level, seed):
    """Give the counts of what happened."""
    rng, seen, sql_of, trace = random.Random(seed), Counter(), {}, []
    for step in itertools.count():
        is_open = [it.info.transaction_status.name != "IDLE" for it in real.clients]
        idle_and_open = [it for it in range(CLIENTS) if is_open[it] and it not in real.busy]
        if step >= STEPS and not idle_and_open:
            break
        client, sql = next_step(rng, real, level) if step < STEPS else (idle_and_open[0], "commit")
        sql_of[client], waiting = sql, len(real.busy)
        found, wanted = ours.run(client, sql), real.run(client, sql)
        trace.append(f"{client}: {sql} -> {wanted}")
        if found != wanted:
            reason = allowed_difference(level, real, sql_of, waiting, found, wanted)
            assert reason, f"seed {seed}:\n" + "\n".join(trace) + f"\nbut here {found}"
            return seen + Counter([reason])
        seen.update(
            it for it in wanted.values() if it == WAITS or str(it)[:2] in ("23", "40", "55")
        )
    for query in EVERYTHING:
        assert ours.run(0, query) == real.run(0, query), f"seed {seed}:\n" + "\n".join(trace)
    return seen + Counter(["same to the end"])


@pytest.mark.parametrize("level", ["read committed", "repeatable read", "serializable"])
def test_interleavings_agree_with_postgresql(shared, twin_url, level):
    seen, urls = Counter(), [shared.postgres_url(new_branch(shared)), emptied(twin_url)]
    with (
        Clients(urls[0], CLIENTS) as ours,
        Clients(urls[1], CLIENTS, "-c deadlock_timeout=1 -c synchronous_commit=off") as real,
    ):
        for side in ours, real:
            side.observer.execute(SCHEMA)
        for seed in range(SEEDS):
            for side in ours, real:
                side.roll_back_all()
                side.observer.execute(ROWS)
            seen += interleave(ours, real, level, seed)
    assert seen[WAITS] > 0
    assert seen["same to the end"] > SEEDS * (0.3 if level == "serializable" else 0.7)
