"""An application writes to PostgreSQL, an agent works on a fork of it, and a person reviews.

Run it with the URL of an empty database on a server that has `wal_level = logical`. The agent is
scripted, and never gets that URL. With `--yes`, the review asks nothing.
"""

import sys
import tempfile
import threading

import psycopg

import anabranch

SAMPLE = """
    create table invoices (
        id serial primary key, amount numeric(10,2) not null, due date not null,
        status text not null, views integer not null default 0
    );
    create table reminders (
        id serial primary key, invoice integer not null references invoices, fee numeric(10,2)
    );
    insert into invoices (amount, due, status) values
        (80, '2026-01-05', 'open'), (250, '2026-01-20', 'open'), (99.90, '2026-03-01', 'open');
"""


def application(url: str, stop: threading.Event) -> None:
    """It knows nothing of Anabranch, and writes to the very rows that the agent changes."""
    with psycopg.connect(url, autocommit=True) as postgres:
        while not stop.wait(0.02):
            postgres.execute("update invoices set views = views + 1 where id = 2")
            postgres.execute(
                "insert into invoices (amount, due, status) values (20, '2026-06-01', 'open')"
            )


def agent(fork: anabranch.Branch) -> None:
    fork.executescript("""
        update invoices set status = 'overdue' where status = 'open' and due < '2026-02-01';
        insert into reminders (invoice, fee)
            select id, amount * 0.05 from invoices where status = 'overdue';
    """)


def describe(change: anabranch.Change) -> str:
    old, new = change.before or {}, change.after or {}
    if not (old and new):
        shown = (f"{column} {value!r}" for column, value in (old or new).items() if column != "id")
        return f"{change.op} {change.table}: {', '.join(shown)}"
    cells = ", ".join(f"{it} {old[it]!r} -> {new[it]!r}" for it in new if old[it] != new[it])
    return f"update {change.table} {new['id']}: {cells}"


def propose(db: anabranch.Database, name: str) -> anabranch.Branch:
    db.sync()
    agent(fork := db.main.fork(name))
    print(f"The agent proposes, on the fork {name}:")
    for change in fork.diff():
        print(" ", describe(change))
    return fork


def review_and_merge(fork: anabranch.Branch) -> None:
    if "--yes" not in sys.argv and input("Merge into PostgreSQL? [y/N] ") != "y":
        return
    try:
        fork.merge()
        print("Merged.")
    except anabranch.MergeConflict:
        print("Refused: PostgreSQL has changed what the agent relied on. Nothing was written.")


def main(url: str) -> None:
    with (
        psycopg.connect(url, autocommit=True) as postgres,
        tempfile.TemporaryDirectory() as folder,
        anabranch.open(f"{folder}/billing.db") as db,
    ):
        postgres.execute(SAMPLE)
        job = db.main.sync_from_postgres(url, write_back=True)
        stop = threading.Event()
        (writer := threading.Thread(target=application, args=(url, stop))).start()
        try:
            fork = propose(db, "dunning-1")
            print("Meanwhile, a customer pays invoice 1.")
            postgres.execute("update invoices set status = 'paid' where id = 1")
            review_and_merge(fork)

            review_and_merge(propose(db, "dunning-2"))
            joined = "select i.id, status, fee from invoices i join reminders r on r.invoice = i.id"
            print("PostgreSQL has", postgres.execute(joined).fetchall())
        finally:
            stop.set()
            writer.join()
            # Its slot would keep PostgreSQL from deleting old log files.
            db.drop_sync(job.name)


if __name__ == "__main__":
    main(sys.argv[1])
