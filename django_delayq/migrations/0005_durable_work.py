from django.db import migrations, models

import django_delayq.models.charsets
import django_delayq.models.fields
import django_delayq.models.indexes


class Migration(migrations.Migration):
    dependencies = [
        ("django_delayq", "0004_schedules"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="jobrecord",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("view_payload", "Can see jobs' arguments, results and errors"),
                    ("replay_job", "Can replay, reschedule and start jobs"),
                    ("discard_job", "Can cancel and discard jobs"),
                    ("send_message", "Can send messages to workflows"),
                    ("pause_queue", "Can pause and resume queues"),
                ],
                "verbose_name": "record",
                "verbose_name_plural": "records",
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
                    ("suspended", "suspended"),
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
        migrations.CreateModel(
            name="Cursor",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", django_delayq.models.fields.JobIdField(max_length=64)),
                ("loop", models.CharField(max_length=32)),
                ("done", models.BigIntegerField(default=0)),
                ("position", models.TextField(blank=True)),
                ("stamp", models.CharField(max_length=16)),
                ("created_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["created_at"], name="delayq_cursor_created")],
                "constraints": [
                    models.UniqueConstraint(fields=("job_id", "loop"), name="delayq_cursor_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="JournalEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", django_delayq.models.fields.JobIdField(max_length=64)),
                ("number", models.PositiveIntegerField()),
                ("version", models.PositiveIntegerField()),
                ("kind", models.CharField(max_length=8)),
                ("name", models.CharField(blank=True, max_length=200)),
                ("digest", models.CharField(blank=True, max_length=32)),
                ("state", models.CharField(max_length=10)),
                ("payload", models.TextField(blank=True)),
                ("outcome", models.TextField(blank=True)),
                ("deadline", models.BigIntegerField(null=True)),
                ("step_job", models.CharField(blank=True, max_length=64)),
                ("began", models.BigIntegerField()),
                ("ended", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("job_id", "number"), name="delayq_entry_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowMessage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", django_delayq.models.fields.JobIdField(max_length=64)),
                ("name", models.CharField(max_length=100)),
                ("value", models.TextField()),
                ("sender_id", models.CharField(max_length=32, null=True)),
                ("sent", models.BigIntegerField()),
                ("user", models.CharField(blank=True, max_length=254)),
                ("entry", models.PositiveIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("job_id", "sender_id"), name="delayq_message_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowRun",
            fields=[
                (
                    "job_id",
                    django_delayq.models.fields.JobIdField(
                        max_length=64, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.CharField(blank=True, max_length=32)),
                (
                    "held_key",
                    models.CharField(max_length=32, null=True),
                ),
                ("is_finished", models.BooleanField(default=False)),
                ("is_forgotten", models.BooleanField(default=False)),
                ("awaited", models.TextField(blank=True)),
                ("closed", models.TextField(blank=True)),
                ("replaced_jobs", models.TextField(blank=True)),
                ("message_count", models.PositiveIntegerField(default=0)),
                ("woken_at", models.BigIntegerField(blank=True, null=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("held_key",), name="delayq_run_held_key")
                ],
                "indexes": [
                    django_delayq.models.indexes.SparseIndex(fields=["key"], name="delayq_run_key"),
                    django_delayq.models.indexes.SparseIndex(
                        fields=["woken_at"], name="delayq_run_woken"
                    ),
                ],
            },
        ),
        django_delayq.models.charsets.UseUtf8mb4(),
    ]
