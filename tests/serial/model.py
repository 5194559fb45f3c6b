"""The model: plain SQLite, running one agent's statements after another's.

Work is a list of steps, a step is a list of the tasks that ran in parallel, and a task is a list of
statements. Each statement is given the ids, the time and the chance that it had.
"""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

from .programs import COUNTERS, SCHEMA
from .traces import MARK, REWIND, Outcome, rows_of


class NotSerial(AssertionError):
    """Anabranch has accepted work that gives something else when it is run in turn."""


class NeedlessRefusal(AssertionError):
    """Anabranch has refused work that gives the same when it is run in turn."""


def with_given_ids(table):
    """A rowid cannot be given from outside, but a key with a default can."""
    name, columns = table.groups()
    return f"""
        create table {name} (id int primary key default (next_id('{name}')), {columns})
        without rowid;
        create trigger {name}_id after insert on {name} begin select take_id('{name}', new.id); end;
    """


class Sqlite:
    def __init__(self, image=None):
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        if image:
            self.db.deserialize(image)
        self.db.execute("pragma foreign_keys = on")
        self.marked = None
        self.ids, self.last_ids, self.tokens, self.time = [], {}, [], None
        self.db.create_function("next_id", 1, self.next_id)
        self.db.create_function("take_id", 2, self.take_id)
        self.db.create_function("random", 0, lambda: self.tokens.pop(0) if self.tokens else 0)
        self.db.create_function("julianday", 1, lambda _: self.time)

    def next_id(self, table):
        unrecorded = self.last_ids.get(table, 0) + 10**9
        return next((id for name, id in self.ids if name == table), unrecorded)

    def take_id(self, table, id):
        self.last_ids[table] = id
        self.ids = [it for it in self.ids if it != (table, id)]

    def run(self, statement):
        if statement == MARK:
            self.marked = self.db.serialize()
        elif statement == REWIND:
            self.db.deserialize(self.marked)
        else:
            return self.execute(statement)
        return Outcome()

    def execute(self, statement):
        self.ids, self.last_ids = statement.ids, {}
        self.tokens, self.time = [*statement.tokens], statement.time
        for table, id in statement.ids:
            if self.query(f"select 1 from {table} where id = {id}")[1]:
                raise NotSerial(f"{statement} was given the id {id}, and so was another row")
        try:
            rows = self.db.execute(statement.sql, statement.parameters).fetchall()
        except sqlite3.IntegrityError:
            return Outcome(is_refused=True)
        [(changed,)] = self.db.execute("select changes()")
        return statement.shown(rows, changed, self.last_ids.get("orders"))

    def query(self, sql):
        cursor = self.db.execute(sql)
        return [it[0] for it in cursor.description], cursor.fetchall()

    def close(self):
        self.db.close()


@dataclass(frozen=True)
class Data:
    image: bytes

    @classmethod
    def initial(cls):
        keyed = re.compile(r"create table (\w+) \(id integer primary key, ([^;]*)\);")
        with closing(Sqlite()) as sqlite:
            sqlite.db.executescript(keyed.sub(with_given_ids, SCHEMA))
            return cls(sqlite.db.serialize())

    @cached_property
    def rows(self):
        with closing(Sqlite(self.image)) as sqlite:
            return rows_of(sqlite.query)

    def after(self, task, counts=lambda statement: True):
        """The data after a task, and how the statements that count have come out differently."""
        differences = []
        with closing(Sqlite(self.image)) as sqlite:
            for statement in task:
                if statement.sql == "rollback" and not sqlite.db.in_transaction:
                    continue
                now = sqlite.run(statement)
                if now != statement.outcome and counts(statement):
                    differences.append(f"{statement} gave {statement.outcome}, and now {now}")
                if statement.sql == "commit" and now.is_refused:
                    sqlite.db.rollback()
            return Data(sqlite.db.serialize()), differences

    def renewed(self, read):
        with closing(Sqlite(self.image)) as sqlite:
            return replace(read, outcome=sqlite.run(read))

    def require(self, rows):
        keys = sorted(rows.keys() | self.rows.keys())
        if wrong := [
            (it, rows.get(it), self.rows.get(it))
            for it in keys
            if rows.get(it) != self.rows.get(it)
        ]:
            raise NotSerial(f"rows differ, as (key, Anabranch's, the model's): {wrong}")


def without_reads(task):
    return [statement for statement in task if not statement.is_read]


class Merge:
    """Work that led from `base` to `source`, run on `target`."""

    def __init__(self, work, base, source, target):
        self.work, self.sides = work, (base, source, target)
        self.data, self.differences = target, []
        for step in work:
            # Parallel tasks read their step's data, and write in turn.
            for task in step[1:]:
                self.differences += self.data.after(task, lambda it: it.is_read)[1]
            for task in [*step[:1], *map(without_reads, step[1:])]:
                self.data, differences = self.data.after(task)
                self.differences += differences

    def accept(self):
        """Gives the data that the merge must have left."""
        if self.differences:
            raise NotSerial(f"stale work was merged: {self.differences[0]}\n{self}")
        return self.data

    def refuse(self, conflicts, replays):
        is_stale = any(conflict.kind == "stale" for conflict in conflicts)
        replayed = COUNTERS if replays else set()
        clashes = set(self.contested()) - replayed and not is_stale
        if not (self.differences or self.has_other_effects(replayed) or clashes):
            raise NeedlessRefusal(f"{conflicts}\n{self}")

    def cells(self):
        """Each cell's name and its values in the base, the source, the target and the result.

        A row that one side has deleted counts as one cell.
        """
        tables = [side.rows for side in (*self.sides, self.data)]
        for key in set().union(*tables):
            rows = [table.get(key) for table in tables]
            if None in rows[1:]:
                yield "row", rows
            else:
                yield from ((it, [row[it] if row else ... for row in rows]) for it in rows[1])

    def contested(self):
        """The names of the cells that both sides have changed."""
        return [name for name, (base, *sides, _) in self.cells() if base not in sides]

    def has_other_effects(self, replayed):
        """Whether its writes now change other cells, or give them other values."""
        return any(
            result != (target if source == base else source)
            for name, (base, source, target, result) in self.cells()
            if base in (source, target) or (source == target and name not in replayed)
        )

    def __str__(self):
        return "\n".join(
            f"step {number}, task {place}: {it} -> {it.outcome} {it.ids}"
            for number, step in enumerate(self.work)
            for place, task in enumerate(step)
            for it in task
        )
