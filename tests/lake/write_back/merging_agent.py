"""An agent's process, which merges forks into a branch that follows PostgreSQL until it is killed.

It prints the outcome of each merge. After an error or a restart, it merges the same fork again.
"""

import random
import sys
import time
import uuid

import anabranch

ACCOUNTS = 100_000
PASSING = (anabranch.Busy, anabranch.StorageError, anabranch.UnknownOutcome)


def work(fork, pick):
    amount = pick.randint(1, 500)
    with fork.transaction() as tx:
        for delta in amount, -amount:
            account = pick.randint(1, ACCOUNTS)
            tx.execute(
                "update pgbench_accounts set abalance = abalance + ? where aid = ?",
                (delta, account),
            )
            tx.execute("insert into pgbench_history (aid, delta) values (?, ?)", (account, delta))
        if pick.random() < 0.3:
            [[total]] = tx.execute("select sum(amount) from ledger").rows
            if total > 0:
                tx.execute("insert into ledger (amount, author) values (?, 'agent')", (-total,))
        columns = sys.argv[4]
        tx.execute(
            f"insert into everything (copy_of, {columns}) select id, {columns} from everything "
            "where id = ?",
            (pick.randint(1, 20),),
        )
        tx.execute("insert into receipts (fork) values (?)", (fork.name,))


def finish(fork):
    while True:
        try:
            fork.merge()
            return "merged"
        except anabranch.MergeConflict:
            return "refused"
        except PASSING:
            time.sleep(0.05)


def main(path, name, seed):
    pick = random.Random(seed)
    with anabranch.open(path) as db:
        left = [db.branch(it.name) for it in db.branches() if it.name.startswith(name)]
        while True:
            fork = left.pop() if left else db.main.fork(f"{name}-{uuid.uuid4().hex}")
            try:
                if not fork.execute("select 1 from receipts where fork = ?", (fork.name,)).rows:
                    work(fork, pick)
            except PASSING:
                left.append(fork)
                time.sleep(0.05)
                continue
            # One write, since other agents share the pipe.
            sys.stdout.write(f"{finish(fork)} {fork.name}\n")
            sys.stdout.flush()
            fork.discard(purge=True)


if __name__ == "__main__":
    main(*sys.argv[1:4])
