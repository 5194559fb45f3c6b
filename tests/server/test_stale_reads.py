"""A merge checks what its fork read, through the command line, HTTP and the Postgres protocol."""

import json
import os
import subprocess
from datetime import date
from decimal import Decimal

import psycopg
import pytest

from support.server import command

from .clients import api, failure, ok

BALANCE = "select sum(amount) from ledger"
WITHDRAW = "insert into ledger (amount) values (-80)"
TAKE_ONE = "update stock set n = n - 1 where n > 0"


class Stopped(Exception):
    """A merge that met conflicts, with all that the front end said of them."""


class Caller:
    """A token of its own. Each call is a new request, connection or process."""

    def __init__(self, server, db):
        self.server, self.token = server, db.create_token("admin")

    def merge(self, fork, **options):
        return self.call("merge", fork, **options)

    def refresh(self, fork, **options):
        return self.call("refresh", fork, **options)


class Http(Caller):
    def post(self, branch, route, **body):
        with api(self.server) as client:
            headers = {"Authorization": f"Bearer {self.token}"}
            return client.post(f"/v1/branches/{branch}/{route}", json=body, headers=headers)

    def run(self, branch, *statements):
        return [ok(self.post(branch, "sql", sql=sql))["rows"] for sql in statements]

    def call(self, verb, fork, **options):
        response = self.post(fork, verb, **options)
        if response.status_code == 409:
            raise Stopped(response.json()["message"])
        return ok(response)


class Postgres(Caller):
    def connect(self, branch, autocommit=True):
        url = self.server.postgres_url(branch)
        return psycopg.connect(url, password=self.token, autocommit=autocommit)

    def run(self, branch, *statements):
        results = []
        for sql in statements:
            with self.connect(branch) as connection:
                cursor = connection.execute(sql)
                results.append([*map(list, cursor)] if cursor.description else [])
        return results

    def call(self, verb, fork, on_conflict=None, stale=None):
        into = "null, " if verb == "merge" else ""
        try:
            with self.connect("main") as connection:
                sql = f"select anabranch_{verb}(%s, {into}%s, %s)"
                connection.execute(sql, [fork, on_conflict, stale])
        except psycopg.IntegrityError as error:
            raise Stopped(error) from None


class SqliteFunctions(Http):
    def call(self, verb, fork, on_conflict=None, stale=None):
        sql = f"select anabranch_{verb}(?, {'null, ' if verb == 'merge' else ''}?, ?)"
        return super().call("sql", "main", sql=sql, params=[fork, on_conflict, stale])


class CliOnFile(Caller):
    def place(self):
        return self.server.path

    def cli(self, name, *arguments):
        line = [*command(), name, self.place(), *arguments]
        environment = {**os.environ, "ANABRANCH_TOKEN": self.token}
        return subprocess.run(line, env=environment, capture_output=True, text=True)

    def run(self, branch, *statements):
        """One run of the command is one caller."""
        done = self.cli("sql", "-b", branch, "--json", "; ".join(statements))
        assert done.returncode == 0, done.stderr
        return [[[*row.values()] for row in json.loads(done.stdout or "[]")]]

    def call(self, verb, fork, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        done = self.cli(verb, fork, *flags)
        if "stopped at" in done.stderr and done.returncode == 1:
            raise Stopped(done.stdout + done.stderr)
        assert done.returncode == 0, done.stderr


class CliOnServer(CliOnFile):
    def place(self):
        return self.server.url


every_front_end = pytest.mark.parametrize(
    "kind", [Http, Postgres, SqliteFunctions, CliOnFile, CliOnServer]
)


@pytest.fixture
def bank(server):
    with server.open() as db:
        db.main.executescript("""
            create table ledger (id integer primary key, amount integer);
            create table stock (id integer primary key, n integer);
            insert into ledger values (1, 100);
            insert into stock values (1, 2);
        """)
        for name in "abc":
            db.main.fork(name)
        yield db


def value(branch, sql):
    return branch.execute(sql, watch=False).rows[0][0]


def second_withdrawal(kind, server, bank):
    """Two callers see 100 and withdraw 80. The first has merged, and the second has fork b."""
    first, second = kind(server, bank), kind(server, bank)
    for caller, fork in ((first, "a"), (second, "b")):
        assert caller.run(fork, BALANCE, WITHDRAW)[0] == [[100]]
    first.merge("a")
    return second


@every_front_end
def test_the_second_withdrawal_is_stale_unless_that_is_ignored(kind, server, bank):
    second = second_withdrawal(kind, server, bank)
    for attempt in (
        lambda: second.merge("b"),
        lambda: second.merge("b", on_conflict="replay"),
        lambda: second.merge("b", on_conflict="source", stale="fail"),
        lambda: second.refresh("b"),
    ):
        with pytest.raises(Stopped, match="stale") as stopped:
            attempt()
        assert all(it in str(stopped.value) for it in (BALANCE, "(100)", "(20)"))
    assert (value(bank.main, BALANCE), value(bank.branch("b"), BALANCE)) == (20, 20)
    second.merge("b", stale="ignore")
    assert value(bank.main, BALANCE) == -60


@every_front_end
def test_replay_takes_each_decrement_until_none_is_left(kind, server, bank):
    caller = kind(server, bank)
    for fork in "abc":
        caller.run(fork, TAKE_ONE)
    caller.merge("a")
    with pytest.raises(Stopped):
        caller.merge("b")
    caller.merge("b", on_conflict="replay")
    with pytest.raises(Stopped, match=r"changes 1 row, .* changes 0 rows"):
        caller.merge("c", on_conflict="replay")
    assert value(bank.main, "select n from stock") == 0


@every_front_end
def test_a_refresh_takes_in_news_and_can_accept_what_is_stale(kind, server, bank):
    second = second_withdrawal(kind, server, bank)
    second.refresh("c")
    assert value(bank.branch("c"), BALANCE) == 20
    second.refresh("b", stale="ignore")
    assert (value(bank.main, BALANCE), value(bank.branch("b"), BALANCE)) == (20, -60)
    second.merge("b")
    assert value(bank.main, BALANCE) == -60


def test_a_token_is_one_caller_in_both_protocols_and_a_reviewer_is_none(server, bank):
    writer, over_wire, reviewer = Http(server, bank), Postgres(server, bank), Http(server, bank)
    over_wire.token = writer.token
    over_wire.run("a", BALANCE)
    reviewer.run("b", BALANCE)
    for fork in "abc":
        writer.run(fork, WITHDRAW)
    writer.run("c", BALANCE)
    bank.main.execute(WITHDRAW)
    for fork in "ac":
        with pytest.raises(Stopped, match="stale"):
            reviewer.merge(fork)
    reviewer.merge("b")


def test_a_query_can_be_left_unwatched(server, bank):
    caller, over_wire = Http(server, bank), Postgres(server, bank)
    ok(caller.post("a", "sql", sql=BALANCE, watch=False))
    ok(caller.post("a", "batch", script=BALANCE, at="a", watch=False))
    ok(caller.post("a", "batch", script=f"{BALANCE}; {WITHDRAW}", watch=False))
    with over_wire.connect("b") as connection:
        for sql in ("set anabranch.watch = off", BALANCE, WITHDRAW):
            connection.execute(sql)
    with over_wire.connect("c", autocommit=False) as connection:
        connection.execute("set local anabranch.watch = false")
        connection.execute(WITHDRAW)
        connection.commit()
        connection.execute(BALANCE)
    bank.main.execute(WITHDRAW)
    caller.merge("a")
    caller.merge("b")
    with pytest.raises(Stopped, match="stale"):
        caller.merge("c")


def test_http_gives_a_stale_conflict_as_data(server, bank):
    caller, sql = Http(server, bank), "select amount from ledger where id = ?"
    ok(caller.post("a", "sql", sql=sql, params=[1]))
    caller.run("a", "update stock set n = 9")
    bank.main.executescript("update ledger set amount = 5; update stock set n = 7")
    stale, cell = ok(caller.post("a", "merge", dry_run=True))["conflicts"]
    fields = ("id", "kind", "table", "sql", "parameters", "base", "target")
    assert [stale[it] for it in fields] == [None, "stale", "ledger", sql, [1], [[100]], [[5]]]
    [skipped] = ok(caller.post("main", "merge_all", forks=["a"], on_error="skip"))["skipped"]
    assert skipped["error"]["conflicts"][0] == stale

    decided = {"resolutions": {cell["id"]: "source"}}
    assert caller.post("a", "merge", **decided).json()["conflicts"] == [stale]
    for options in (
        {"stale": "maybe"},
        {"stale": "ignore", "on_conflict": "replay"},
        {**decided, "on_conflict": "replay"},
    ):
        assert failure(caller.post("a", "merge", **options)) == (400, "invalid_input")
    assert failure(caller.post("main", "refresh")) == (400, "invalid_input")
    ok(caller.post("a", "merge", **decided, on_conflict="target", dry_run=True))
    ok(caller.post("a", "merge", **decided, stale="ignore"))
    assert value(bank.main, "select n from stock") == 9


def test_only_the_pages_that_were_fetched_are_checked(server, bank):
    caller, sql = Http(server, bank), "select id, amount from ledger order by id"
    bank.main.executemany("insert into ledger values (?, 0)", [(id,) for id in range(2, 10)])
    for fork in "ab":
        caller.refresh(fork)
        page = ok(caller.post(fork, "sql", sql=sql, limit=3))
    ok(caller.post("b", "sql", sql=sql, limit=3, cursor=page["next"]))
    for fork in "ab":
        caller.run(fork, WITHDRAW)
    bank.main.execute("update ledger set amount = 1 where id = 6")
    with pytest.raises(Stopped, match="stale"):
        caller.merge("b")
    caller.merge("a")


def test_the_command_line_shows_the_query_and_what_to_do(server, bank, tmp_path):
    caller, file = second_withdrawal(CliOnFile, server, bank), tmp_path / "conflicts.json"
    stopped = caller.cli("merge", "b", "--conflicts", file)
    assert stopped.stdout.startswith(
        f"stale conflict in ledger, from b\n  query:  {BALANCE}\n  then:   (100)\n  now:    (20)\n"
    )
    assert "merge with --stale ignore" in stopped.stdout
    assert "cannot be decided row by row" in stopped.stderr

    written = json.loads(file.read_text())
    [conflict] = written["conflicts"]
    assert (conflict["sql"], "resolution" in conflict) == (BALANCE, False)
    assert caller.cli("merge", "b", "--resolve", file).returncode == 1
    assert (
        caller.cli("merge", "b", "--resolve", file, "--stale=ignore", "--dry-run").returncode == 0
    )
    conflict["resolution"] = "source"
    file.write_text(json.dumps(written))
    assert "is a stale read" in caller.cli("merge", "b", "--resolve", file).stderr
    assert caller.cli("merge", "b", "--stale", "maybe").returncode == 2
    assert "has no parent" in caller.cli("refresh", "main").stderr
    assert value(bank.main, BALANCE) == 20


def test_a_second_revert_says_why_it_changed_nothing(server, bank):
    bank.main.execute(WITHDRAW)
    caller, commit = CliOnFile(server, bank), bank.main.head
    assert caller.cli("revert", commit).returncode == 0
    assert "reverted already" in caller.cli("revert", commit).stderr
    assert (
        "reverted already" in ok(Http(server, bank).post("main", "revert", commit=commit))["note"]
    )


ORDERS = """
    create table orders (
        id serial primary key, token uuid default gen_random_uuid(), made timestamptz default now(),
        luck float8, price numeric(8, 2) check (price > 0), day date, tags text[], doc jsonb,
        customer text unique
    );
    create table lines (id int generated always as identity primary key, no int references orders)
"""


@pytest.mark.parametrize("autocommit", [True, False])
def test_postgres_times_random_numbers_and_ids_are_not_stale(server, bank, autocommit):
    caller, kept = Postgres(server, bank), []
    caller.run("main", ORDERS)
    for fork in "abc":
        caller.refresh(fork)
        with caller.connect(fork, autocommit) as connection:
            [(id, *_)] = connection.execute(
                "insert into orders (luck, price, day, tags, doc, customer) "
                "values (random(), %s, %s, %s, %s, %s) returning *, clock_timestamp()",
                [Decimal("9.50"), date(2026, 3, 1), ["new"], '{"a": 1}', fork],
            )
            for _ in range(7):  # From the sixth on, the driver prepares it.
                connection.execute("insert into lines (no) values (%s) returning id", [id])
            connection.cursor().executemany("insert into lines (no) values (%s)", [[id]] * 2)
            with connection.cursor().copy("copy lines (no) from stdin") as copy:
                copy.write_row([id])
            with pytest.raises(psycopg.errors.CheckViolation), connection.transaction():
                connection.execute("update orders set price = 0 where id = %s", [id])
            connection.execute(
                "insert into orders (customer) values (%s) on conflict (customer) do update "
                "set made = now(), token = gen_random_uuid(), luck = random() returning token",
                [fork],
            )
            connection.execute(
                "select now(), current_date, random(), gen_random_uuid(), age(made), "
                "doc ->> 'a', (select count(*) from lines where no = o.id) "
                "from orders o where id = %s and made <= now() for update",
                [id],
            )
        kept += bank.branch(fork).execute("select * from orders", watch=False).rows
    for fork in "abc":
        caller.merge(fork)
    assert bank.main.execute("select * from orders order by customer").rows == kept
    assert value(bank.main, "select count(*) from lines") == 30


@pytest.mark.parametrize(
    "read",
    [
        lambda it, sql: it.execute(sql, [1]).fetchall(),
        lambda it, sql: it.execute(sql, [1], binary=True, prepare=True).fetchall(),
        lambda it, sql: it.execute(f"{sql} for update", [1]).fetchall(),
        lambda it, sql: [*it.cursor().stream(sql, [1])],
        lambda it, sql: fetch_by_cursor(it, sql),
        lambda it, sql: copy_out(it, sql),
    ],
    ids=["text", "prepared", "locking", "stream", "cursor", "copy"],
)
def test_each_way_to_read_in_postgres_is_watched(server, bank, read):
    caller = Postgres(server, bank)
    with caller.connect("a", autocommit=False) as connection:
        read(connection, "select amount::numeric from ledger where id = %s")
        connection.rollback()
        connection.execute(WITHDRAW)
    bank.main.execute("update ledger set amount = 5")
    [conflict] = bank.branch("a").merge(dry_run=True).conflicts
    assert conflict.kind == "stale"
    assert "select amount::numeric from ledger where id = " in conflict.sql


def fetch_by_cursor(connection, sql):
    with connection.cursor("named") as cursor:
        return cursor.execute(sql, [1]).fetchall()


def copy_out(connection, sql):
    with connection.cursor().copy(f"copy ({sql}) to stdout", [1]) as copy:
        return [*copy.rows()]
