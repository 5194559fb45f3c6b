"""Tables that migration tools rebuild, and the ids of tables that they create."""

from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

import anabranch
from anabranch import ConstraintError, MergeConflict, PermissionDenied
from support.server import Server

SCHEMA = """
    create table accounts (id integer primary key, name text, balance integer,
        boss integer references accounts (id) on delete cascade);
    create table cards (id integer primary key,
        owner int references accounts on delete cascade);
    create table notes (id integer primary key,
        owner int references accounts on delete set null);
    create table loans (id integer primary key, owner int references accounts);
    insert into accounts values (1, 'Ann', 100, null), (2, 'Bo', 100, 1);
    insert into cards values (1, 1);
    insert into notes values (1, 1);
    insert into loans values (1, 2);
"""
CHILDREN = "select * from cards union all select * from notes union all select * from loans"
KEPT = [(1, 1), (1, 1), (1, 2)]
SEED = """
    create table teams (id integer primary key, name);
    create table players (id integer primary key, team references teams);
    insert into teams (name) values ('red'), ('blue');
    insert into players (team) values (1), (2);
"""


@pytest.fixture
def bank(main):
    main.executescript(SCHEMA)
    main.set_merge_rule("accounts", "balance", "sum")
    return main


def rows(branch, sql):
    return branch.execute(sql).rows


def rules(branch):
    return rows(branch, "select * from system.merge_rules")


@contextmanager
def batch(engine, recreate="always"):
    with engine.begin() as connection:
        operations = Operations(MigrationContext.configure(connection))
        with operations.batch_alter_table("accounts", recreate=recreate) as table:
            yield table
    engine.dispose()


def embedded(branch):
    return sa.create_engine("sqlite://", creator=branch.connect, poolclass=sa.QueuePool)


def migrate(engine, **options):
    with batch(engine, **options) as table:
        table.alter_column("name", nullable=False)
        table.alter_column("balance", new_column_name="cents", type_=sa.BigInteger)
        table.add_column(sa.Column("email", sa.Text))


def test_a_rebuild_keeps_children_rules_and_ids(bank):
    fork = bank.fork()
    fork.execute("insert into accounts (name) values ('Cy')")
    migrate(embedded(bank))
    assert rows(bank, "select id, cents, boss from accounts") == [(1, 100, None), (2, 100, 1)]
    assert (rows(bank, CHILDREN), rules(bank)) == (KEPT, [("accounts", "cents", "sum")])
    assert bank.execute("insert into accounts (name) values ('Di')").lastrowid == 4
    bank.execute("delete from accounts where id = 4")
    with pytest.raises(ConstraintError):
        bank.execute("insert into cards (owner) values (9)")


@pytest.mark.parametrize("where", ["fork", "main"])
def test_a_rebuild_diffs_and_merges_as_a_rename(bank, where):
    fork, before = bank.fork(), bank.head
    migrated, other = (fork, bank) if where == "fork" else (bank, fork)
    migrate(embedded(migrated))
    with batch(embedded(migrated)) as table:
        table.drop_column("email")
    diff = migrated.diff(before)
    assert ("rename", "column", "cents") in [(it.op, it.kind, it.name) for it in diff.schema]
    assert list(diff) == []

    migrated.execute("update accounts set cents = cents + 5 where id = 1")
    other.execute("update accounts set balance = balance + 7 where id = 1")
    other.execute("insert into accounts values (3, 'Cy', 1, 1)")
    fork.merge()
    assert rows(bank, "select id, cents from accounts") == [(1, 112), (2, 100), (3, 1)]
    assert (rows(bank, CHILDREN), rules(bank)) == (KEPT, [("accounts", "cents", "sum")])


@pytest.mark.parametrize(
    "script",
    [
        "create table new {}; insert into new select * from accounts; drop table accounts;"
        "alter table new rename to accounts",
        "pragma foreign_keys = off; pragma legacy_alter_table = on;"
        "alter table accounts rename to old; create table accounts {};"
        "insert into accounts select id, name, ifnull(balance, 0), boss from old; drop table old",
    ],
)
def test_a_rule_follows_a_rebuild_in_plain_sql(bank, script):
    bank.executescript(script.format("(id integer primary key, name, cents, boss)"))
    assert (rows(bank, CHILDREN), rules(bank)) == (KEPT, [("accounts", "cents", "sum")])


def test_a_copy_that_replaces_nothing_takes_no_rule(bank):
    bank.executescript("""
        create table archive (id integer primary key, cents);
        insert into archive select id, balance from accounts;
        drop table accounts; drop table cards; drop table notes; drop table loans;
    """)
    assert rules(bank) == []


@pytest.mark.parametrize("child", ["cards", "notes", "loans"])
def test_a_drop_that_would_leave_orphans_is_refused(bank, child):
    for other in {"cards", "notes", "loans"} - {child}:
        bank.execute(f"drop table {other}")
    head, refused = bank.head, pytest.raises(ConstraintError, match=f'rows of table "{child}"')
    with refused:
        bank.execute("drop table accounts")
    with refused:
        bank.executescript("drop table accounts; create table accounts (id integer primary key)")
    with refused, bank.transaction() as transaction:
        transaction.execute("drop table accounts")
        assert rows(transaction, f"select count(owner) from {child}") == [(1,)]
    assert (bank.head, rows(bank, "select count(*) from accounts")) == (head, [(2,)])
    bank.executescript(f"delete from {child}; drop table accounts")


def test_a_refused_drop_does_not_stop_a_merge(bank):
    fork = bank.fork()
    with pytest.raises(ConstraintError):
        fork.execute("drop table accounts")
    fork.execute("update accounts set name = 'Al' where id = 1")
    bank.execute("update accounts set balance = 0 where id = 2")
    fork.merge()
    assert rows(bank, "select name, balance from accounts") == [("Al", 100), ("Bo", 0)]


def test_grants_hold_on_a_rebuilt_table(path):
    with anabranch.open(path) as db:
        db.main.executescript(SCHEMA)
        db.create_role("clerk")
        db.grant("clerk", "read", table="accounts", columns=["id", "name", "shown"])
        migrate(embedded(db.main))
        refused = pytest.raises(sa.exc.OperationalError, match='"clerk" could read')
        with refused, batch(embedded(db.main)) as table:
            table.alter_column("cents", new_column_name="shown")
        assert "cents" in db.main.execute("select * from accounts").columns
    with anabranch.open(path, role="clerk") as clerk:
        assert rows(clerk.main, "select name from accounts") == [("Ann",), ("Bo",)]
        with pytest.raises(PermissionDenied):
            clerk.main.execute("select cents from accounts")


def test_over_the_postgres_protocol(path):
    with Server(path) as server, anabranch.open(path) as db:

        def engine(branch):
            url = server.postgres_url(branch).replace("postgresql:", "postgresql+psycopg:")
            return sa.create_engine(url, poolclass=sa.NullPool)

        def execute(branch, sql):
            with engine(branch).begin() as connection:
                result = connection.exec_driver_sql(sql)
                return result.returns_rows and result.all()

        execute("main", SCHEMA)
        db.main.set_merge_rule("accounts", "balance", "sum")
        migrate(engine("main"), recreate="auto")
        assert (rows(db.main, CHILDREN), rules(db.main)) == (KEPT, [("accounts", "cents", "sum")])
        with pytest.raises(sa.exc.InternalError, match="depend on it"):
            execute("main", "drop table accounts")
        execute("main", "drop table accounts cascade")
        assert rows(db.main, CHILDREN) == KEPT

        execute("main", "create table log (id serial primary key); insert into log default values")
        trial = db.main.fork("trial")
        for branch in ("trial", "main"):
            execute(branch, "truncate log restart identity")
            assert execute(branch, "insert into log default values returning id") == [(1,)]
            if branch == "trial":
                trial.discard()


def add_team(branch):
    return branch.execute("insert into teams (name) values (?)", [branch.name]).lastrowid


@pytest.mark.parametrize("purge", [False, True])
def test_a_table_that_no_other_branch_has_starts_at_one(main, purge):
    for _ in range(2):
        trial = main.fork("trial")
        trial.executescript(SEED)
        trial.discard(purge=purge)
    empty = main.head
    main.executescript(SEED)
    main.reset(empty)
    main.executescript(SEED)
    assert rows(main, "select * from teams") == [(1, "red"), (2, "blue")]


def test_a_table_that_another_branch_has_shares_its_ids(main):
    maker = main.fork()
    maker.executescript(SEED)
    heir = maker.fork()
    maker.discard()
    main.execute("create table teams (id integer primary key, name)")
    assert [add_team(main), add_team(heir)] == [3, 4]


def test_a_table_that_is_not_committed_yet_shares_its_ids(main):
    fork, create = main.fork(), "create table teams (id integer primary key, name)"
    with fork.transaction() as transaction:
        transaction.execute(create)
        assert transaction.execute("insert into teams default values").lastrowid == 1
        main.execute(create)
        assert add_team(main) == 2
    fork.merge()


def test_a_restored_branch_generates_ids_of_its_own_again(db, main):
    trial = main.fork("trial")
    trial.executescript(SEED)
    assert add_team(trial) == 3
    trial.discard()
    main.execute("create table teams (id integer primary key, name)")
    assert add_team(main) == 1
    db.restore("trial")
    later = [add_team(it) for it in (trial, main, trial, main)]
    with pytest.raises(MergeConflict):
        trial.merge()
    main.execute("delete from teams where id = 1")
    trial.merge(stale="ignore")
    assert rows(main, "select id from teams") == [(id,) for id in sorted({1, 2, 3, *later})]
    assert len({1, 2, 3, *later}) == 7
