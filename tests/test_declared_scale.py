"""In SQLite's dialect, the scale that a column declares holds on every write."""

import random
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
