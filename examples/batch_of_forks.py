"""Process 500 accounts in 500 forks, and merge them as one commit."""

from concurrent.futures import ThreadPoolExecutor

import anabranch

ACCOUNTS = 500

SCHEMA = """
    create table accounts (id integer primary key, balance integer);
    create table postings (id integer primary key, account integer references accounts, amount);
    create table bank (id integer primary key, interest_paid integer);
    insert into bank values (1, 0);
"""


def pay_interest(ledger: anabranch.Branch, account: int) -> anabranch.Branch:
    fork = ledger.fork(f"account-{account}", ttl="1h")
    with fork.transaction() as tx:
        [(interest,)] = tx.execute("select balance / 100 from accounts where id = ?", (account,))
        tx.execute("update accounts set balance = balance + ? where id = ?", (interest, account))
        tx.execute("insert into postings (account, amount) values (?, ?)", (account, interest))
        tx.execute("update bank set interest_paid = interest_paid + ?", (interest,))
    return fork


def books_balance(merged: anabranch.Snapshot) -> None:
    [(posted, paid)] = merged.execute(
        "select (select sum(amount) from postings), interest_paid from bank"
    )
    if posted != paid:
        raise ValueError(f"{posted} was posted, but {paid} paid")


def main() -> None:
    with anabranch.open(":memory:") as db:
        ledger, accounts = db.main, range(1, ACCOUNTS + 1)
        ledger.executescript(SCHEMA)
        ledger.executemany("insert into accounts values (?, ?)", [(n, n * 100) for n in accounts])
        # Every fork adds to this one cell, and every addition must count.
        ledger.set_merge_rule("bank", "interest_paid", "sum")

        with ThreadPoolExecutor(8) as pool:
            forks = list(pool.map(lambda account: pay_interest(ledger, account), accounts))
        result = ledger.merge_all(forks, message="monthly interest", check=books_balance)

        [(paid,)] = ledger.execute("select interest_paid from bank")
        print(f"{len(ledger.log(limit=1)[0].parents) - 1} forks in one commit paid {paid:,}")
        for table, counts in result.counts.items():
            print(f"{table}: {counts.inserted} inserted, {counts.updated} updated")


if __name__ == "__main__":
    main()
