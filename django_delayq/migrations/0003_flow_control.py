from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_delayq", "0002_outbox_and_recovery"),
    ]

    operations = [
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("name", models.CharField(max_length=141, primary_key=True, serialize=False)),
                ("is_paused", models.BooleanField()),
                ("stamp", models.BigIntegerField()),
                ("epoch", models.CharField(max_length=16)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AlterField(
            model_name="jobevent",
            name="kind",
            field=models.CharField(
                choices=[
                    ("enqueued", "enqueued"),
                    ("rescheduled", "rescheduled"),
                    ("cancelled", "cancelled"),
                    ("started", "started"),
                    ("succeeded", "succeeded"),
                    ("failed", "failed"),
                    ("postponed", "postponed"),
                    ("lost", "lost"),
                    ("interrupted", "interrupted"),
                    ("returned", "returned"),
                    ("deferred", "deferred"),
                    ("replayed", "replayed"),
                    ("discarded", "discarded"),
                    ("unblocked", "unblocked"),
                    ("expired", "expired"),
                    ("restored", "restored"),
                ],
                max_length=16,
                verbose_name="event",
            ),
        ),
    ]
