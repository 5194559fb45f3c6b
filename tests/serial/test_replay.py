"""The smallest cases in which a replay could wave stale work through, or refuse without need."""

from contextlib import closing

import pytest
from langchain_core.runnables import RunnableLambda

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace

from ..workspace.parts import T, chain
from .parts import column, stale

ORDER_THE_UNKNOWN = "insert into orders (item) values (3)"


def touch(branch):
    """Changes no outcome, but makes a merge replay."""
    branch.execute("update items set name = name || '.'")
    branch.execute("insert into orders (item) values (2)")


@pytest.mark.parametrize("undo", [["rollback"], ["rollback to trial", "commit"]])
def test_an_id_that_a_fork_saw_and_rolled_back_goes_to_no_other_row(shop, undo):
    fork = shop.fork()
    with closing(fork.connect()) as connection:
        connection.execute("savepoint trial")
        seen = connection.execute("insert into orders (item) values (1) returning id").fetchall()
        for statement in undo:
            connection.execute(statement)
    fork.execute("insert into log values ('tried')")
    assert shop.execute("insert into orders (item) values (2) returning id").rows != seen
    assert not stale(fork)


@pytest.mark.parametrize("in_sql", [False, True])
def test_a_refresh_drops_the_reads_of_a_caller_that_has_not_written_yet(shop, in_sql):
    fork = shop.fork()
    fork.execute("select stock from items")
    shop.execute("update items set stock = 4")
    fork.execute("select anabranch_refresh(?)", (fork.name,)) if in_sql else fork.refresh()
    fork.execute("insert into log values ('afterwards')")
    assert not stale(fork)


@pytest.mark.parametrize("mend", [False, True])
def test_a_commit_that_a_deferred_key_refused_is_stale_if_it_would_now_succeed(shop, mend):
    fork = shop.fork()
    with closing(fork.connect()) as connection:
        connection.execute(ORDER_THE_UNKNOWN)
        with pytest.raises(anabranch.ConstraintError):
            connection.commit()
        if mend:
            connection.execute("update orders set item = 1 where item = 3")
        connection.commit() if mend else connection.rollback()
    fork.execute("insert into log values ('there is no such item')")
    touch(shop)
    assert not stale(fork)

    shop.execute("insert into items values (3, 'nib', 1)")
    [conflict] = stale(fork)
    assert (conflict.sql, conflict.base) == ("COMMIT", "FOREIGN KEY constraint failed")


def test_a_transaction_block_that_a_deferred_key_refused_is_stale_if_it_would_now_succeed(shop):
    fork = shop.fork()
    with pytest.raises(anabranch.ConstraintError), fork.transaction() as transaction:
        transaction.execute(ORDER_THE_UNKNOWN)
    fork.execute("insert into log values ('there is no such item')")
    touch(shop)
    assert not stale(fork)
    shop.execute("insert into items values (3, 'nib', 1)")
    assert stale(fork)


def test_a_commit_that_a_deferred_key_would_now_refuse_is_stale_though_its_row_is_gone(shop):
    fork = shop.fork()
    with fork.transaction() as transaction:
        transaction.execute("insert into orders (item) values (1)")
    fork.executescript("delete from orders; insert into log values ('it was for sale')")
    shop.execute("delete from items where id = 1")
    assert stale(fork)


def test_a_deferred_key_refuses_a_statement_again_in_a_try_that_was_undone(shop):
    ws = Workspace(shop)

    def fail(state):
        ws.execute("insert into log values ('trying')")
        ws.execute(ORDER_THE_UNKNOWN)

    def fall_back(state):
        ws.execute("insert into log values ('gave up')")

    node = RunnableLambda(fail).with_fallbacks([RunnableLambda(fall_back)])
    ws.compile(chain(node), checkpointer=AnabranchSaver(shop)).invoke({}, T)
    touch(shop)
    assert not ws.publish(T, dry_run=True).conflicts
    shop.execute("insert into items values (3, 'nib', 1)")
    assert [it.sql for it in ws.publish(T, dry_run=True).conflicts] == [ORDER_THE_UNKNOWN]


def test_a_statement_that_rolls_back_by_itself_undoes_no_more_in_a_replay(shop):
    ws = Workspace(shop)

    def fail(state):
        ws.execute("insert into log values ('trying')")
        with pytest.raises(anabranch.ConstraintError):
            ws.execute("insert or rollback into items values (1, 'pen', 1)")
        assert ws.execute("select what from log").rows == [("trying",)]
        ws.execute("insert into log values ('still trying')")
        raise ValueError

    def fall_back(state):
        ws.execute("insert into log values ('gave up')")

    node = RunnableLambda(fail).with_fallbacks([RunnableLambda(fall_back)])
    ws.compile(chain(node), checkpointer=AnabranchSaver(shop)).invoke({}, T)
    touch(shop)
    ws.publish(T)
    assert column(shop, "select what from log") == ["gave up"]


def test_keys_that_a_pragma_defers_are_deferred_in_each_transaction(shop):
    shop.execute("create table notes (item references items)")
    fork = shop.fork()
    with closing(fork.connect()) as connection:
        for item in (3, 4):
            connection.execute("begin")
            connection.execute("pragma defer_foreign_keys = on")
            connection.execute("insert into notes values (?)", (item,))
            connection.execute("insert into items values (?, 'new', 0)", (item,))
            connection.commit()
        connection.execute("insert into log values ('now at once')")
        with pytest.raises(anabranch.ConstraintError):
            connection.execute("insert into notes values (5)")
        connection.commit()
    touch(shop)
    fork.merge()
    assert column(shop, "select item from notes") == [3, 4]


@pytest.mark.parametrize("widened", [["items"], ["archive"], ["items", "archive"]])
@pytest.mark.parametrize(
    "copy",
    [
        "insert into archive select * from items where id = 1",
        "insert into archive (id, name, stock) select * from items where id = 1",
        "insert into archive select * from items where id = 1 except select * from archive",
    ],
)
def test_a_column_that_the_target_adds_under_a_star_makes_nothing_stale(shop, widened, copy):
    shop.execute("create table archive (id integer primary key, name text, stock integer)")
    fork = shop.fork()
    fork.execute(copy)
    for table in widened:
        shop.execute(f"alter table {table} add column colour default 'blue'")
        shop.execute(f"create index {table}_by_colour on {table} (colour)")
    shop.execute("update items set stock = 4 where id = 1")
    assert stale(fork)
    shop.execute("update items set stock = 4 + id")
    fork.merge()
    assert shop.execute("select id, name, stock from archive").rows == [(1, "pen", 5)]
    assert column(shop, "select count(colour) from " + widened[0]) != [0]


def test_a_write_that_asks_how_many_rows_the_last_one_changed(shop):
    sell = """
        update items set stock = stock - 9 where stock >= 9;
        insert into orders (item) select 1 where changes() > 0;
        insert into orders (item) select 2;
    """
    fork = shop.fork()
    fork.executescript(sell)
    touch(shop)
    fork.merge()
    assert column(shop, "select item from orders") == [2, 2]
    other = shop.fork()
    touch(shop)
    other.executescript(sell)
    assert column(other, "select item from orders") == [2, 2, 2]


def test_refreshing_another_fork_drops_none_of_a_callers_reads(shop):
    fork, other = shop.fork(), shop.fork()
    fork.execute("select stock from items")
    shop.execute("update items set stock = 4")
    fork.execute("select anabranch_refresh(?)", (other.name,))
    fork.execute("insert into log values ('afterwards')")
    assert stale(fork)


def test_a_delete_that_a_deferred_key_would_now_refuse_is_stale_though_its_row_is_back(shop):
    fork = shop.fork()
    fork.executescript("delete from items where id = 1; insert into log values ('nobody wants it')")
    fork.execute("insert into items values (1, 'pen', 5)")
    shop.execute("insert into orders (item) values (2)")
    assert not stale(fork)
    shop.execute("insert into orders (item) values (1)")
    assert "COMMIT" in [it.sql for it in stale(fork)]


WAYS_TO_INSERT = [
    "insert into notes default values",
    "insert into notes values (null, 'a'), (null, 'b') returning id",
    "insert into notes values (null, 'a'), (-5, 'b'), (null, 'c')",
    "insert into notes (what) select name from items order by id desc",
    "insert into notes (what) select what from notes where what != 'theirs'",
    "insert into notes (what) values (last_insert_rowid()), (random()), (datetime('now'))",
    "with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000) "
    "insert into notes (what) select i from n",
    "insert or ignore into keyed (name) values ('old'), ('new'), ('new'), ('newer')",
    "replace into keyed (name) values ('old'), ('new'), ('new')",
    "insert into keyed (name) values ('old'), ('new') on conflict do update set n = 1 returning id",
    "insert into inbox values ('a'), ('b')",
    "delete from keyed where name = 'old'",
    "insert into search values ('some words')",
]


@pytest.mark.parametrize("statement", WAYS_TO_INSERT)
def test_an_insert_keeps_its_ids_where_the_target_has_gained_higher_ones(shop, statement):
    shop.executescript("""
        create table notes (id integer primary key, what);
        create table keyed (id integer primary key, name unique, n);
        create virtual table search using fts5(words);
        create view inbox as select what from notes;
        create trigger posted instead of insert on inbox begin
            insert into notes (what) values (new.what);
            insert into keyed (name, n) values (new.what, last_insert_rowid());
        end;
        create trigger buried after delete on keyed begin
            insert into notes values (null, old.name);
        end;
        insert into keyed (name) values ('old');
    """)
    fork = shop.fork()
    fork.executemany("insert into notes (what) values (?)", [(it,) for it in range(300)])
    fork.execute(statement)
    shop.execute("insert into notes (what) values ('theirs')")
    shop.execute("insert into keyed (name) values ('theirs')")
    shop.execute("insert into search values ('theirs')")
    fork.merge()
    for query in [
        "select * from notes where what is not 'theirs'",
        "select * from keyed where name != 'theirs'",
        "select * from search where words != 'theirs'",
    ]:
        assert shop.execute(query).rows == fork.execute(query).rows
