import pytest

from anabranch import MergeConflict

from .conftest import forked

VALUES = {
    "smallint": "-32768",
    "bigint": "9223372036854775807",
    "real": "0.1",
    "double precision": "1.7976931348623157e308",
    "numeric(12,2)": "19.90",
    "numeric(40,10)": "123456789012345678901234567890.0123456789",
    "boolean": "true",
    "text": "it's a \\ \t\n ü 🙂'); drop table t; --",
    "char(4)": "ab",
    "bytea": "\\x00ff27",
    "date": "infinity",
    "timestamp": "9999-12-31 23:59:59.999999",
    "timestamptz": "2026-03-04 05:06:07.5+02",
    "time": "23:59:59.5",
    "interval": "1 year -2 days 03:04:05.6",
    "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "json": '{"b": 1,  "a": [1.10, null]}',
    "jsonb": '{"n": 12345678901234567890.10, "s": "\\""}',
    "text[]": '{x,"y z",NULL,"NULL","a\\"b"}',
    "int[]": "{{1,2},{3,4}}",
    "mood": "cross",
    "mood[]": "{calm,cross}",
    "inet": "10.0.0.1/8",
    "int4range": "[1,5)",
}


def test_every_type_goes_back_as_it_came(production):
    names = [f"c{index}" for index in range(len(VALUES))]
    columns = ", ".join(names)
    production(f"""create type mood as enum ('calm', 'cross');
        create table t (id bigint generated always as identity primary key,
            twice int generated always as (c0 * 2) stored,
            {", ".join(map(" ".join, zip(names, VALUES, strict=True)))})""")
    places = ", ".join(["%s"] * len(names))
    production(f"insert into t ({columns}) values ({places})", [*VALUES.values()])
    forked(
        production.follow("insert into t default values"),
        f"insert into t ({columns}) select {columns} from t where id = 1",
        f"update t set ({columns}) = (select {columns} from t where id = 1) where id = 2",
    ).merge()
    rows = production(f"select (twice, {columns})::text from t order by id")
    assert rows == [rows[0]] * 3
    production("insert into t default values")


@pytest.mark.parametrize("value", ["'abcdef'", "'a' || char(0)"])
def test_a_value_that_does_not_fit_is_refused(production, value):
    main = production.follow("""create domain code as text check (length(value) < 4);
        create table t (id int primary key, code code)""")
    with pytest.raises(MergeConflict):
        forked(main, f"insert into t values (1, {value})").merge()
    assert production.both("select * from t") == []


TREE = """create table t (id int primary key, up int references t {}, name text not null unique);
    insert into t values (1, null, 'a'), (2, 1, 'b'), (3, 2, 'c')"""
ORDERS = {
    "children before parents": (
        TREE.format(""),
        ["insert into t values (9, 3, 'x'), (8, 9, 'y'), (7, 8, 'z')"],
    ),
    "deletes that cascade": (TREE.format("on delete cascade"), ["delete from t where id = 1"]),
    "deletes that set null": (TREE.format("on delete set null"), ["delete from t where id = 1"]),
    "rows that refer to each other": (
        TREE.format(""),
        ["insert into t values (8, 9, 'x'), (9, 8, 'y')"],
    ),
    "a key that cascades": (
        TREE.format("on update cascade on delete cascade"),
        ["update t set id = 10 where id = 1"],
    ),
    "a value that is handed on": (
        TREE.format(""),
        ["update t set name = 'z' where id = 3", "insert into t values (0, 3, 'c')"],
    ),
    "values that are swapped": (
        TREE.format(""),
        [f"update t set name = '{name}' where id = {id}" for id, name in ["1z", "2a", "1b"]],
    ),
    "a partial index": (
        """create table t (id int primary key, owner int not null, state text not null);
        create unique index on t (owner) where state = 'open';
        insert into t values (1, 7, 'shut'), (2, 7, 'open')""",
        ["update t set state = 'shut' where id = 2", "update t set state = 'open' where id = 1"],
    ),
    "a key of two columns": (
        """create table t (a int, b text, n int, primary key (a, b));
        insert into t values (1, 'x', 0), (1, 'y', 0), (2, 'x', 0)""",
        ["update t set n = 1 where a = 1 and b in ('x', 'y')"],
    ),
    "no key": (
        """create table t (a int, b text, n numeric(5,2)); alter table t replica identity full;
        insert into t values (1, 'x', 1.5), (1, 'x', 1.5), (2, null, null)""",
        ["delete from t where rowid = 1", "update t set a = 3 where a = 2"],
    ),
    "partitions": (
        """create table t (id int primary key, n int) partition by range (id);
        create table low partition of t for values from (0) to (10);
        create table high partition of t for values from (10) to (20);
        insert into t values (1, 0), (11, 0)""",
        ["update t set n = 1 where id = 11", "update t set id = 12 where id = 1"],
    ),
    "many rows": (
        TREE.format(""),
        [
            """with recursive n (i) as (select 4 union all select i + 1 from n where i < 4000)
            insert into t select i, i - 1, i from n"""
        ],
    ),
}


@pytest.mark.parametrize(("schema", "statements"), ORDERS.values(), ids=ORDERS)
def test_writes_come_in_an_order_that_postgres_takes(production, schema, statements):
    main = production.follow(schema)
    before = main.execute("select * from t order by 1, 2").rows
    fork = forked(main, *statements)
    merged = fork.merge()
    select = "select * from t order by 1, 2"
    assert production.both(select) == fork.execute(select).rows != before
    main.revert(merged.commit)
    assert production.both(select) == before


def test_a_new_key_keeps_the_children_that_are_not_followed(production):
    main = production.follow(
        """create table t (id int primary key, name text);
        create table unseen (t int references t on update cascade on delete cascade);
        insert into t values (1, 'a'); insert into unseen values (1)""",
        tables=["t"],
    )
    forked(main, "update t set id = 2").merge()
    assert production("select * from unseen") == [(2,)]
    with pytest.raises(MergeConflict, match="merge of their own"):
        forked(main, "update t set id = 3, name = 'b'").merge()
    assert production("select * from unseen") == [(2,)]


def test_what_a_trigger_makes_of_a_row_is_read_here(production):
    main = production.follow("""create table t (id int primary key, name text, pid int default
            pg_backend_pid());
        create function shout() returns trigger language plpgsql as $$ begin
            new.name = upper(new.name); return new; end $$;
        create trigger shout before insert on t for each row execute function shout()""")
    forked(main, "insert into t (id, name) values (1, 'ann')").merge()
    assert production.both("select name, pid > 0 from t") == [("ANN", True)]


def test_an_update_does_not_undo_what_a_trigger_did_for_an_insert(production):
    main = production.follow("""create table loans (id int primary key, owed int);
        create table payments (id int primary key, amount int);
        insert into loans values (1, 85);
        create function book() returns trigger language plpgsql as $$ begin
            update loans set owed = owed - new.amount; return null; end $$;
        create trigger book after insert on payments for each row execute function book()""")
    fork = forked(main, "insert into payments values (1, 10)", "update loans set owed = owed + 1")
    with pytest.raises(MergeConflict, match="same cells"):
        fork.merge()
    assert production.both("select owed from loans") == [(85,)]


def test_rows_that_a_migration_has_rewritten_are_seen(production):
    main = production.follow(
        "create table t (id int primary key, n int); insert into t values (1, 5)"
    )
    forked(main, "update t set n = 6 where id = 1").merge()
    fork = forked(main, "select sum(n) from t", "insert into t values (2, -6)")
    production("alter table t alter n type int using n - 1")
    with pytest.raises(MergeConflict, match="stale"):
        fork.merge()
    assert production.both("select * from t") == [(1, 5)]


@pytest.mark.parametrize("tables", [["t"], ["t", "child"]])
def test_children_stay_with_a_row_whose_unique_value_is_swapped(production, tables):
    main = production.follow(
        """create table t (id int primary key, name text unique);
        create table child (id int primary key, name text references t (name) on update cascade);
        insert into t values (1, 'a'), (2, 'b'); insert into child table t""",
        tables=tables,
    )
    swap = [f"update t set name = '{name}' where id = {id}" for id, name in ["1z", "2a", "1b"]]
    forked(main, *swap).merge()
    assert production("select * from child order by id") == [(1, "b"), (2, "a")]


def test_a_delete_does_not_cascade_to_rows_that_no_diff_shows(production):
    main = production.follow(
        """create table t (id int primary key);
        create table unseen (t int references t on delete cascade);
        insert into t values (1), (2); insert into unseen values (1)""",
        tables=["t"],
    )
    with pytest.raises(MergeConflict, match="cascade to table unseen"):
        forked(main, "delete from t where id = 1").merge()
    forked(main, "delete from t where id = 2").merge()
    assert production.both("select * from t") == production("select * from unseen") == [(1,)]


def test_a_revert_brings_a_null_back_as_null(production):
    main = production.follow("""create table t (id int primary key, n int default pg_backend_pid());
        insert into t values (1, null)""")
    main.revert(forked(main, "delete from t").merge().commit)
    assert production.both("select * from t") == [(1, None)]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("numeric(30,10)", "1234567890.0123456789"),
        ("money", "12.34"),
        ("interval", "1 mon 2 days"),
        ("date", "2026-03-04"),
        ("boolean", "true"),
    ],
)
def test_arithmetic_that_sqlite_gets_wrong_is_refused(production, kind, value):
    main = production.follow(
        f"create table t (id int primary key, v {kind}); insert into t values (1, '{value}')"
    )
    # A column that is kept as text refuses a number at once, but not its text.
    computed = "cast(v + 1 as text)" if kind.startswith(("numeric", "money")) else "v + 1"
    with pytest.raises(MergeConflict, match="exact"):
        forked(main, f"update t set v = {computed}").merge()
    assert production(f"select v = '{value}' from t") == [(True,)]


@pytest.mark.parametrize("then", ["insert into t values (3, 3, null)", "update t set note = 'x'"])
def test_a_child_is_not_taken_from_a_parent_that_has_got_a_new_key(production, then):
    main = production.follow("""create table t (id int primary key, ref int unique, note text);
        create table child (id int primary key,
            ref int references t (ref) on update cascade on delete cascade);
        insert into t values (3, 1); insert into child values (1, 1)""")
    with pytest.raises(MergeConflict, match="merge of their own"):
        forked(main, "update t set id = 5", then).merge()
    assert production.both("select * from child") == [(1, 1)]


def test_triggers_run_in_the_time_zone_of_the_database(production):
    production(f"alter database {production.connection.info.dbname} set timezone = 'Asia/Tokyo'")
    main = production.follow("""create table t (id int primary key, at timestamptz, zone text);
        create function stamp() returns trigger language plpgsql as $$ begin
            new.zone = current_setting('TimeZone'); return new; end $$;
        create trigger stamp before insert on t for each row execute function stamp()""")
    forked(main, "insert into t (id, at) values (1, '2026-03-04 05:06:07')").merge()
    assert production("select zone, at = '2026-03-04 05:06:07Z' from t") == [("Asia/Tokyo", True)]
