import gc
import sqlite3
import weakref
from contextlib import closing

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

import anabranch
from anabranch import dbapi

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def connection(main):
    main.execute("create table t (id integer primary key, name)")
    return main.connect()


def count(main):
    return main.execute("select count(*) from t").rows[0][0]


def test_writes_wait_for_commit(main, connection):
    cursor = connection.cursor()
    cursor.executemany("insert into t (name) values (?)", [("a",), ("b",)])
    assert (cursor.rowcount, connection.in_transaction, count(main)) == (2, True, 0)
    connection.rollback()
    with connection:
        assert connection.execute("insert into t (name) values ('c')").lastrowid == 1
    assert count(main) == 1


def test_reads_outside_a_transaction_see_the_newest_data(main, connection):
    assert connection.execute("select count(*) from t").fetchone() == (0,)
    main.execute("insert into t (name) values ('a')")
    assert connection.execute("select count(*) from t").fetchone() == (1,)


def test_fetching(connection):
    cursor = connection.execute("select value as n from json_each('[1, 2, 3, 4]')")
    assert cursor.description == (("n", None, None, None, None, None, None),)
    assert (cursor.fetchone(), cursor.fetchmany(2), cursor.fetchall()) == (
        (1,),
        [(2,), (3,)],
        [(4,)],
    )
    assert cursor.fetchone() is None
    cursor.close()
    for use in (cursor.execute, cursor.executescript, lambda _: cursor.fetchmany(0)):
        with pytest.raises(dbapi.ProgrammingError, match="closed"):
            use("select 1")
    connection.row_factory = sqlite3.Row
    assert dict(connection.execute('select 1 as "a""b"').fetchone()) == {'a"b': 1}


@pytest.fixture(params=["ours", "sqlite3"])
def either(request, connection):
    """A connection and its class of cursor, for what the two do alike."""
    if request.param == "ours":
        yield connection, dbapi.Cursor
    else:
        with closing(sqlite3.connect(":memory:")) as theirs:
            yield theirs, sqlite3.Cursor


def test_a_cursor_and_a_row_can_be_subclassed(either):
    connection, cursor_class = either

    class Batching(cursor_class):
        def __init__(self, connection, size=2):
            super().__init__(connection)
            self.arraysize = size

        def __iter__(self):
            return iter(self.fetchmany, [])

    class Row(sqlite3.Row):
        pass

    three = "values (1), (2), (3)"
    assert [*map(len, connection.cursor(Batching).execute(three))] == [2, 1]
    assert [*map(len, Batching(connection, size=1).execute(three))] == [1, 1, 1]
    connection.row_factory = Row
    assert [*map(type, connection.execute(three).fetchall())] == [Row] * 3
    with pytest.raises(sqlite3.ProgrammingError):
        Batching.__new__(Batching).execute(three)


@pytest.mark.parametrize("wrong", ["select nothing", 'select "\ud800"', "select ?"])
def test_a_failed_statement_leaves_no_earlier_result(connection, wrong):
    cursor = connection.execute("select 1")
    with pytest.raises((sqlite3.Error, UnicodeEncodeError)):
        cursor.execute(wrong)
    assert (cursor.fetchall(), cursor.description) == ([], None)


def test_a_row_factory_can_use_its_cursor(connection):
    class Factory:
        def __call__(self, cursor, row):
            return cursor.description[0][0], *row

        def __del__(self):
            cursor.execute("select 2")

    cursor = connection.cursor()
    cursor.row_factory = Factory()
    assert cursor.execute("select 1 as a").fetchmany(-1) == [("a", 1)]
    cursor.row_factory = None
    assert cursor.fetchall() == [(2,)]


def test_a_cursor_in_a_cycle_is_freed(connection):
    cursor = connection.cursor()
    cursor.row_factory, weak = cursor.execute, weakref.ref(cursor)
    del cursor
    gc.collect()
    assert weak() is None


@pytest.mark.parametrize(
    ("schema", "first_rows"),
    [
        (
            "t(id primary key, v references p); create table c(t references t);"
            "insert into c values (2)",
            [(1, 999)],
        ),
        ("t(id primary key, v); create table d(v references t(v))", []),
        ("t(id primary key on conflict replace, v references p)", [(2, 999)]),
    ],
    ids=["a parent mends an orphan", "a key that does not fit", "a row replaces an orphan"],
)
def test_many_inserts_meet_foreign_keys_as_in_sqlite3(main, schema, first_rows):
    def outcome(connection):
        connection.executescript(f"""
            pragma foreign_keys = off; create table p(id primary key); create table {schema};
            pragma foreign_keys = on
        """)
        try:
            rows = [*first_rows, *((n, None) for n in range(2, 258 - len(first_rows)))]
            connection.executemany("insert into t values (?, ?)", rows)
        except sqlite3.IntegrityError:
            return None
        return connection.execute("select count(*), changes() from t").fetchone()

    with closing(sqlite3.connect(":memory:")) as plain:
        assert outcome(main.connect()) == outcome(plain)


def test_many_large_rows_are_taken_a_few_at_a_time(path):
    made, ahead = [], []

    def rows():
        for number in range(60):
            made.append(number)
            yield number, "x" * 1_000_000

    with anabranch.open(path) as db, db.main.connect() as connection:
        connection.execute("create table t (n, text)")
        connection.create_function("seen", 1, lambda n: ahead.append(len(made) - n))
        connection.executemany("insert into t values (seen(?), length(?))", rows())
    assert len(ahead) == 60
    assert max(ahead) < 15


def test_autocommit(main, connection):
    connection.isolation_level = None
    connection.execute("insert into t (name) values ('a')")
    assert count(main) == 1


def test_a_python_function(main, connection):
    connection.create_function("inverse", 1, lambda x: 1 / x)
    assert connection.execute("select inverse(4)").fetchone() == (0.25,)
    with pytest.raises(ZeroDivisionError):
        connection.execute("select inverse(0)")
    connection.create_function("again", 0, lambda: connection.execute("select 1"))
    with pytest.raises(anabranch.InvalidInput, match="calling it"):
        connection.execute("select again()")
    connection.close()
    with pytest.raises(anabranch.SqlError, match="no such function"):
        main.execute("select inverse(4)")


def test_module_level_connect(path):
    connection = dbapi.connect(path)
    connection.executescript("create table t (x); insert into t values (1)")
    connection.close()
    assert list(path.parent.iterdir()) == [path]
    assert (dbapi.apilevel, dbapi.paramstyle) == ("2.0", "qmark")


@pytest.fixture
def engine(main):
    engine = sa.create_engine("sqlite://", creator=main.connect, poolclass=sa.QueuePool)
    yield engine
    engine.dispose()


@pytest.mark.parametrize("through", ["connection", "engine"])
def test_pandas(main, through, request):
    target = request.getfixturevalue(through)
    frame = pd.DataFrame(
        {
            "n": [1, 2],
            "x": [0.5, None],
            "text": ["é", "'"],
            "when": pd.to_datetime(["2026-01-02 03:04:05", "2026-02-03 00:00:00"]),
        }
    )
    frame.to_sql("frame", target, index=False)
    frame.to_sql("frame", target, index=False, if_exists="replace")
    back = pd.read_sql("select * from frame", target, parse_dates=["when"])
    pd.testing.assert_frame_equal(back, frame)
    assert pd.read_sql("select name from system.branches", target)["name"].tolist() == ["main"]
    assert main.execute("select count(*) from frame").rows == [(2,)]


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(unique=True)
    loans: orm.Mapped[list["Loan"]] = orm.relationship()


class Loan(Base):
    __tablename__ = "loans"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    customer_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("customers.id"))
    terms: orm.Mapped[dict] = orm.mapped_column(sa.JSON)


def test_sqlalchemy_orm(main, engine):
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Customer(name="Ann", loans=[Loan(terms={"years": n}) for n in (15, 30)]))
        session.commit()
        with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
            session.add(Customer(name="Ann"))
        ann = session.scalars(sa.select(Customer).where(Customer.name.regexp_match("^A"))).one()
        assert [(loan.id, loan.terms["years"]) for loan in ann.loans] == [(1, 15), (2, 30)]

    inspector = sa.inspect(engine)
    assert inspector.get_table_names() == ["customers", "loans"]
    assert inspector.get_pk_constraint("loans")["constrained_columns"] == ["id"]
    assert inspector.get_foreign_keys("loans")[0]["referred_table"] == "customers"

    fork_id = main.fork().execute("insert into customers (name) values ('Bo')").lastrowid
    with orm.Session(engine) as session, session.begin():
        session.add(cy := Customer(name="Cy"))
        session.flush()
        assert cy.id != fork_id


def test_a_change_of_schema_commits_by_itself_as_in_sqlite3(main, connection):
    connection.executescript("""
        create table child (parent references t on delete cascade);
        insert into t values (1, 'a'); insert into child values (1);
    """)
    connection.execute("create table rebuilt (id integer primary key, name)")
    assert not connection.in_transaction
    connection.execute("pragma foreign_keys = off")
    connection.execute("insert into rebuilt select * from t")
    with pytest.raises(anabranch.SqlError, match="no effect inside a transaction"):
        connection.execute("pragma foreign_keys = on")
    connection.execute("drop table t")
    connection.execute("alter table rebuilt rename to t")
    connection.commit()
    assert main.execute("select * from child join t on id = parent").rows == [(1, 1, "a")]


def test_settings_of_sqlite3_are_honoured_or_refused(connection, monkeypatch):
    monkeypatch.setitem(sqlite3.adapters, (complex, sqlite3.PrepareProtocol), str)
    assert connection.execute("select ?", (1j,)).fetchone() == ("1j",)
    for name in ("text_factory", "autocommit"):
        with pytest.raises(AttributeError, match=name):
            setattr(connection, name, True)


def test_an_adapter_applies_to_a_subclass_of_one_of_sql_s_types(main, monkeypatch):
    class Cents(int):
        pass

    class Name(str):
        pass

    monkeypatch.setitem(sqlite3.adapters, (Cents, sqlite3.PrepareProtocol), lambda it: it / 100)
    assert main.execute("select ?, ?, ?", (Cents(250), Name("a"), True)).rows == [(2.5, "a", 1)]


@pytest.mark.parametrize(
    "sql",
    [
        "select last_insert_rowid()",
        "select CHANGES()",
        "insert into o values (last_insert_rowid())",
    ],
)
def test_a_call_without_a_connection_cannot_ask_about_an_earlier_one(main, sql):
    main.executescript("create table c (id integer primary key); create table o (c)")
    main.execute("insert into c values (7)")
    with pytest.raises(anabranch.SqlError, match="lastrowid"):
        main.execute(sql)
    with main.transaction() as tx:
        tx.execute("insert into c values (8)")
        tx.execute("insert into o values (last_insert_rowid())")
    assert main.execute("select c from o").rows == [(8,)]
