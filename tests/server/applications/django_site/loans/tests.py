"""For Django's own test runner."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import Permission, User
from django.contrib.sessions.backends.db import SessionStore
from django.db import IntegrityError, transaction
from django.db.models import Avg, Count, Exists, F, Max, OuterRef, Q, Sum, Window
from django.db.models.functions import Rank, TruncMonth
from django.test import TestCase, TransactionTestCase

from .models import Borrower, Loan


def column(query, name):
    return list(query.order_by("pk").values_list(name, flat=True))


class Queries(TestCase):
    fixtures = ("book",)

    def test_f_expressions_keep_decimals_exact(self):
        assert Loan.objects.filter(status="open").update(amount=F("amount") * Decimal("1.015")) == 2
        assert [*map(str, column(Loan.objects, "amount"))] == ["101.60", "200.20", "50.75"]
        assert column(Loan.objects.filter(amount__gt=F("months") * 10), "pk") == [41]

    def test_aggregates(self):
        assert Loan.objects.aggregate(
            total=Sum("amount"),
            mean=Avg("months"),
            last=Max("opened"),
            open=Count("borrower", filter=Q(status="open"), distinct=True),
        ) == {
            "total": Decimal("350.30"),
            "mean": 10.0,
            "last": datetime(2026, 4, 2, 12, tzinfo=UTC),
            "open": 2,
        }
        owing = Borrower.objects.annotate(owed=Sum("loans__amount")).filter(owed__gt=60)
        assert [(it.name, it.owed) for it in owing] == [("Ann", Decimal("300.30"))]
        months = Loan.objects.values(month=TruncMonth("opened")).annotate(n=Count("*"))
        assert [(it["month"].month, it["n"]) for it in months.order_by("month")] == [(3, 2), (4, 1)]

    def test_subqueries_windows_and_lookups(self):
        paid = Loan.objects.filter(borrower=OuterRef("pk"), status="paid")
        assert column(Borrower.objects.filter(~Exists(paid)), "name") == ["Bob"]
        ranked = Loan.objects.annotate(place=Window(Rank(), order_by="-amount"))
        assert column(ranked, "place") == [2, 1, 3]
        assert column(Loan.objects.filter(borrower__name__icontains="AN"), "pk") == [40, 41]
        assert column(Loan.objects.filter(opened__year=2026, opened__month=4), "pk") == [42]
        assert [loan.pk for loan in Loan.objects.order_by("pk").iterator(2)] == [40, 41, 42]

    def test_json(self):
        for lookup, value, names in [
            ("home__city", "Oslo", ["Ann"]),
            ("score__gt", 100, ["Ann"]),
            ("tags__1", "vip", ["Ann"]),
            ("contains", {"tags": ["vip"]}, ["Ann"]),
            ("has_key", "phone", ["Bob"]),
            ("has_any_keys", ["phone", "home"], ["Ann", "Bob"]),
            ("phone", None, ["Bob"]),
            ("phone__isnull", True, ["Ann"]),
        ]:
            found = Borrower.objects.filter(**{f"profile__{lookup}": value})
            assert column(found, "name") == names, lookup
        assert column(Borrower.objects, "profile__home") == [{"city": "Oslo"}, None]

    def test_bulk_writes(self):
        loans = Loan.objects.bulk_create(Loan(borrower_id=8, amount=n) for n in (1, 2, 3))
        assert column(Loan.objects.filter(amount__lt=4), "pk") == [loan.pk for loan in loans]
        assert all(loan.opened.tzinfo for loan in loans)
        for loan in loans:
            loan.months = loan.amount * 2
        assert Loan.objects.bulk_update(loans, ["months"]) == 3
        assert column(Loan.objects.filter(amount__lt=4), "months") == [2, 4, 6]

        Borrower.objects.bulk_create(
            [Borrower(name="Bob", profile={"score": 1}), Borrower(name="Cy", profile={"score": 2})],
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["profile"],
        )
        assert column(Borrower.objects, "profile__score") == [710, 1, 2]

    def test_get_or_create(self):
        assert Borrower.objects.get_or_create(name="Ann") == (Borrower(pk=7), False)
        cy, created = Borrower.objects.get_or_create(name="Cy")
        assert created
        assert Borrower.objects.update_or_create({"profile": [1]}, name="Cy") == (cy, False)
        assert Borrower.objects.get(name="Cy").profile == [1]

    def test_constraints_fail_only_their_savepoint(self):
        for wrong in [Borrower(name="Ann"), Loan(borrower_id=7, amount=0)]:
            with pytest.raises(IntegrityError), transaction.atomic():
                wrong.save()
        assert Borrower.objects.get(name="Ann").delete()[0] == 3
        assert column(Loan.objects, "pk") == [42]

    def test_users_and_sessions(self):
        user = User.objects.create_user("eve", password="secret")
        user.user_permissions.add(Permission.objects.get(codename="change_loan"))
        user.loan_set.set([40, 42])
        found = authenticate(username="eve", password="secret")
        assert found.get_all_permissions() == {"loans.change_loan"}
        assert column(found.loan_set, "pk") == [40, 42]

        session = SessionStore()
        session["loan"] = 40
        session.save()
        assert SessionStore(session.session_key)["loan"] == 40


class Transactions(TransactionTestCase):
    reset_sequences = True

    def setUp(self):
        self.loan = Borrower.objects.create(name="Ann").loans.create(amount=10)
        assert (self.loan.pk, self.loan.borrower_id) == (1, 1)

    def test_select_for_update(self):
        for options in [{}, {"nowait": True}, {"skip_locked": True, "of": ["self"]}]:
            with transaction.atomic():
                loan = Loan.objects.select_related("borrower").select_for_update(**options).get()
                loan.amount += Decimal("0.10")
                loan.save()
        assert column(Loan.objects, "amount") == [Decimal("10.30")]

    def test_a_foreign_key_is_checked_at_the_commit(self):
        with transaction.atomic():
            Loan.objects.create(borrower_id=50, amount=1)
            Borrower.objects.create(pk=50, name="Bob")
        with pytest.raises(IntegrityError), transaction.atomic():
            orphan = Loan.objects.create(borrower_id=51, amount=1)
        assert orphan.pk == 3
        assert column(Loan.objects, "borrower") == [1, 50]

    def test_a_rollback(self):
        with transaction.atomic():
            Loan.objects.update(status="paid")
            with transaction.atomic():
                Loan.objects.update(months=1)
                transaction.set_rollback(True)
        with transaction.atomic():
            Borrower.objects.all().delete()
            transaction.set_rollback(True)
        assert list(Loan.objects.values_list("status", "months")) == [("paid", 12)]
