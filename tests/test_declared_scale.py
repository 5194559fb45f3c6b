"""In SQLite's dialect, the scale that a column declares holds on every write."""

import random
import sqlite3
from decimal import ROUND_HALF_UP, Decimal

import pytest

import anabranch

ACCOUNTS = """
    create table accounts (id integer primary key, balance numeric(14, 2), rate DECIMAL (5,1), raw);
    insert into accounts values (1, 999.90, 0, 999.90);
"""
LEDGER = """
    create table accounts (id integer primary key, balance numeric(14, 2) check (balance >= 0));
    create table entries (id integer primary key, amount numeric(14, 2));
    create trigger pay after insert on entries begin
        update accounts set balance = balance - new.amount;
    end;
"""


def balance(data):
    return data.execute("select balance from accounts where id = 1").rows[0][0]


def test_each_form_of_write_is_rounded(main):
    main.executescript(ACCOUNTS)
    for sql in [
        "update accounts set balance = balance - ?",
        "update or replace main.Accounts as a set raw = 1 is distinct from 2, [balance] = "
        "a.balance - x -- less\n from (select ? as x)",
        "update accounts set (raw, balance) = (1, balance - ?) where id = 1",
        "update accounts set (balance) = (balance - ?)",
        "update accounts set (balance, raw) = ((select accounts.balance - ?, 2))",
        "replace into accounts values (2, 0, 0, 0), (1, 999.90 - :x, 0, 0)",
        "replace into accounts (balance, id) values (0, 2) union all select 999.90 - ?, 1",
        "with w as (select 1) replace into accounts select id, balance - ?, 0, 0 from accounts",
        "insert into accounts (id, balance) select 1, ? where true on conflict (id) do update "
        "set balance = balance - excluded.balance on conflict do nothing",
    ]:
        with main.transaction() as tx:
            tx.execute("update accounts set balance = 999.90")
            tx.execute(sql, [0.07])
        assert balance(main) == 999.83, sql


def test_other_columns_and_other_values_are_left_alone(main):
    main.executescript(ACCOUNTS)
    result = main.execute("update accounts set raw = raw - 0.07, rate = 0.25 returning raw, rate+0")
    assert (result.columns, result.rows) == (["raw", "rate+0"], [(999.90 - 0.07, 0.3)])
    for value in (None, "n/a", "1e", "", b"\x01", 2**63 - 1, float("inf"), 123456789012345.67):
        main.execute("update accounts set balance = ?", [value])
        assert balance(main) == value


def test_no_pragma_turns_the_rounding_off(main):
    connection = main.connect()
    connection.executescript("pragma legacy_alter_table = on;" + ACCOUNTS)
    connection.execute("update accounts set balance = balance - 0.07")
    assert connection.execute("select balance from accounts").fetchall() == [(999.83,)]


def test_constraints_see_the_rounded_value(main):
    main.execute("create table t (n numeric(5, 2) unique check (n <= 0.3))")
    assert main.execute("insert into t values (0.1 + 0.2) returning n").rows == [(0.3,)]
    with pytest.raises(anabranch.ConstraintError, match="UNIQUE"):
        main.execute("insert into t values (0.299)")


def test_products_round_as_decimals_do(main):
    main.execute("create table t (id integer primary key, n numeric(19, 2))")
    chance = random.Random(4)
    prices = [Decimal(chance.randint(-(10**8), 10**8) * 20) / 100 for _ in range(3000)]
    wanted = [
        float((it * Decimal("1.075")).quantize(Decimal(".01"), ROUND_HALF_UP)) for it in prices
    ]
    main.executemany("insert into t (n) values (?)", [[float(it) * 1.075] for it in prices])
    main.executemany("insert into t (n) values (?)", [[it * Decimal("1.075")] for it in prices])
    assert [n for (n,) in main.execute("select n from t order by id")] == wanted * 2


def test_a_decimal_that_would_lose_digits_is_refused(main):
    main.execute("create table t (scaled numeric(30, 2), plain decimal, words text)")
    long = Decimal("123456789012345678.91")
    for column in ("scaled", "plain"):
        with pytest.raises(anabranch.LimitExceeded, match=f"{long} cannot be stored exactly"):
            main.executemany(f"insert into t ({column}) values (?)", [[1], [long]])
    main.execute("insert into t values (?, ?, ?)", [Decimal(2) / 3, Decimal(2**63 - 1), long])
    assert main.execute("select * from t").rows == [(0.67, 2**63 - 1, str(long))]


def test_what_a_trigger_writes_is_rounded_before_it_is_checked(main):
    main.executescript(LEDGER + "insert into accounts values (1, 0.3)")
    schema = main.execute("select * from sqlite_schema").rows
    assert main.execute("insert into entries (amount) values (0.1)").lastrowid == 1
    connection = main.connect()
    assert connection.execute("insert into entries (amount) values (0.2)").rowcount == 1
    assert connection.execute("select changes(), last_insert_rowid()").fetchall() == [(1, 2)]
    connection.commit()
    for verb in ("insert", "insert or rollback"):
        with pytest.raises(anabranch.ConstraintError, match="CHECK"):
            connection.execute(f"{verb} into entries (amount) values (0.01)")
    assert connection.execute("select * from sqlite_temp_schema").fetchall() == []
    assert (balance(main), main.execute("select * from sqlite_schema").rows) == (0, schema)


def test_so_is_one_that_the_other_dialect_fires(main):
    main.executescript(LEDGER + "insert into accounts values (1, 999.97)")
    with main.connect(dialect="postgres") as connection:
        connection.executemany("insert into entries (amount) values (%s)", [[Decimal("0.07")]] * 2)
    assert balance(main) == 999.83


@pytest.mark.parametrize("count", [2, 7, 40])
def test_triggers_fire_once_and_in_their_usual_order(path, count):
    fired = []
    with anabranch.open(path) as db:
        for kind in ("real", "numeric(5, 1)"):
            fork = db.main.fork()
            fork.executescript(f"create table t (a); create table log (n {kind})")
            fork.executescript(
                "".join(
                    f"create trigger g{n} insert on t begin insert into log values ({n}); end;"
                    for n in range(count)
                )
            )
            fork.executescript("insert into t values (1); insert into t values (2)")
            fired.append(fork.execute("select n from log order by rowid").rows)
    assert fired[0] == fired[1]


def test_a_write_through_a_view_is_rounded(main):
    main.executescript(ACCOUNTS)
    main.executescript("""
        create view fees as select 0 as fee;
        create trigger charge instead of insert on fees begin
            update accounts set balance = balance - new.fee;
        end;
        insert into fees values (0.07);
    """)
    assert balance(main) == 999.83


def test_a_temporary_table_cannot_take_a_triggers_rows(main):
    main.executescript(LEDGER)
    connection = main.connect()
    connection.execute("create temp table accounts (balance)")
    with pytest.raises(anabranch.SqlError, match='"accounts" hides one that the trigger "pay"'):
        connection.execute("insert into entries (amount) values (1)")


@pytest.mark.parametrize("on_conflict", ["replay", "fail"])
def test_a_merge_rounds_what_it_adds_up(main, on_conflict):
    main.executescript(LEDGER + "insert into accounts values (1, 1000.10)")
    if on_conflict == "fail":
        main.set_merge_rule("accounts", "balance", "sum")
    fork = main.fork()
    fork.execute("insert into entries (amount) values (0.07)")
    main.execute("insert into entries (amount) values (0.20)")
    fork.merge(on_conflict=on_conflict)
    assert balance(main) == 999.83


@pytest.mark.parametrize("kind", ["stored", "virtual"])
@pytest.mark.parametrize("scale", [-2, 0, 2, 8])
def test_a_generated_column_holds_what_a_write_would(main, kind, scale):
    main.execute(f"""
        create table t (
            x, written numeric(30, {scale}), made numeric(30, {scale}) as (x -- as it is
        ) {kind})
    """)
    main.execute(f"alter table main.t add added decimal(30, {scale}) generated always as (x)")
    chance = random.Random(5)
    values = [chance.randint(-(10**7), 10**7) / 5 * 1.075 for _ in range(2000)]
    values += [chance.randint(0, 10**5) / 1000 - 100 for _ in range(2000)]
    values += [None, "n/a", "1.005", b"1", 150, float("inf"), 1234567.123456789]
    values += [2**63 - 1, 123456789012345.67] if scale >= 2 else []
    main.executemany("insert into t (x, written) values (?1, ?1)", [[it] for it in values])
    assert main.execute("select * from t where made is not written or added is not made").rows == []


def test_a_rounded_definition_works_in_plain_sqlite_and_reads_as_it_was_written(main):
    main.execute("create table t (net numeric(8, 2), gross numeric(8, 2) as (net * 1.075) stored)")
    main.execute("alter table t rename net to price")
    [(sql,)] = main.execute("select sql from sqlite_schema where name = 't'").rows
    plain = sqlite3.connect(":memory:")
    plain.execute(sql)
    assert plain.execute("insert into t values (8.20) returning gross").fetchall() == [(8.82,)]
    plain.close()
    main.executescript(f"drop table t; {sql}")
    assert main.execute("select sql from sqlite_schema where name = 't'").rows == [(sql,)]
    with main.connect(dialect="postgres") as connection:
        shown = "select generation_expression from information_schema.columns where is_generated"
        assert connection.execute(f"{shown} = 'ALWAYS'").fetchall() == [("(price * 1.075)",)]


@pytest.mark.parametrize("temp", ["", "temp"])
@pytest.mark.parametrize(
    "default", ["8.815", "'8.815'", "+8.815", "(8.2 * 1.075)", "(8.815 + random() % 1)"]
)
def test_a_default_is_rounded(main, temp, default):
    connection = main.connect()
    connection.executescript(f"""
        create {temp} table t (a, n numeric(8, 2) default {default} check (n = 8.82));
        create {temp} table u (a);
        create {temp} trigger g after insert on u begin insert into t (a) values (new.a); end;
        insert into t default values;
        insert into t (a) values (1), (2 -- two
        );
        insert into t (a) select a from t where a = 1 on conflict do nothing;
        insert into u values (1);
    """)
    connection.executemany("insert into t (a) values (?)", [[1]] * 300)
    assert connection.execute("select n, count(*) from t group by n").fetchall() == [(8.82, 305)]


def test_so_is_one_that_no_insert_asks_for(main):
    main.executescript("""
        create table t (n numeric(8, 2) not null default (8.2 * 1.075));
        insert or replace into t values (null);
        alter table t add column m numeric(8, 2) default -1.005;
    """)
    assert main.execute("select * from t").rows == [(8.82, -1.01)]


def test_what_a_temporary_trigger_writes_is_rounded(main):
    main.executescript(LEDGER + "insert into accounts values (1, 1000)")
    connection = main.connect()
    connection.execute("insert into entries (amount) values (0.1)")
    connection.executescript("""
        create temp table fees (fee numeric(5, 2));
        create temp trigger "Fee" after insert on main.entries begin
            update accounts set balance = balance - new.amount / 3;
            insert into fees values (new.amount / 3);
        end;
    """)
    schema = connection.execute("select * from sqlite_temp_schema").fetchall()
    assert connection.execute("insert into entries (amount) values (0.1)").rowcount == 1
    connection.commit()
    for verb in ("insert", "insert or rollback"):
        with pytest.raises(anabranch.ConstraintError, match="CHECK"):
            connection.execute(f"{verb} into entries (amount) values (2000)")
        assert connection.execute("select * from sqlite_temp_schema").fetchall() == schema
    assert (balance(main), connection.execute("select * from fees").fetchall()) == (
        999.77,
        [(0.03,)],
    )


def test_a_precision_from_the_other_dialect_holds(main):
    main.execute("create table loose (n numeric(4, 2))")
    with main.connect(dialect="postgres") as connection:
        connection.execute("create table t (n numeric(4, 2), w numeric(9, 2), f numeric(2, 2))")
        connection.execute("alter table t alter w type numeric(3), add m numeric(4, 2)")
        connection.execute("alter table loose add check (n > 0)")
    main.executescript("""
        insert into t values (-99.994, 999, 0, null);
        insert into loose values (100);
        create trigger g after update on loose begin update t set m = new.n * 10; end;
    """)
    for column, value in [("n", 99.995), ("n", "-100"), ("w", 1000), ("f", 1), ("m", 1e999)]:
        with pytest.raises(anabranch.LimitExceeded, match=f"overflow: t.{column} is numeric"):
            main.execute(f"update t set {column} = ?", [value])
    with main.connect(dialect="postgres") as connection, pytest.raises(anabranch.Error) as caught:
        connection.execute("update loose set n = 10")
    assert caught.value.sqlstate == "22003"


def test_a_sum_beyond_the_precision_is_a_conflict(main):
    with main.connect(dialect="postgres") as connection:
        connection.execute("create table t (id int primary key, n numeric(4, 2))")
        connection.execute("insert into t values (1, 0)")
    main.set_merge_rule("t", "n", "sum")
    small, large = main.fork(), main.fork()
    for branch, amount in (main, 60), (small, 39.99), (large, 0.01):
        branch.execute("update t set n = ?", [amount])
    small.merge()
    with pytest.raises(anabranch.MergeConflict) as caught:
        large.merge()
    assert "numeric field overflow" in caught.value.conflicts[0].hint
    assert main.execute("select n from t").rows == [(99.99,)]


def test_a_merge_brings_rounded_definitions_and_their_rows(main):
    main.execute("create table t (id integer primary key, net numeric(8, 2))")
    fork = main.fork()
    fork.executescript("""
        alter table t add gross numeric(8, 2) as (net * 1.075);
        create table u (a, fee numeric(8, 2) default (8.2 * 1.075));
        insert into u (a) select count(*) * 0 from t;
    """)
    main.execute("insert into t (net) values (8.20)")
    fork.merge()
    assert main.execute("select gross, fee from t, u").rows == [(8.82, 8.82)]
