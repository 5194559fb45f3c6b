"""Django's management commands. The tests of its ORM are in django_site/loans/tests.py."""

import sys
from decimal import Decimal
from pathlib import Path

import pytest

from .running import output_of, rows

MANAGE = Path(__file__).with_name("django_site") / "manage.py"
TABLES = "select tablename from pg_tables where tablename like 'loans%' order by 1"


@pytest.fixture
def manage(url):
    return lambda *arguments: output_of(sys.executable, MANAGE, *arguments, url=url)


def test_migrations_keep_the_rows_in_both_directions(manage, url):
    manage("migrate", "loans", "0001")
    assert rows(url, "insert into loans_borrower (name) values ('Ann') returning id") == [(1,)]
    rows(url, "insert into loans_loan (borrower_id, principal) values (1, 250) returning id")

    manage("migrate")
    assert manage("makemigrations", "--check", "--dry-run") == "No changes detected\n"
    loans = "select id, borrower_id, amount, months, status, opened is null from loans_loan"
    assert rows(url, loans) == [(1, 1, Decimal("250.00"), 12, "open", False)]
    bob = "insert into loans_borrower (name, profile) values ('Bob', '{}') returning id"
    assert rows(url, bob) == [(2,)]
    assert rows(url, "select count(*) from auth_permission") == [(28,)]

    manage("migrate", "loans", "0001")
    assert rows(url, "select id, principal, months from loans_loan") == [(1, 250, 12)]
    assert rows(url, TABLES) == [("loans_borrower",), ("loans_loan",)]
    manage("migrate", "loans", "zero")
    assert rows(url, TABLES) == []


def test_loaddata_moves_the_sequences_on(manage, url):
    manage("migrate")
    assert manage("loaddata", "book") == "Installed 5 object(s) from 1 fixture(s)\n"
    code = "cy = Borrower.objects.create(name='Cy'); print(cy.pk, cy.loans.create(amount=1).pk)"
    assert manage("shell", "--verbosity=0", "--command", code) == "9 43\n"
    assert rows(url, "select sum(amount) from loans_loan") == [(Decimal("351.30"),)]


def test_inspectdb_finds_the_models(manage):
    manage("migrate")
    lines = [line.strip() for line in manage("inspectdb").splitlines()]
    wanted = [
        "class AuthUser(models.Model):",
        "unique_together = (('app_label', 'model'),)",
        "session_key = models.CharField(primary_key=True, max_length=40)",
        "last_login = models.DateTimeField(blank=True, null=True)",
        "class LoansBorrower(models.Model):",
        "id = models.BigAutoField(primary_key=True)",
        "name = models.CharField(unique=True, max_length=80)",
        "profile = models.JSONField()",
        "amount = models.DecimalField(max_digits=12, decimal_places=2, db_comment='In euros')",
        "months = models.IntegerField()",
        "borrower = models.ForeignKey(LoansBorrower, models.DO_NOTHING)",
        "unique_together = (('loan', 'user'),)",
    ]
    assert [line for line in wanted if line not in lines] == []
    assert [line for line in lines if "Unable to inspect" in line or "a guess" in line] == []
    assert sum(line.startswith("db_table = ") for line in lines) == 12


def test_the_test_runner_works_in_a_database_of_its_own(manage, url):
    assert "Found 11 test(s)." in manage("test", "loans", "--no-input")
    name = url.rsplit("/", 1)[1]
    assert rows(url, f"select datname from pg_database where datname = 'test_{name}'") == []
    assert rows(url, TABLES) == []
