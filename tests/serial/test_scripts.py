"""What a script keeps, for how long, and how a merge judges what it cannot replay."""

from contextlib import closing
from random import Random

import pytest

from .parts import column, stale

MEGABYTE = 1 << 20


def noise(size, seed=0):
    return Random(seed).randbytes(size)


def with_a_function(connection):
    connection.create_function("twice", 1, lambda number: number * 2)
    connection.execute("insert into log select twice(stock) from items where id = 1")


def with_a_temporary_table(connection):
    connection.execute("create temp table chosen as select stock from items where id = 1")
    connection.execute("insert into log select stock * 2 from chosen")


def with_a_huge_statement(connection):
    copy = "insert into log select stock * 2 from items where id = 1 and length(?)"
    connection.execute(copy, (bytes(5 * MEGABYTE),))


def with_a_huge_transaction(connection):
    connection.execute("insert into log select stock * 2 from items where id = 1")
    for number in range(6):
        connection.execute("delete from log where what = ?", (bytes(MEGABYTE + number),))


def with_too_many_reads(connection):
    for number in range(6):
        read = "select stock from items where id = 1 and length(?)"
        [(stock,)] = connection.execute(read, (bytes(MEGABYTE + number),))
    connection.execute("insert into log values (?)", (stock * 2,))


def with_too_many_commits(connection):
    for number in range(24):
        connection.execute("delete from log where what != ?", (bytes(3 * MEGABYTE + number),))
        connection.execute("insert into log select stock * 2 from items where id = 1")
        connection.commit()


@pytest.fixture(
    params=[
        with_a_function,
        with_a_temporary_table,
        with_a_huge_statement,
        with_a_huge_transaction,
        with_too_many_reads,
        with_too_many_commits,
    ]
)
def unrepeatable(shop, request):
    """A fork that has logged twice the first item's stock, in a way that cannot be replayed."""
    fork = shop.fork()
    with closing(fork.connect()) as connection:
        request.param(connection)
        connection.commit()
    return fork


def test_what_cannot_be_replayed_is_judged_by_the_tables_and_columns_it_used(shop, unrepeatable):
    shop.execute("insert into orders (item) values (1)")
    shop.execute("update items set name = 'quill'")
    harmless = shop.head
    for change, name in [
        ("update items set stock = 0 where id = 1", "stock"),
        ("update items set stock = 0 where id = 2", "stock"),
        ("insert into items values (3, 'nib', 1)", None),
        ("delete from items where id = 2", None),
    ]:
        shop.execute(change)
        assert ("items", name) in {(it.table, it.column) for it in stale(unrepeatable)}
        shop.reset(harmless)
    unrepeatable.merge()
    assert column(shop, "select what from log") == [10]


@pytest.mark.parametrize("how", ["many", "each", "spelled out"])
def test_a_bulk_load_is_not_stored_twice(db, shop, how):
    rows = [(noise(500, seed),) for seed in range(1000)]

    def bytes_added_to(branch):
        before = db.check().bytes
        with branch.transaction() as transaction:
            if how == "many":
                transaction.executemany("insert into log values (?)", rows)
            elif how == "each":
                for row in rows:
                    transaction.execute("insert into log values (?)", row)
            else:
                values = ", ".join(f"(x'{blob.hex()}')" for (blob,) in rows)
                transaction.execute(f"insert into log values {values}")
        return db.check().bytes - before

    fork = shop.fork()
    assert 500_000 < bytes_added_to(fork) < 1.1 * bytes_added_to(shop)
    fork.merge()
    assert column(shop, "select count(*) from log") == [2000]


def test_the_reads_around_a_bulk_load_are_still_replayed(shop):
    fork = shop.fork()
    fork.execute("select stock from items where id = 1")
    fork.executemany("insert into log values (?)", [(noise(100, it),) for it in range(1000)])
    fork.execute("select count(*) from log join items where id = 1 and stock > 2")
    shop.execute("update items set stock = 0 where id = 2")
    assert not stale(fork)
    shop.execute("update items set stock = 0")
    assert [it.base for it in stale(fork)] == [[(5,)], [(1000,)]]


@pytest.mark.parametrize("end", ["discard", "merge"])
def test_a_collection_keeps_a_script_until_its_fork_is_merged_or_gone(db, shop, end):
    db.set_retention(history="0s")
    fork = shop.fork()
    fork.execute("select stock from items where length(?)", (noise(MEGABYTE),))
    fork.execute("insert into log values ('seen')")
    shop.execute("update items set stock = 4")
    db.gc()
    assert db.check().bytes > MEGABYTE
    assert [it.base for it in stale(fork)] == [[(5,), (5,)]]

    fork.merge(stale="ignore") if end == "merge" else fork.discard(purge=True)
    db.gc()
    assert db.check().bytes < MEGABYTE / 4


@pytest.mark.parametrize("count", [2, 2000])
def test_an_insert_is_stale_if_the_target_has_gained_a_trigger_on_its_table(shop, count):
    fork = shop.fork()
    fork.executemany("insert into log values (?)", [(noise(50, it),) for it in range(count)])
    refusal = "begin select raise(abort, 'closed'); end"
    shop.execute(f"create trigger elsewhere before insert on items {refusal}")
    assert not stale(fork)
    shop.execute(f"create trigger closed before insert on log {refusal}")
    assert [it.table for it in stale(fork)] == ["log"]


@pytest.mark.parametrize("count", [2, 2000])
def test_an_insert_is_stale_if_its_table_would_no_longer_ignore_a_row(shop, count):
    shop.execute("create table seen (what primary key on conflict ignore)")
    shop.execute("insert into seen values (?)", (noise(50),))
    fork = shop.fork()
    fork.executemany("insert into seen values (?)", [(noise(50, it),) for it in range(count)])
    shop.execute("delete from seen")
    assert stale(fork)
