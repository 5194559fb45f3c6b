import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(name, capsys):
    runpy.run_path(EXAMPLES / name, run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_two_strategies(capsys):
    assert output_of("two_strategies.py", capsys)[1:] == [
        "by-interest: 30 hot leads worth $243,000",
        "merged by-interest: 30 hot leads, of which Ann owns 3",
    ]


def test_batch_of_forks(capsys):
    assert output_of("batch_of_forks.py", capsys) == [
        "500 forks in one commit paid 125,250",
        "accounts: 0 inserted, 500 updated",
        "bank: 0 inserted, 1 updated",
        "postings: 500 inserted, 0 updated",
    ]


def test_scheduled_batch(capsys):
    assert output_of("scheduled_batch.py", capsys) == [
        "Monday's batch",
        "  inv-3 is left for the next batch: the model timed out",
        "  inv-1: done, payments: 1",
        "  inv-2: interrupted, payments: 0",
        "  inv-3: failed, payments: 0",
        "  inv-4: interrupted, payments: 0",
        "Tuesday's batch, after a manager has approved inv-2",
        "  inv-1: done, payments: 1",
        "  inv-2: done, payments: 1",
        "  inv-3: done, payments: 1",
        "  inv-4: interrupted, payments: 0",
    ]


def test_fallback(capsys):
    assert output_of("fallback.py", capsys) == [
        "the small model failed: $1,600 is over the budget of $900",
        "its path had written ['conference', 'flight', 'resort']",
        "back to before the plan: ['conference']",
        "the large model times out after one row, and is retried",
        "published: ['conference', 'hotel', 'train']",
    ]


@pytest.mark.parametrize("publish", ["tool", "turn"])
def test_loan_desk(db, publish):
    desk = runpy.run_path(EXAMPLES / "loan_desk.py")
    told = desk["serve"](db, publish)
    paid = {loan: sum(it for it in told if it % 5 + 1 == loan) for loan in range(1, 6)}
    assert db.main.execute(desk["LEDGER"]).rows == [
        (loan, 1000 - amount, 6, amount) for loan, amount in paid.items()
    ]
    winners = [customer for (customer,) in db.main.execute("select customer from winners")]
    assert (len(winners), db.main.execute("select * from promotions").rows) == (10, [(0,)])
    assert told == {
        customer: [desk["PAID"], desk["WON" if customer in winners else "SOLD_OUT"]]
        for customer in range(1, 31)
    }
