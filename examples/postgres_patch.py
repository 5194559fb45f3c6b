"""Let an agent work on a copy of PostgreSQL's tables, review what it did, and apply that.

Run it with the URL of an empty database. The agent is scripted, and never gets that URL.
"""

import sys

import psycopg

import anabranch

SAMPLE = """
    create table invoices (
        id serial primary key, amount numeric(10,2) not null, due date not null, status text
    );
    create table reminders (
        id serial primary key, invoice integer not null references invoices, fee numeric(10,2)
    );
    insert into invoices (amount, due, status) values
        (80, '2026-01-05', 'paid'), (250, '2026-01-20', 'open'), (99.90, '2026-03-01', 'open');
"""


def agent(fork: anabranch.Branch) -> None:
    fork.executescript("""
        update invoices set status = 'overdue' where status = 'open' and due < '2026-02-01';
        insert into reminders (invoice, fee)
            select id, round(amount * 0.05, 2) from invoices where status = 'overdue';
    """)


def describe(change: anabranch.Change) -> str:
    old, new = change.before or {}, change.after or {}
    if not (old and new):
        return ", ".join(f"{column} {value!r}" for column, value in (old or new).items())
    return ", ".join(f"{it} {old[it]!r} -> {new[it]!r}" for it in new if old[it] != new[it])


def main(url: str) -> None:
    with psycopg.connect(url, autocommit=True) as postgres, anabranch.open(":memory:") as db:
        postgres.execute(SAMPLE)
        print("copied", db.main.import_postgres(url).tables)

        agent(fork := db.main.fork("dunning"))
        for change in (diff := fork.diff()):
            print(f"{change.op} {change.table}: {describe(change)}")

        postgres.execute(patch := diff.patch("postgres"))
        # The patch brings its own ids, which PostgreSQL's sequence knows nothing of.
        postgres.execute(
            "select setval('reminders_id_seq', greatest(max(id), nextval('reminders_id_seq'))) "
            "from reminders"
        )
        joined = "select i.id, status, fee from invoices i join reminders r on r.invoice = i.id"
        print("applied; PostgreSQL has", postgres.execute(joined).fetchall())

        try:
            postgres.execute(patch)
        except psycopg.errors.CheckViolation as error:
            postgres.execute("rollback")
            print("applying it again is refused:", error.diag.constraint_name)


if __name__ == "__main__":
    main(sys.argv[1])
