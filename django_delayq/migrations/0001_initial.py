import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="JobRecord",
            fields=[
                (
                    "job_id",
                    models.CharField(
                        max_length=64, primary_key=True, serialize=False, verbose_name="job id"
                    ),
                ),
                ("version", models.PositiveBigIntegerField(verbose_name="version")),
                ("task", models.CharField(max_length=200, verbose_name="task")),
                ("queue", models.CharField(max_length=40, verbose_name="queue")),
                ("key", models.CharField(blank=True, max_length=200, verbose_name="key")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("scheduled", "scheduled"),
                            ("waiting", "waiting"),
                            ("ready", "ready"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("dead", "dead"),
                            ("discarded", "discarded"),
                            ("cancelled", "cancelled"),
                            ("expired", "expired"),
                        ],
                        max_length=16,
                        verbose_name="state",
                    ),
                ),
                ("priority", models.SmallIntegerField(default=0, verbose_name="priority")),
                ("attempts", models.PositiveIntegerField(default=0, verbose_name="attempts")),
                (
                    "superseded_by",
                    models.CharField(blank=True, max_length=64, verbose_name="superseded by"),
                ),
                ("enqueued_at", models.DateTimeField(verbose_name="enqueued at")),
                ("due_at", models.DateTimeField(verbose_name="due at")),
                (
                    "started_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="started at"),
                ),
                (
                    "finished_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="finished at"),
                ),
                ("payload", models.TextField(blank=True, verbose_name="payload")),
                ("result", models.TextField(blank=True, verbose_name="result")),
                (
                    "error_type",
                    models.CharField(blank=True, max_length=200, verbose_name="error type"),
                ),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("traceback", models.TextField(blank=True, verbose_name="traceback")),
            ],
            options={
                "verbose_name": "record",
                "verbose_name_plural": "records",
                "permissions": [
                    ("view_payload", "Can see jobs' arguments, results and errors"),
                    ("replay_job", "Can replay jobs"),
                    ("discard_job", "Can discard jobs"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["state", "finished_at"], name="delayq_record_finished"),
                    models.Index(fields=["enqueued_at"], name="delayq_record_enqueued"),
                    models.Index(fields=["key"], name="delayq_record_key"),
                ],
            },
        ),
        migrations.CreateModel(
            name="DeadLetterList",
            fields=[],
            options={
                "verbose_name": "dead letter",
                "verbose_name_plural": "dead letters",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_delayq.jobrecord",),
        ),
        migrations.CreateModel(
            name="QueueList",
            fields=[],
            options={
                "verbose_name": "queue",
                "verbose_name_plural": "queues",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_delayq.jobrecord",),
        ),
        migrations.CreateModel(
            name="JobEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("version", models.PositiveBigIntegerField(verbose_name="version")),
                (
                    "kind",
                    models.CharField(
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
                        ],
                        max_length=16,
                        verbose_name="event",
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "pending"),
                            ("scheduled", "scheduled"),
                            ("waiting", "waiting"),
                            ("ready", "ready"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("dead", "dead"),
                            ("discarded", "discarded"),
                            ("cancelled", "cancelled"),
                            ("expired", "expired"),
                        ],
                        max_length=16,
                        verbose_name="state",
                    ),
                ),
                ("at", models.DateTimeField(verbose_name="at")),
                ("due_at", models.DateTimeField(verbose_name="due at")),
                ("attempt", models.PositiveIntegerField(default=0, verbose_name="attempt")),
                ("worker", models.CharField(blank=True, max_length=100, verbose_name="worker")),
                (
                    "started_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="started at"),
                ),
                (
                    "duration",
                    models.FloatField(blank=True, null=True, verbose_name="duration in seconds"),
                ),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("traceback", models.TextField(blank=True, verbose_name="traceback")),
                (
                    "record",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="django_delayq.jobrecord",
                    ),
                ),
            ],
            options={
                "verbose_name": "event",
                "verbose_name_plural": "events",
                "ordering": ["version"],
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("record", "version"), name="delayq_event_once")
                ],
            },
        ),
    ]
