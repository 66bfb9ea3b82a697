from django.core.validators import MinValueValidator
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_customers_and_billing")]

    operations = [
        # The timer of each reserved order has the same time.
        migrations.RemoveField(model_name="order", name="expires_at"),
        migrations.AddField(
            model_name="order",
            name="is_hold_reported",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="order",
            name="status",
            field=models.CharField(
                choices=[
                    ("reserved", "Reserved"),
                    ("paid", "Paid"),
                    ("cancelled", "Cancelled"),
                    ("released", "Released"),
                ],
                db_index=True,
                default="reserved",
                max_length=10,
            ),
        ),
        migrations.AlterModelOptions(
            name="order",
            options={
                "ordering": ["-created_at"],
                "permissions": [("release_order", "Can release order")],
            },
        ),
        migrations.AlterField(
            model_name="product",
            name="price",
            field=models.DecimalField(
                decimal_places=2, max_digits=8, validators=[MinValueValidator(0)]
            ),
        ),
    ]
