from django.db import migrations, models

import django_delayq.models.charsets
import django_delayq.models.indexes


class Migration(migrations.Migration):
    dependencies = [
        ("django_delayq", "0003_failure_indexes"),
    ]

    operations = [
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task", models.CharField(max_length=200, verbose_name="task")),
                ("key", models.CharField(max_length=200, verbose_name="key")),
                ("about", models.CharField(blank=True, max_length=255, verbose_name="about")),
                ("payload", models.TextField(default="[[]]", verbose_name="payload")),
                ("queue", models.CharField(blank=True, max_length=40, verbose_name="queue")),
                ("options", models.JSONField(blank=True, default=dict, verbose_name="options")),
                (
                    "cron",
                    models.CharField(blank=True, max_length=500, verbose_name="cron expression"),
                ),
                ("every", models.DurationField(blank=True, null=True, verbose_name="interval")),
                ("timezone", models.CharField(blank=True, max_length=64, verbose_name="time zone")),
                ("catch_up", models.PositiveSmallIntegerField(default=1, verbose_name="catch up")),
                ("overlap", models.BooleanField(default=False, verbose_name="overlap")),
                ("until", models.DateTimeField(blank=True, null=True, verbose_name="until")),
                ("is_paused", models.BooleanField(default=False, verbose_name="paused")),
                ("installation", models.CharField(default="", editable=False, max_length=8)),
                ("timer_queue", models.CharField(default="", editable=False, max_length=40)),
                ("next_tick", models.BigIntegerField(default=0, editable=False, null=True)),
                ("origin", models.BigIntegerField(default=0, editable=False)),
                ("fingerprint", models.CharField(default="", editable=False, max_length=8)),
                ("last_job", models.CharField(default="", editable=False, max_length=64)),
                ("skipped", models.PositiveIntegerField(default=0, editable=False)),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "indexes": [
                    models.Index(
                        fields=["installation", "timer_queue", "next_tick"],
                        name="delayq_schedule_timer",
                    ),
                    models.Index(
                        fields=["task", "timer_queue", "queue", "id"],
                        name="delayq_schedule_by_task",
                    ),
                    django_delayq.models.indexes.SparseIndex(
                        fields=["about", "id"], name="delayq_schedule_by_about"
                    ),
                    django_delayq.models.indexes.PausedIndex(
                        fields=["is_paused", "task", "id"], name="delayq_schedule_paused"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("key", "task"), name="delayq_schedule_once")
                ],
            },
        ),
        django_delayq.models.charsets.UseUtf8mb4(),
    ]
