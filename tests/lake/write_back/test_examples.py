"""The example and the tutorial's part on PostgreSQL print what they say."""

import os
import subprocess
import sys

import pytest

from ...pages import ROOT, blocks
from ...server.twins import empty_database


@pytest.fixture
def url(logical_postgres_url):
    with empty_database(logical_postgres_url, "example") as empty:
        yield empty


def output_of(*arguments, **options):
    line = [sys.executable, *arguments]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_example_is_refused_once_and_then_merges(url):
    assert output_of(ROOT / "examples/postgres_fork.py", url, "--yes").splitlines() == [
        "The agent proposes, on the fork dunning-1:",
        "  update invoices 1: status 'open' -> 'overdue'",
        "  update invoices 2: status 'open' -> 'overdue'",
        "  insert reminders: invoice 1, fee 4",
        "  insert reminders: invoice 2, fee 12.5",
        "Meanwhile, a customer pays invoice 1.",
        "Refused: PostgreSQL has changed what the agent relied on. Nothing was written.",
        "The agent proposes, on the fork dunning-2:",
        "  update invoices 2: status 'open' -> 'overdue'",
        "  insert reminders: invoice 2, fee 12.5",
        "Merged.",
        "PostgreSQL has [(2, 'overdue', Decimal('12.50'))]",
    ]


def test_the_tutorial_merges_into_postgresql(url, tmp_path):
    page = ROOT / "docs/tutorial.md"
    [program], printed = blocks(page, "py"), blocks(page, "text")[-1]
    assert output_of("-c", program, cwd=tmp_path, env=os.environ | {"POSTGRES_URL": url}) == printed
