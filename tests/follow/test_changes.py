"""What a source's changes do to the branch that follows it."""

import json
import warnings

import psycopg
import pytest

import anabranch
from support.server import run

from .source import Source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOANS = """
    create table loans (id serial primary key, name text unique, amount int check (amount > 0));
    insert into loans (name, amount) values ('ann', 10), ('bob', 20);
"""
LONG = "(select string_agg(md5(n::text), '') from generate_series(1, {}) n)"


def test_a_snapshot_and_then_each_change(db, main, source):
    source.run(LOANS)
    report = main.sync_from_postgres(source.url, name="shop")
    assert (report.name, report.rows, report.notes) == ("shop", 2, [])
    source.run("insert into loans (name, amount) values ('cy', 30)")
    source.run("update loans set amount = 11 where id = 1")
    source.run("update loans set id = 9 where id = 2")
    source.run("delete from loans where id = 3")
    source.run("begin; delete from loans; rollback")
    assert db.sync()[0].rows == 4
    assert main.execute("select * from loans").rows == [(1, "ann", 11), (9, "bob", 20)]
    head = main.head
    assert (db.sync()[0].rows, main.head) == (0, head)
    source.run("truncate loans; insert into loans values (5, 'di', 1)")
    db.sync()
    assert main.execute("select * from loans").rows == [(5, "di", 1)]


def test_the_tables_are_read_only_on_their_branch_until_the_job_is_dropped(db, main, source):
    source.run(LOANS)
    main.sync_from_postgres(source.url, name="shop")
    fork = main.fork()
    fork.execute("update loans set amount = 1")
    for write in [
        lambda: main.execute("delete from loans"),
        lambda: main.execute("drop table loans"),
        fork.merge,
    ]:
        with pytest.raises(anabranch.PermissionDenied, match="read-only"):
            write()
    main.execute("create table own (n)")
    main.execute("create index by_amount on loans (amount)")
    assert len(source.leftovers()) == 2
    db.drop_sync("shop")
    assert source.leftovers() == []
    fork.merge()
    assert source.run("select sum(amount) from loans") == [(30,)]


def test_a_workspace_writes_to_its_own_copy(local, source):
    source.run(LOANS)
    local.main.sync_from_postgres(source.url)
    workspace = anabranch.Workspace(local.main)
    with workspace.step(thread="t") as step:
        step.execute("update loans set amount = 1")
        assert step.execute("select sum(amount) from loans").rows == [(2,)]
    assert source.differences(local.main, "loans") == {}


def test_nothing_is_written_there(local, source):
    source.run(LOANS)
    state = "select xmin::text, * from loans", "select relname from pg_class order by 1"
    before = [source.run(it) for it in state]
    local.main.sync_from_postgres(source.url)
    local.sync()
    assert [source.run(it) for it in state] == before
    assert source.run("select last_value from loans_id_seq") == [(2,)]


def test_long_values_that_an_update_leaves_alone_are_kept(local, source):
    source.run(f"""
        create table a (id int primary key, body text, n int);
        create table b (id text primary key, body text, n int);
        create table c (body text, n int); alter table c replica identity full;
        alter table b alter id set storage external;
        insert into a values (1, {LONG.format(999)}, 0);
        insert into b values ({LONG.format(70)}, {LONG.format(999)}, 0);
        insert into c values ({LONG.format(999)}, 0)""")
    local.main.sync_from_postgres(source.url)
    source.run("update a set n = 1; update b set n = 1; update c set n = 1; update a set id = 2")
    local.sync()
    assert source.differences(local.main, "a", "b", "c") == {}


def test_every_kind_of_replica_identity(local, source):
    source.run("""
        create table twins (a int, b text); alter table twins replica identity full;
        create table coded (code text not null, n int); create unique index by_code on coded (code);
        alter table coded replica identity using index by_code;
        create table two_keys (id int primary key, code text not null unique);
        alter table two_keys replica identity using index two_keys_code_key;
        create table pairs (a int, b int, primary key (b, a));
        create table ranks (id int primary key, place int unique deferrable);
        insert into twins values (1, null), (1, null), (1, null), (2, 'x');
        insert into coded values ('a', 1), ('b', 2); insert into two_keys values (1, 'a');
        insert into pairs values (1, 2), (2, 1); insert into ranks values (1, 1), (2, 2)""")
    notes = local.main.sync_from_postgres(source.url).notes
    assert [note for note in notes if "deferrable" in note]
    source.run("""
        delete from twins where ctid = '(0,1)'; update twins set b = 'y' where ctid = '(0,2)';
        update coded set code = 'c' where n = 1; delete from coded where n = 2;
        update two_keys set id = 5; update pairs set a = a; update pairs set a = 7 where b = 1;
        update ranks set place = 3 - place""")
    local.sync()
    assert source.differences(local.main, "twins", "coded", "two_keys", "pairs", "ranks") == {}


def test_the_source_s_cascades_happen_once(local, source):
    source.run("""
        create table p (id int primary key);
        create table c (id int primary key,
            p int references p on update cascade on delete set null);
        insert into p values (1), (2); insert into c values (1, 1), (2, 2)""")
    local.main.sync_from_postgres(source.url)
    source.run("update p set id = 3 where id = 1; delete from p where id = 2")
    local.sync()
    assert source.differences(local.main, "p", "c") == {}
    with pytest.raises(anabranch.ConstraintError):
        local.main.fork().execute("insert into c values (3, 9)")


def test_added_columns_and_tables_arrive_with_their_rows_in_one_commit(local, source):
    source.run(LOANS + "create table other (id int primary key)")
    main = local.main
    main.sync_from_postgres(source.url)
    main.execute("create index by_amount on loans (amount)")
    main.execute("create view total as select sum(amount) from loans")
    fork, commits = main.fork(), len(main.log())
    fork.execute("update loans set amount = 12 where id = 1")
    source.run("insert into other values (1); update loans set amount = 21 where id = 2")
    source.run(
        "alter table loans add grade int default 7, add token text default md5(random()::text)"
    )
    source.run("create table notes (id int primary key, loan int references loans)")
    source.run("insert into notes values (1, 1); insert into other values (2)")
    local.sync()
    assert source.differences(main, "loans", "notes", "other") == {}
    assert len(main.log()) == commits + 1
    assert main.execute("select * from total, loans indexed by by_amount where amount = 10").rows
    with pytest.raises(anabranch.PermissionDenied):
        main.execute("delete from notes")
    fork.refresh()
    assert fork.execute("select amount, grade from loans order by id").rows == [(12, 7), (21, 7)]
    source.run("update loans set grade = 8; delete from notes")
    local.sync()
    assert source.differences(main, "loans", "notes") == {}


@pytest.mark.parametrize(
    "change",
    [
        "alter table loans drop constraint loans_name_key; update loans set name = 'x'",
        "alter table loans drop constraint loans_amount_check; update loans set amount = -1",
        "alter table loans alter amount type int using amount * 100",
        "create index on loans (amount); update loans set amount = 5",
        "vacuum full loans",
        "drop table loans;" + LOANS + "delete from loans where id = 1",
    ],
)
def test_other_changes_of_a_table(local, source, change):
    source.run(LOANS)
    local.main.sync_from_postgres(source.url)
    source.run(change)
    for _ in range(2):
        local.sync()
        assert source.differences(local.main, "loans") == {}
        source.run("update loans set amount = amount + 2")


def test_labels_of_an_enum(local, source):
    source.run("""
        create type mood as enum ('calm'); create table t (id int primary key, m mood);
        insert into t values (1, 'calm')""")
    local.main.sync_from_postgres(source.url)
    source.run("alter type mood add value 'cross' before 'calm'")
    source.run("insert into t values (2, 'cross')")
    local.sync()
    source.run("alter type mood rename value 'calm' to 'quiet'")
    local.sync()
    with local.main.connect(dialect="postgres") as connection:
        assert connection.execute("select m from t order by m").fetchall() == [
            ("cross",),
            ("quiet",),
        ]


def test_a_partitioned_table_is_one_table(local, source):
    source.run("""
        create table t (id int primary key, v text) partition by range (id);
        create table low partition of t for values from (0) to (10);
        create table high partition of t for values from (10) to (20);
        insert into t values (1, 'a'), (2, 'b'), (11, 'c')""")
    local.main.sync_from_postgres(source.url)
    for change in [
        "update t set id = 12 where id = 1; insert into low values (3, 'd')",
        "truncate low",
        "create table top (v text, id int primary key); insert into top values ('e', 21);"
        "alter table t attach partition top for values from (20) to (30)",
        "update top set v = 'f'",
        "alter table t detach partition high; drop table high",
    ]:
        source.run(change)
        local.sync()
        assert source.differences(local.main, "t") == {}, change


def test_named_tables_can_be_changed(local, source):
    source.run("""
        create table keyless (n int); create table a (id int primary key);
        create schema "odd one"; create table "odd one"."B (""x" ("i d" int primary key);
        insert into "odd one"."B (""x" values (1)""")
    main = local.main
    main.sync_from_postgres(source.url, ["a"])
    main.sync_from_postgres(source.url, ['odd one.B ("x'])
    source.run("""alter table "odd one"."B (""x" add "'" int default 2; update keyless set n = 1""")
    local.sync()
    assert main.execute('select * from "B (""x"').rows == [(1, 2)]
    assert source.run("select tablename from pg_publication_tables") == [('B ("x',)]
    main.execute("insert into a values (1)")


VALUES = {
    "boolean": ["true"],
    "smallint": ["-32768"],
    "bigint": ["9223372036854775807"],
    "real": ["0.1", "-Infinity", "1e-40"],
    "float8": ["0.30000000000000004", "Infinity", "NaN", "5e-324"],
    "numeric(12,2)": ["19.90", "-0.01"],
    "numeric": ["0.000001", "123456789012345678"],
    "text": ["", "007", "tab\t\\N\nüñ😀"],
    "varchar(5)": ["1e5"],
    "char(4)": ["ab"],
    "bytea": ["\\x00ff5c"],
    "uuid": ["12345678-1234-1234-1234-123456789012"],
    "json": ['{"a":  1.10, "a": 2}', "123"],
    "jsonb": ['{"n": 12345678901234567890.1234567890}', "1.0"],
    "date": ["0001-01-01", "9999-12-31"],
    "time": ["23:59:59.999999"],
    "timestamp": ["2026-03-04 05:06:07.000001"],
    "timestamptz": ["2026-03-04 05:06:07+05:30"],
    "interval": ["1 year -3 days 00:00:00.5", "-1 mon +100 hours"],
    "int[]": ["{}", "{{1,NULL},{3,4}}"],
    "text[]": ['{"a,b","NULL",NULL,"\\"",""}'],
    "numeric[]": ["{1.50,12345678901234567890.0123456789}"],
    "float8[]": ["{1e+30,0.1,NaN}"],
    "timestamptz[]": ['{"2026-03-04 05:06:07+02"}'],
    "jsonb[]": ['{"{\\"a\\": [1, 2]}"}'],
    "bytea[]": ['{"\\\\x00"}'],
    "inet": ["10.0.0.1/8"],
    "int4range": ["[1,5)"],
}


def test_values_read_as_they_do_there_whatever_the_source_s_settings(local, source):
    columns = ", ".join(f"c{at} {kind}" for at, kind in enumerate(VALUES))
    source.run(f"create table t (id serial primary key, {columns})")
    name = source.url.rsplit("/", 1)[1]
    source.run("set timezone = 'UTC'")
    for setting in [
        "datestyle = 'SQL, DMY'",
        "timezone = 'Asia/Tokyo'",
        "intervalstyle = iso_8601",
        "extra_float_digits = -3",
        "bytea_output = escape",
    ]:
        source.run(f"alter database {name} set {setting}")
    local.main.sync_from_postgres(source.url)
    for at, (kind, texts) in enumerate(VALUES.items()):
        for text in texts:
            source.run(f"insert into t (c{at}) values (%s::text::{kind})", [text])
    select = f"select {', '.join(f'c{at}::text' for at in range(len(VALUES)))} from t order by id"
    for rebuild in [False, True]:
        [report] = local.sync(name, rebuild=rebuild)
        with local.main.connect(dialect="postgres") as connection:
            assert connection.execute(select).fetchall() == source.run(select)
    assert report.rows == 0


def test_generated_columns(local, source):
    source.run("""
        create table t (id int primary key, v text, twice int generated always as (id * 2) stored,
            words tsvector generated always as (to_tsvector('english', v)) stored);
        create table thirds (id int primary key, g numeric generated always as (id / 3.0) stored);
        insert into thirds values (1)""")
    with pytest.warns(UserWarning, match="words is left out"):
        local.main.sync_from_postgres(source.url)
    source.run("insert into t values (1, 'a'); update t set id = 2")
    with warnings.catch_warnings(action="error"):
        local.main.sync_from_postgres(source.url)
    assert local.main.execute("select * from t").rows == [(2, "a", 4)]
    assert local.main.execute("select * from thirds").rows == [(1,)]


def test_a_transaction_is_whole_and_in_the_order_of_commits(local, source):
    source.run("create table t (id int primary key, body text)")
    local.main.sync_from_postgres(source.url)
    with psycopg.connect(source.url) as slow:
        # More than is kept in memory, here and there.
        slow.execute("insert into t select n, repeat('x', 4000) from generate_series(1, 3000) n")
        source.run("insert into t values (0, 'first')")
        assert local.sync()[0].rows == 1
    commits = len(local.main.log())
    assert local.sync()[0].rows == 3000
    assert len(local.main.log()) == commits + 1
    assert source.differences(local.main, "t") == {}


def test_after_a_reset_it_compares_again(local, source):
    source.run(LOANS)
    local.main.sync_from_postgres(source.url)
    earlier = local.main.head
    source.run("delete from loans where id = 1; alter table loans add more int")
    local.sync()
    local.main.reset(earlier)
    local.sync()
    assert source.differences(local.main, "loans") == {}


def test_the_mode_snapshot_needs_no_replication(db, main, empty_postgres_url):
    with Source(empty_postgres_url) as source:
        source.run(LOANS + "create table bag (n int); insert into bag values (1), (1)")
        with pytest.raises(anabranch.InvalidInput, match=r"wal_level = logical.*snapshot"):
            main.sync_from_postgres(source.url)
        assert main.sync_from_postgres(source.url, mode="snapshot").rows == 4
        head = main.head
        assert (db.sync()[0].rows, main.head) == (0, head)
        source.run("""
            update loans set name = null where id = 1; update loans set name = 'ann' where id = 2;
            update loans set name = 'bob' where id = 1; insert into bag values (1)""")
        assert db.sync()[0].rows == 3
        source.run("delete from loans where id = 1; alter table bag add m int default 2")
        db.sync()
        assert source.differences(main, "loans", "bag") == {}
        assert source.leftovers() == []


def test_a_change_of_mode_makes_or_drops_the_slot(local, source):
    source.run(LOANS)
    for mode, leftovers in [("snapshot", 0), ("triggered", 2), ("snapshot", 0)]:
        source.run("update loans set amount = amount + 1")
        assert local.main.sync_from_postgres(source.url, mode=mode).rows == 2
        assert len(source.leftovers()) == leftovers


def test_the_command_line(path, source):
    source.run(LOANS)
    report = run("sync", path, "shop", "--from", source.url, "--table", "loans", "--json")
    assert json.loads(report)["rows"] == 2
    source.run("delete from loans")
    assert json.loads(run("sync", path, "--json"))["rows"] == 2
    assert "retained_bytes" in run("sync", path, "--list")
    run("sync", path, "shop", "--drop")
    assert source.leftovers() == []


def test_a_unique_index_refuses_nothing_that_the_source_s_locale_allows(local, source):
    source.run("create table t (id int primary key, e text); create unique index on t (lower(e))")
    [note] = local.main.sync_from_postgres(source.url).notes
    assert "not unique here" in note
    source.run("insert into t values (1, 'É'), (2, 'é')")
    local.sync()
    assert source.differences(local.main, "t") == {}


def test_arithmetic_never_changes_a_value_in_silence(local, source):
    source.run("""
        create table t (id int primary key, big numeric(30,10) not null default 0 check (big >= 0),
            cash money, span interval, due date, ok boolean);
        insert into t values (1, 12345678901234567890.0123456789, 12.34, '1 mon', '2026-01-01',
            true)""")
    main, before = local.main, source.run("select t::text from t")
    main.sync_from_postgres(source.url, write_back=True)
    for column in ["big", "cash"]:
        with pytest.raises(anabranch.ConstraintError, match=f"{column} is kept as text"):
            main.fork().execute(f"update t set {column} = {column} + 1")
    for column in ["span", "due", "ok"]:
        fork = main.fork()
        fork.execute(f"update t set {column} = {column} + 1")
        with pytest.raises(anabranch.Error, match="does not give an exact"):
            fork.merge()
    assert source.run("select t::text from t") == before
    fork = main.fork()
    fork.execute("insert into t (id) values (2)")
    with fork.connect(dialect="postgres") as connection:
        connection.execute("update t set big = (big::numeric + 1)::text where id = 1")
        assert connection.execute("select cash from t where id = 1").fetchall() == [("$12.34",)]
    with (
        fork.connect(dialect="postgres") as connection,
        pytest.raises(anabranch.Error, match="text"),
    ):
        connection.execute("select id from t where big > 50")
    fork.merge()
    exact = [("12345678901234567891.0123456789",), ("0.0000000000",)]
    assert source.run("select big::text from t order by id") == exact
    assert main.execute("select big from t order by id").rows == exact


@pytest.mark.filterwarnings("ignore:.*is kept as text")
@pytest.mark.parametrize("mode", ["triggered", "snapshot"])
def test_a_decimal_that_is_kept_as_text_compares_as_a_number(local, source, mode):
    source.run("""
        create table t (id int primary key, big numeric unique);
        insert into t values (1, 9.50), (2, 100), (3, 50.00000000000000000001), (4, 50), (5, -7),
            (6, '-Infinity'), (7, 'NaN')""")
    local.main.sync_from_postgres(source.url, mode=mode)
    for rest in ["big > 50 order by id", "big = 9.5", "big between -10 and 60 order by big desc"]:
        select = f"select id from t where {rest}"
        assert local.main.execute(select).rows == source.run(select), rest
    source.run("update t set big = 9.5 where id = 1")
    local.sync()
    select = "select cast(big as text) as shown from t order by big"
    assert local.main.execute(select).rows == source.run(select)
