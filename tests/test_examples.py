import runpy
from pathlib import Path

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
