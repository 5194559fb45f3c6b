"""A name or an id that has come to stand for something else on one side of a merge."""

import sqlite3

import pytest

import anabranch

TABLES = """
create table t (id serial primary key, a text, c text); create table other (n int);
create table child (parent int references t);
insert into t (a, c) values ('a', 'old')
"""
REBUILD = """create table new (id integer primary key, a text {});
    insert into new ({}) select {} from t; drop table t; alter table new rename to t"""
WITHOUT_C = REBUILD.format("", "id, a", "id, a")
WITH_NEW_C = REBUILD.format(", c text", "id, a", "id, a")
REPLACEMENTS = [
    ("postgres", ["alter table t drop c, add c text"]),
    ("postgres", ["alter table t drop c", "alter table t add c text"]),
    ("postgres", ["alter table t drop c", "alter table t add c int check (c > 0)"]),
    ("postgres", ["alter table t add d text; alter table t drop c; alter table t rename d to c"]),
    ("postgres", ["alter table t rename c to d; alter table t add c text; alter table t drop d"]),
    ("sqlite", ["alter table t drop c; alter table t add c text"]),
    ("sqlite", ["alter table t drop c", "alter table t add c text"]),
    ("sqlite", [WITHOUT_C, "alter table t add c text"]),
    ("sqlite", [WITHOUT_C, WITH_NEW_C]),
    ("sqlite", [*WITHOUT_C.split(";"), *WITH_NEW_C.split(";")]),
    ("sqlite", [WITH_NEW_C]),
    ("sqlite", [REBUILD.format(", c text", "id, a, c", "id, a, null")]),
]


def run(branch, script, dialect="postgres"):
    if dialect == "sqlite":
        branch.executescript(script)
        return
    with branch.connect(dialect=dialect) as conn:
        conn.executescript(script)


def next_id(branch):
    return branch.execute("insert into t (a) values ('next')").lastrowid


@pytest.fixture
def main(tmp_path):
    with anabranch.open(tmp_path / "db") as db:
        run(db.main, TABLES)
        yield db.main


@pytest.fixture(params=["fork first", "parent first"])
def sides(request, main):
    fork = main.fork()
    return (fork, fork, main) if request.param == "fork first" else (fork, main, fork)


@pytest.mark.parametrize(("dialect", "scripts"), REPLACEMENTS)
def test_old_values_stay_out_of_a_new_column_of_the_same_name(main, sides, dialect, scripts):
    fork, migrator, writer = sides
    for script in scripts:
        run(migrator, script, dialect)
    writer.execute("insert into t (a, c) values ('b', 'old')")
    with pytest.raises(anabranch.MergeConflict, match="dropped the column"):
        fork.merge()
    writer.execute("update t set c = null where a = 'b'")
    fork.merge(stale="ignore")
    assert main.execute("select a, c from t order by a").rows == [("a", None), ("b", None)]


def test_indexes_and_views_follow_a_replaced_column_only_where_it_was_replaced(main):
    dependents = "create index i on t (c); create view v as select c from t"
    run(main, dependents)
    fork = main.fork()
    run(fork, f"drop view v; alter table t drop c, add c text default 'new'; {dependents}")
    run(main, "insert into t (a) values ('b'); create unique index u on t (c)")
    with pytest.raises(anabranch.MergeConflict, match='"u"'):
        fork.merge()
    run(main, "drop index u")
    fork.merge()
    assert main.execute("select c from v").rows == [("new",), ("new",)]
    assert len(main.execute("select c from t indexed by i where c = 'new'").rows) == 2


def test_a_column_that_both_sides_replaced_goes_on_merging(main):
    fork = main.fork()
    for side in (fork, main):
        run(side, "alter table t drop c, add c text")
    for value in ("x", "y"):
        run(fork, f"update t set c = '{value}'")
        run(main, "insert into other values (1)")
        fork.merge(stale="ignore")
        assert main.execute("select c from t").rows == [(value,)]


def test_a_replaced_column_is_in_the_diff_the_patch_and_a_revert(main):
    fork = main.fork()
    run(fork, "alter table t drop c; alter table t add c text default 'new'", "sqlite")
    diff = fork.diff()
    assert sorted((it.op, it.name) for it in diff.schema) == [("create", "c"), ("drop", "c")]
    original = sqlite3.connect(":memory:")
    original.executescript("create table t (id, a, c); insert into t values (1, 'a', 'old')")
    original.executescript(diff.patch("sqlite"))
    assert original.execute("select c from t").fetchall() == [("new",)]
    original.close()
    main.execute("insert into t (a) values ('b')")
    commit = fork.merge().commit
    assert main.execute("select c from t").rows == [("new",), ("new",)]
    main.revert(commit)
    assert main.execute("select c from t").rows == [("old",), (None,)]


@pytest.mark.parametrize(
    "work", ["insert into other values (1)", "insert into t (a) values ('b'), ('c')"]
)
@pytest.mark.parametrize(
    "migration", ["select 1", "alter table t alter a set not null", "create table u (a int)"]
)
def test_a_merge_keeps_a_setval_on_a_serial_key(main, sides, migration, work):
    fork, setter, writer = sides
    run(setter, f"select setval('t_id_seq', 1000); {migration}")
    run(writer, work)
    fork.merge()
    assert next_id(main) == 1001


def test_a_setval_outlasts_a_write_during_the_merge_and_a_second_merge(main):
    fork = main.fork()
    inner = fork.fork()
    run(
        inner,
        "select setval('t_id_seq', 1000); alter table t rename to u; alter table u rename to t",
    )
    run(fork, "insert into t (a) values ('b')")
    inner.merge()
    writes = ["insert into other values (1)"]

    def write_once(_):
        while writes:
            main.execute(writes.pop())

    fork.merge(check=write_once)
    assert next_id(main) == 1001


def test_a_merge_keeps_a_setval_on_a_new_table_and_one_that_goes_back(main):
    run(main, "select setval('t_id_seq', 1000)")
    fork = main.fork()
    run(fork, "create table u (id serial primary key); select setval('u_id_seq', 50)")
    run(fork, "select setval('t_id_seq', 10)")
    run(main, "insert into other values (1)")
    fork.merge()
    assert (next_id(main), main.execute("insert into u default values").lastrowid) == (11, 51)


@pytest.mark.parametrize("options", [{}, {"stale": "ignore"}, {"on_conflict": "source"}])
@pytest.mark.parametrize(
    "work",
    [
        "insert into t (a, c) values ('b', 'old')",
        "update t set c = 'meant for a'",
        "insert into child values (1)",
    ],
)
def test_ids_from_before_a_restart_are_not_taken_for_new_ones(sides, work, options):
    fork, restarter, writer = sides
    run(restarter, "truncate t restart identity cascade")
    run(restarter, "insert into t (a, c) values ('z', 'old'), ('b', 'old')")
    run(writer, work)
    with pytest.raises(anabranch.MergeConflict, match="restarted"):
        fork.merge(**options)


@pytest.mark.parametrize("table", ["t", "child"])
def test_a_restarted_table_merges_only_with_those_that_refer_to_it(main, table):
    run(main, "insert into t (a) values ('b'); insert into child values (1)")
    fork = main.fork()
    run(fork, "truncate t restart identity cascade; insert into t (a) values ('y'), ('z')")
    run(fork, "insert into child values (2)")
    with pytest.raises(anabranch.MergeConflict, match="both together"):
        fork.merge(tables=[table])
    fork.merge(tables=["t", "child"])
    assert main.execute("select a from t join child on id = parent").rows == [("z",)]


def test_a_merge_carries_a_restart(main):
    run(main, "insert into t (a) values ('b'), ('c')")
    fork, earlier = main.fork(), main.fork()
    run(fork, "truncate t restart identity cascade; insert into t (a) values ('z')")
    run(main, "insert into other values (1)")
    fork.merge()
    assert [next_id(main), next_id(fork)] == [2, 3]
    fork.merge()
    next_id(earlier)
    with pytest.raises(anabranch.MergeConflict, match="restarted"):
        earlier.merge()


@pytest.mark.parametrize("key", ["primary key", ""])
def test_a_fork_from_before_a_sequence_restarted_cannot_repeat_its_values(main, key):
    run(main, f"create sequence s; create table u (id int default nextval('s') {key})")
    run(main, "insert into u default values")
    before = main.head
    run(main, "delete from u; alter sequence s restart")
    run(main, "insert into u values (default), (default)")
    fork = main.fork(at=before)
    run(fork, "insert into u default values")
    with pytest.raises(anabranch.MergeConflict, match="restarted"):
        fork.merge(stale="ignore")


def test_equal_rows_with_ids_from_two_counters_are_two_rows(main):
    create = "create table u (id integer primary key, a); insert into u (a) values ('same')"
    fork = main.fork()
    main.executescript("create table u (id integer primary key); drop table u")
    for side in (fork, main):
        side.executescript(create)
    with pytest.raises(anabranch.MergeConflict, match="same id"):
        fork.merge(stale="ignore")
