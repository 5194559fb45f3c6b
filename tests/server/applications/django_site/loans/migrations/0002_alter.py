from django.db import migrations, models
from django.db.models.functions import Lower, Now


def automatic_id():
    return models.BigAutoField("ID", auto_created=True, primary_key=True, serialize=False)


class Migration(migrations.Migration):
    dependencies = (("loans", "0001_initial"), ("auth", "0012_alter_user_first_name_max_length"))
    operations = (
        # This one also changes the column's sequence, and the foreign key that points at it.
        migrations.AlterField("Borrower", "id", automatic_id()),
        migrations.AlterField("Borrower", "name", models.CharField(max_length=80, unique=True)),
        migrations.RemoveField("Borrower", "fax"),
        migrations.AddField("Borrower", "profile", models.JSONField(default=dict)),
        migrations.AddIndex("Borrower", models.Index(Lower("name"), name="borrower_lower_name")),
        migrations.AlterField("Loan", "id", automatic_id()),
        migrations.RenameField("Loan", "principal", "amount"),
        migrations.AlterField(
            "Loan",
            "amount",
            models.DecimalField(max_digits=12, decimal_places=2, db_comment="In euros"),
        ),
        migrations.AlterField("Loan", "months", models.PositiveIntegerField(default=12)),
        migrations.AddField(
            "Loan", "status", models.CharField(max_length=10, default="open", db_index=True)
        ),
        migrations.AddField("Loan", "opened", models.DateTimeField(db_default=Now())),
        migrations.AddField("Loan", "reviewers", models.ManyToManyField("auth.User")),
        migrations.AddConstraint(
            "Loan", models.CheckConstraint(condition=models.Q(amount__gt=0), name="positive")
        ),
    )
