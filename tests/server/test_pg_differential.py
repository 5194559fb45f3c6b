"""The same statements on Anabranch and on PostgreSQL: values, names, types, tags and SQLSTATEs."""

import os
import random
import re
from pathlib import Path

import psycopg
import pytest
from psycopg.pq import DiagnosticField

from . import generated
from .twins import emptied

QUERIES = Path(__file__).parent / "queries"
SEEDS = range(int(os.environ.get("ANABRANCH_SEEDS", "3")))

PARAMETERS = [
    ("select $1", ["a"]),
    ("select $1::int + $2, $3 || 'x', not $4, $1::int", ["1", "2", "a", "t"]),
    ("select id from people where name = $1 and age > $2 and pay <= $3", ["Ann", "20", "900"]),
    ("select id from people where seen > $1 or joined < $2 or born = $3", ["2024-02-02"] * 3),
    ("select id from people where id = any($1) or name <> all($2)", ["{1,2}", "{Ann,bob}"]),
    ("select id from people where id in ($1, $2) and name like $3", ["1", "2", "%n"]),
    ("select id from people where age between $1 and $2 and active = $3", ["1", "40", "t"]),
    ("select id from people where $1::int is null or team = $1", [None]),
    ("select id from people order by id limit $1 offset $2", ["2", "1"]),
    ("select seen + $1, info ->> $2, info @> $3, marks[$4] from people", ["1 day", "a", "{}", "1"]),
    ("select coalesce($1, age), case when $2 then $3 else pay end from people", [None, "t", "1.5"]),
    (
        "select substr(name, $1), round(pay, $2), date_trunc($3, seen) from people",
        ["2", "1", "day"],
    ),
    ("select age / $1, count(*) from people group by age / $1", ["10"]),
    ("select * from unnest($1::int[], $2::text[])", ["{1,2}", "{a,b}"]),
    ("select id from teams union select $1", ["9"]),
    ("insert into stock values ($1, $2, $3, $4) returning *", ["x", "1", "2.555", "n"]),
    ("insert into stock (sku, count) select $1, $2 returning *", ["x", "1"]),
    ("update people set token = $1, photo = $2, tags = $3 where id = $4", [None, "a", "{}", "1"]),
    ("select id from teams where id = $1", ["x"]),
]


@pytest.fixture(scope="module")
def both(shared, twin_url):
    with (
        psycopg.connect(shared.postgres_url(), autocommit=True) as ours,
        psycopg.connect(emptied(twin_url), autocommit=True) as theirs,
    ):
        for connection in (ours, theirs):
            connection.execute("set time zone 'UTC'")
            connection.execute((QUERIES / "schema.sql").read_text())
        yield ours.pgconn, theirs.pgconn


def describe(result, sql):
    if state := result.error_field(DiagnosticField.SQLSTATE):
        return {"error": state.decode()}
    columns = range(result.nfields)
    rows = [[result.get_value(row, at) for at in columns] for row in range(result.ntuples)]
    is_sorted = re.search(r"order by [^)]*$|\) (desc |nulls \w+ ?)*, 1, 2 limit", sql)
    return {
        "names": [result.fname(at) for at in columns],
        "types": [result.ftype(at) for at in columns],
        # PostgreSQL folds a constant condition away, and then has the modifier of one branch.
        "modifiers": "case when" in sql or [result.fmod(at) for at in columns],
        "rows": rows if is_sorted else sorted(rows, key=repr),
        "tag": result.command_status,
    }


def outcome(connection, sql, values=None):
    connection.exec_(b"begin")
    try:
        if values is None:
            return describe(connection.exec_(sql.encode()), sql)
        if "error" in (prepared := describe(connection.prepare(b"", sql.encode()), sql)):
            return prepared
        statement = connection.describe_prepared(b"")
        result = connection.exec_prepared(b"", [value and value.encode() for value in values])
        types = [statement.param_type(at) for at in range(statement.nparams)]
        return {**describe(result, sql), "parameters": types}
    finally:
        connection.exec_(b"rollback")


def agree(both, sql, values=None):
    ours, theirs = (outcome(connection, sql, values) for connection in both)
    assert ours == theirs, sql
    return theirs


def lines(name):
    return [line for line in (QUERIES / name).read_text().splitlines() if line[:2] != "--"]


@pytest.mark.parametrize("name", ["expressions.sql", "queries.sql", "changes.sql"])
def test_ordinary_statements(both, name):
    for sql in lines(name):
        assert "error" not in agree(both, sql), sql


def test_mistakes(both):
    for sql in lines("errors.sql"):
        assert "error" in agree(both, sql), sql


def test_parameters_take_their_types_from_their_places(both):
    for sql, values in PARAMETERS:
        agree(both, sql, values)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_queries(both, seed):
    results = [agree(both, sql) for sql in generated.queries(seed, 150)]
    assert sum(bool(result.get("rows")) for result in results) > 100


def test_statements_of_one_shape_each_use_their_own_literals(both):
    shapes = [
        "select id + {0}, 'x{0}', -{0}.5 from people where id > {0}",
        "select id, -id, age from people order by {0}, 1 limit {0} offset {0}",
        "select 1.2345::numeric(5,{0}), (interval '{0}' day)::text, interval '{0} hours'",
        "select id / {0}, count(*) from people group by id / 2",
        "select sum(id) over (order by id rows {0} preceding) from people",
    ]
    for shape in shapes:
        for number in (2, 1, 3, 2):
            agree(both, shape.format(number))


def pattern(chance, depth=2):
    """A regular expression with several ways to match."""

    def piece():
        atom = chance.choice(["a", "b", ".", "[ab]"])
        if depth and chance.random() < 0.5:
            atom = f"({pattern(chance, depth - 1)})"
        return atom + chance.choice(["", "", "", "*", "+", "?", "{1,2}", "*?", "+?"])

    branches = range(chance.choice([1, 1, 2]))
    return "|".join("".join(piece() for _ in range(chance.randint(1, 3))) for _ in branches)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_regular_expressions(both, seed):
    chance = random.Random(seed)
    for _ in range(100):
        texts = ",".join("".join(chance.choices("aabbc", k=chance.randint(1, 6))) for _ in range(8))
        match = f"regexp_match(t, '{pattern(chance)}')"
        assert "error" not in agree(both, f"select t, {match} from unnest('{{{texts}}}'::text[]) t")
