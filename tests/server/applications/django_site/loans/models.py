from django.db import models
from django.db.models.functions import Lower, Now


class Borrower(models.Model):
    name = models.CharField(max_length=80, unique=True)
    profile = models.JSONField(default=dict)

    class Meta:
        indexes = (models.Index(Lower("name"), name="borrower_lower_name"),)


class Loan(models.Model):
    borrower = models.ForeignKey(Borrower, models.CASCADE, related_name="loans")
    amount = models.DecimalField(max_digits=12, decimal_places=2, db_comment="In euros")
    months = models.PositiveIntegerField(default=12)
    status = models.CharField(max_length=10, default="open", db_index=True)
    opened = models.DateTimeField(db_default=Now())
    reviewers = models.ManyToManyField("auth.User")

    class Meta:
        constraints = (models.CheckConstraint(condition=models.Q(amount__gt=0), name="positive"),)
