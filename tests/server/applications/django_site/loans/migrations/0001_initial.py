from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Borrower",
            [
                ("id", models.AutoField(primary_key=True)),
                ("name", models.CharField(max_length=20)),
                ("fax", models.TextField(null=True)),
            ],
        ),
        migrations.CreateModel(
            "Loan",
            [
                ("id", models.BigAutoField(primary_key=True)),
                (
                    "borrower",
                    models.ForeignKey("loans.Borrower", models.CASCADE, related_name="loans"),
                ),
                ("principal", models.IntegerField()),
                ("months", models.PositiveIntegerField(null=True)),
            ],
        ),
    )
