"""Running statements on Anabranch, and noting what each showed and what it took from outside."""

import re
from dataclasses import dataclass, field

import anabranch

TABLES = ["accounts", "seats", "products", "orders", "lines", "audit", "tags", "counters", "log"]
GENERATED = """
    select 'orders', id, token, at from orders union all select 'audit', id, null, at from audit
    union all select 'lines', id, null, null from lines
    union all select 'tags', id, null, null from tags
"""


@dataclass(frozen=True)
class Outcome:
    rows: list = field(default_factory=list)
    changed: int | None = None
    last_id: int | None = None
    is_refused: bool = False


@dataclass
class Statement:
    sql: str
    parameters: tuple
    outcome: Outcome = field(default_factory=Outcome)
    ids: list = field(default_factory=list)
    """The tables and ids of the rows that it added, through triggers too."""
    tokens: list = field(default_factory=list)
    """What `random()` gave."""
    time: float | None = None

    @property
    def is_read(self):
        return self.sql.startswith("select")

    @property
    def is_write(self):
        return self.sql.startswith(("insert", "update", "delete"))

    def shown(self, rows, changed, last_id):
        """Its outcome, without what SQL leaves undefined."""
        is_ordered = self.is_read and "order by" in self.sql
        return Outcome(
            rows if is_ordered else sorted(rows, key=repr),
            changed if self.is_write else None,
            last_id if changed and self.sql.startswith("insert into orders") else None,
        )

    def __str__(self):
        return re.sub(r"\s+", " ", f"{self.sql} {self.parameters}")


MARK, REWIND = Statement("mark", ()), Statement("rewind", ())
"""Around a try that the workspace has undone, commits included."""


def record(connection, sql, parameters):
    def generated():
        # A cursor cannot leave one query unwatched, and no other connection sees the transaction.
        found = connection._native.execute_unwatched(GENERATED, ())[1] if statement.is_write else []
        return {(table, id): inputs for table, id, *inputs in found}

    statement = Statement(sql, parameters)
    before = generated()
    try:
        cursor = connection.execute(sql, parameters)
        statement.outcome = statement.shown(cursor.fetchall(), cursor.rowcount, cursor.lastrowid)
    except anabranch.ConstraintError:
        statement.outcome = Outcome(is_refused=True)
    after = generated()
    statement.ids = sorted(after.keys() - before.keys())
    inputs = [after[key] for key in statement.ids]
    if "as token" in sql:
        inputs = [row[-2:] for row in statement.outcome.rows]
    statement.tokens = [token for token, _ in inputs if token is not None]
    statement.time = next((time for _, time in inputs if time is not None), None)
    return statement


def rows_of(query):
    """Every row by table and key. In the table without a key, a row is its own key."""
    rows = {}
    for table in TABLES:
        select = f"select * from {table}"
        names, found = query("select *, count(*) from log group by 1" if table == "log" else select)
        rows |= {(table, row[0]): dict(zip(names, row, strict=True)) for row in found}
    return rows


def rows_in(data):
    def query(sql):
        result = data.execute(sql, watch=False)
        return result.columns, result.rows

    return rows_of(query)
