"""A migration on one side of a merge, and work that relied on the old schema on the other."""

import pytest

import anabranch

TABLES = """
create schema lending; create sequence receipts;
create type status as enum ('open', 'late', 'paid');
create table t (id serial primary key, amount numeric(10, 2), note varchar(20), n int,
    due timestamp, state status, states status[]);
insert into t (amount, note, n, state) values (1.5, 'a', 1, 'late')
"""
INSERT = """insert into t (amount, note, n, due, state, states)
    values (25.75, 'long note', 100000, '2027-01-05 10:00', 'open', '{open}')"""


def run(branch, script):
    with branch.connect(dialect="postgres") as conn:
        conn.executescript(script)


def rows(branch, sql):
    with branch.connect(dialect="postgres") as conn:
        return [tuple(map(str, row)) for row in conn.execute(sql)]


@pytest.fixture
def db(tmp_path):
    with anabranch.open(tmp_path / "db") as db:
        run(db.main, TABLES)
        yield db


@pytest.fixture(params=["fork migrates", "parent migrates"])
def prepared(request, db):
    def prepare(migration, work):
        fork = db.main.fork()
        sides = (fork, db.main) if request.param == "fork migrates" else (db.main, fork)
        for side, script in zip(sides, (migration, work), strict=True):
            run(side, script)
        return fork

    return prepare


@pytest.mark.parametrize(
    ("migration", "work", "cause"),
    [
        ("alter table t alter amount type bigint using amount * 100", INSERT, "column's type"),
        ("alter table t alter amount type numeric(10, 1)", INSERT, "column's type"),
        ("alter table t alter note type varchar(3)", INSERT, "column's type"),
        ("alter table t alter n type smallint", "update t set n = 100000", "column's type"),
        ("alter table t alter n type bigint using n * 100", INSERT, "column's type"),
        ("alter table t alter n type int using n * 100", INSERT, "converted"),
        ("alter table t alter due type date", INSERT, "column's type"),
        (
            "alter type status rename value 'late' to 'overdue'",
            "insert into t (states) values ('{open,late}')",
            "a label",
        ),
        (
            "alter type status rename value 'late' to 'x';"
            " alter type status rename value 'open' to 'late'",
            "insert into t (state) values ('late')",
            "a label",
        ),
        ("alter type status add value 'x'", "create table u (s status)", "other labels"),
        ("alter type status add value 'x'", "alter table t add s status", "other labels"),
        ("alter type status add value 'x'", "create index on t ((state > 'open'))", "other labels"),
        ("alter type status rename to state", "create table u (s status)", 'type "status"'),
        ("drop schema lending", "create table lending.u (a int)", 'schema "lending"'),
        ("drop schema lending", "create sequence lending.s", 'schema "lending"'),
        (
            "alter sequence receipts rename to r",
            "create table u (a int default nextval('receipts'))",
            'sequence "receipts"',
        ),
        ("alter table t rename n to m", "comment on column t.n is 'N'", "commented"),
        ("alter table t rename to u", "comment on table t is 'T'", "commented"),
    ],
)
def test_work_that_a_migration_would_have_changed_stops_the_merge(prepared, migration, work, cause):
    with pytest.raises(anabranch.MergeConflict, match=cause):
        prepared(migration, work).merge()


@pytest.mark.parametrize(
    "migration",
    [
        "alter table t alter amount type numeric(14, 2), alter note type text",
        "alter table t alter n type bigint using n::bigint, alter id type bigint",
        "alter table t alter note type varchar(9), alter n type numeric(10)",
        "alter table t add c timestamptz default clock_timestamp(), add k serial",
        "alter table t add u uuid not null default gen_random_uuid()",
        "alter type status add value 'x' before 'late'",
        "alter type status rename value 'late' to 'overdue'",
        "alter sequence receipts increment 2; comment on table t is 'T'",
    ],
)
def test_a_migration_that_keeps_the_values_merges_with_new_rows(db, prepared, migration):
    prepared(migration, INSERT).merge()
    found = rows(db.main, "select amount, note, n, state from t where n > 1")
    assert found == [("25.75", "long note", "100000", "open")]


def test_a_conversion_is_stale_once_the_target_has_changed_what_it_read(db):
    fork = db.main.fork()
    run(fork, "alter table t alter amount type numeric(10, 2) using amount * n")
    run(db.main, "update t set n = 2")
    with pytest.raises(anabranch.MergeConflict, match="stale"):
        fork.merge()


@pytest.mark.parametrize("refreshes", [False, True])
@pytest.mark.parametrize(
    ("added", "change", "fee"),
    [
        ("int default 25 not null", "drop default", "25"),
        ("""text default 'it''s "due"'""", "set default 'x'", 'it\'s "due"'),
        ("int", "set default 2", "None"),
    ],
)
def test_the_targets_new_rows_get_what_a_column_was_added_with(db, added, change, fee, refreshes):
    fork = db.main.fork()
    run(fork, f"alter table t add fee {added}; alter table t alter fee {change}")
    run(db.main, f"{INSERT}; update t set note = 'b'")
    if refreshes:
        fork.refresh()
    fork.merge()
    assert rows(db.main, "select note, fee from t") == [("b", fee)] * 2


@pytest.mark.parametrize(
    ("added", "change", "fee"),
    [
        ("numeric(6, 2) default 2.55", "alter table t alter fee type numeric(6, 1)", "2.6"),
        ("bool default true", "alter table t alter fee type text", "true"),
        ("timestamp default '2027-01-05 10:00'", "alter table t alter fee type date", "2027-01-05"),
        ("text default 'late'", "alter table t alter fee type status using fee::status", "late"),
        ("status default 'late'", "alter type status rename value 'late' to 'due'", "due"),
    ],
)
def test_what_a_column_was_added_with_follows_its_type(db, added, change, fee):
    fork = db.main.fork()
    run(fork, f"alter table t add fee {added}; alter table t alter fee drop default; {change}")
    run(db.main, "insert into t (n) values (2)")
    fork.merge()
    assert rows(db.main, "select fee from t") == [(fee,)] * 2
    assert len(db.main.execute("select distinct fee from t").rows) == 1


NUMBERING = (
    "alter table t add k int default nextval('receipts'); alter table t alter k drop default"
)


def test_the_targets_new_rows_draw_from_the_sequence_that_a_column_was_added_with(db):
    fork = db.main.fork()
    run(fork, NUMBERING)
    run(db.main, INSERT)
    fork.merge()
    assert rows(db.main, "select count(distinct k) from t") == [("2",)]


@pytest.mark.parametrize(
    "migration",
    [
        f"{NUMBERING}; drop sequence receipts",
        "alter table t add k int default 2; alter table t alter k type int using k * 100",
    ],
)
def test_a_new_row_whose_value_cannot_be_told_stops_the_merge(db, migration):
    fork = db.main.fork()
    run(fork, migration)
    run(db.main, INSERT)
    with pytest.raises(anabranch.MergeConflict, match="has no value"):
        fork.merge(stale="ignore")


def test_a_new_label_is_reverted_unless_a_row_has_it(db):
    fork = db.main.fork()
    run(fork, "alter type status add value 'void'")
    commit = fork.merge().commit
    run(db.main, "insert into t (state) values ('void')")
    with pytest.raises(anabranch.MergeConflict, match="a label"):
        db.main.revert(commit)
    run(db.main, "update t set state = 'open'")
    db.main.revert(commit)
    assert rows(db.main, "select enum_range(null::status)::text") == [("{open,late,paid}",)]


def test_a_table_does_not_merge_without_its_new_type(db):
    fork = db.main.fork()
    run(fork, "create type grade as enum ('b', 'a'); create table u (g grade)")
    with pytest.raises(anabranch.MergeConflict, match="anabranch:enum:grade"):
        fork.merge(tables=["u"])
    fork.merge(tables=["u", "anabranch:enum:grade"])
    run(db.main, "insert into u values ('a'), ('b')")
    assert rows(db.main, "select g from u order by g") == [("b",), ("a",)]
