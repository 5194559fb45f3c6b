"""What a role gets does not depend on a hidden column, whichever indexes have that column."""

import psycopg
import pytest

from support.server import Server

from .loans import column, refused, rows

TABLES = """
    create table loans (id integer primary key, amt integer, income integer, memo text {unique})
        {storage};
    create table picks (id integer);
    create view ids as select id from loans;
    create view "Nested view" (Loan) as select i.id from ids i -- a comment
    ;
"""
# The same rows, but for the hidden columns.
WORLDS = [
    "(1, 10, 900, 'c'), (2, 10, 300, 'a'), (3, 10, 500, 'b'), (4, 20, 100, 'd')",
    "(1, 10, 100, 'a'), (2, 10, 900, 'd'), (3, 10, 200, 'c'), (4, 20, 700, 'b')",
]
INDEXES = [
    "loans (income)",
    "loans (amt, income)",
    "loans (amt, -income)",
    "loans (abs(income), amt)",
    "loans (amt, memo collate nocase desc)",
]
PORTABLE = [
    "select id from loans",
    "select id from loans limit 1",
    "select l.id from loans l where amt = 10",
    "select id from loans as l order by amt desc",
    "select (select id from loans where amt = 10 limit 1)",
    "select id from (select id from loans limit 2) q",
    "with c as (select id from loans where amt < 15) select id from c",
    "select a.id, b.id from loans a join loans b using (amt)",
    "select a.id, b.id from loans a, loans b where a.amt = b.amt and a.id = 1",
    "select id, row_number() over () from loans",
    "select id from loans where amt = 10 or amt > 15 union all select id from ids",
    "select id from loans where amt in (select amt from loans) and amt is distinct from id",
    "select count(*), min(amt) from loans",
    "select * from ids",
    "select ids.id from ids limit 1",
    'select * from "Nested view" v',
    "update loans set amt = amt where amt = 10 returning id",
    "insert into picks select id from loans where amt = 10 limit 1 returning id",
]
SQLITE_ONLY = [
    "select id from loans indexed by hidden",
    "select id from main.'LOANS' /* c */ key indexed by \"hidden\" where amt = 10",
    "select group_concat(id) from (loans)",
    "select id, max(amt) from loans where amt < 15",
    "with loans as (select 7 as id) select * from ids",
    "update or ignore loans indexed by hidden set amt = amt returning id",
    "delete from loans as l where amt = 10 returning id",
]


def make_role(db):
    db.create_role("clerk")
    db.grant("clerk", "read", table="loans", columns=["id", "amt"])
    db.grant("clerk", "read", table="picks")
    db.grant("clerk", "write")
    db.grant("clerk", "fork")


def make_world(db, name, values, index, unique="", storage=""):
    branch = db.main.fork(name)
    branch.executescript(TABLES.format(unique=unique, storage=storage))
    branch.execute(f"insert into loans values {values}")
    branch.execute(f"create index hidden on {index}")
    return branch


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("kind", [{}, {"unique": "unique", "storage": "without rowid"}])
def test_results_do_not_depend_on_hidden_values(db, log_in, index, kind):
    make_role(db)
    admins = [make_world(db, f"w{n}", values, index, **kind) for n, values in enumerate(WORLDS)]
    clerk = log_in("clerk")
    for sql in PORTABLE + SQLITE_ONLY:
        one, other = (clerk.branch(admin.name).execute(sql) for admin in admins)
        assert one.rows == other.rows, sql
        assert one.rows, sql
        if sql.startswith(("select", "with")):
            full = admins[0].execute(sql)
            assert (one.columns, len(one.rows)) == (full.columns, len(full.rows)), sql
    assert rows(clerk.branch("w0"), "with loans as (select 7 as id) select * from ids") == [(4,)]


def test_nor_do_they_in_the_postgres_dialect(path):
    with Server(path) as server, server.open() as db:
        make_role(db)
        login = f"clerk:{db.create_token('clerk')}@127.0.0.1:{server.postgres_port}"
        for at, index in enumerate(INDEXES[:2]):
            seen = []
            for n, values in enumerate(WORLDS):
                name = make_world(db, f"w{at}{n}", values, index).name
                with psycopg.connect(f"postgresql://{login}/{name}") as connection:
                    seen.append([connection.execute(sql).fetchall() for sql in PORTABLE])
            assert seen[0] == seen[1]


@pytest.fixture
def world(db):
    make_role(db)
    return make_world(db, "w", WORLDS[0], "loans (amt, income)")


@pytest.fixture
def clerk(world, log_in):
    return log_in("clerk").branch("w")


def plan(branch, sql):
    return " ".join(row[3] for row in branch.execute(f"explain query plan {sql}").rows)


def test_others_keep_the_index_and_the_role_keeps_the_rest(db, world, clerk, log_in):
    db.create_role("reader")
    db.grant("reader", "read")
    sql = "select id from loans where amt = 10"
    for branch, order in [(world, [2, 3, 1]), (clerk, [1, 2, 3])] * 2:
        assert column(branch, sql) == order
    assert "INDEX hidden" in plan(log_in("reader").branch("w"), sql)
    assert "PRIMARY KEY" in plan(clerk, "select amt from loans where id = 1")
    world.execute("create index visible on loans (amt)")
    named = "select id from loans indexed by hidden where amt = 10"
    assert "SEARCH loans USING COVERING INDEX visible" in plan(clerk, named)


def test_a_temporary_view_or_table_shows_no_more(clerk):
    connection = clerk.connect()
    connection.execute("create temp view mine as select id from loans indexed by hidden")
    connection.execute("create temp table copied as select id from mine")
    for name in ("mine", "copied"):
        assert [row[0] for row in connection.execute(f"select id from {name}")] == [1, 2, 3, 4]


def test_a_trigger_that_would_follow_the_index_is_refused(world, clerk):
    trigger = """
        drop trigger if exists pick;
        create trigger pick after insert on picks begin
            update picks set id = (select id from loans {} where amt = 10);
        end
    """
    world.executescript(trigger.format(""))
    with refused('order of index "hidden"'):
        clerk.execute("insert into picks values (0)")
    world.executescript(trigger.format("not indexed"))
    clerk.execute("insert into picks values (0)")
    assert column(clerk, "select id from picks") == [1]


def test_a_foreign_key_may_use_the_index(db, world, clerk):
    world.executescript("""
        create table parts (loan references loans on delete cascade, cost);
        create index by_cost on parts (loan, cost);
        insert into parts values (1, 5), (2, 6);
    """)
    db.grant("clerk", "read", table="parts", columns=["loan"])
    clerk.execute("delete from loans where id = 1")
    assert column(clerk, "select loan from parts") == [2]


def test_a_fork_gives_no_way_to_compare_hidden_values(db, world, log_in):
    db.revoke("clerk", "write")
    world.execute("create unique index rich on loans (amt) where income > 800")
    mine = log_in("clerk").branch("w").fork("mine")
    for sql in (
        "update loans set amt = 10 where id = 4",
        "update loans set income = 801 where id = 2",
        "create unique index probe on loans (amt) where income > 400",
    ):
        with refused("income"):
            mine.execute(sql)
    db.branch("mine").execute("drop index rich")
    for guess in (0, 1000):
        mine.execute("update loans set income = ? where id = 2", (guess,))
        assert column(mine, "select id from loans indexed by hidden") == [1, 2, 3, 4]


def test_a_merge_replays_the_statement_as_the_role_ran_it(db, world, clerk):
    mine = clerk.fork("mine")
    mine.execute("insert into picks select id from loans where amt = 10 limit 1")
    world.execute("update loans set amt = 30 where id = 4")
    db.branch("mine").merge()
    assert column(world, "select id from picks") == [1]


def test_a_write_that_avoids_an_index_keeps_its_columns_scale(db, log_in):
    db.main.executescript("""
        create table prices (item integer, price numeric(8, 2), cost);
        create index by_item_and_cost on prices (item, cost);
        insert into prices values (1, 999.90, 5);
    """)
    db.create_role("seller")
    db.grant("seller", "read", table="prices", columns=["item", "price"])
    db.grant("seller", "write", table="prices")
    update = "update prices set price = price - 0.07 where item = 1 returning price"
    assert log_in("seller").main.execute(update).rows == [(999.83,)]
