import datetime

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0005_one_spelling_per_email"),
    ]

    operations = [
        migrations.CreateModel(
            name="SubscriberCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("host", models.CharField(max_length=80)),
                ("event_id", models.UUIDField(db_index=True)),
                ("event_type", models.CharField(max_length=20)),
                ("order", models.CharField(db_index=True, max_length=20)),
                ("status", models.PositiveSmallIntegerField()),
                ("received_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Digest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "weekday",
                    models.CharField(
                        choices=[
                            ("*", "Every day"),
                            ("mon", "Monday"),
                            ("tue", "Tuesday"),
                            ("wed", "Wednesday"),
                            ("thu", "Thursday"),
                            ("fri", "Friday"),
                            ("sat", "Saturday"),
                            ("sun", "Sunday"),
                        ],
                        default="*",
                        max_length=3,
                        verbose_name="day",
                    ),
                ),
                ("at", models.TimeField(default=datetime.time(8, 0), verbose_name="time")),
                (
                    "timezone",
                    models.CharField(default="UTC", max_length=64, verbose_name="time zone"),
                ),
                ("last_tick", models.DateTimeField(editable=False, null=True)),
                (
                    "customer",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, to="shop.customer"
                    ),
                ),
            ],
        ),
    ]
