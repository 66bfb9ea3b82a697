import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_delayq", "0003_flow_control"),
    ]

    operations = [
        migrations.CreateModel(
            name="Dependency",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("prerequisite", models.CharField(max_length=64)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="JobList",
            fields=[],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_delayq.jobrecord",),
        ),
        migrations.CreateModel(
            name="ScheduleList",
            fields=[],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_delayq.jobrecord",),
        ),
        migrations.CreateModel(
            name="WorkerList",
            fields=[],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_delayq.jobrecord",),
        ),
        migrations.AlterModelOptions(
            name="jobrecord",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("view_payload", "Can see jobs' arguments, results and errors"),
                    ("replay_job", "Can replay, reschedule and start jobs"),
                    ("discard_job", "Can cancel and discard jobs"),
                    ("pause_queue", "Can pause and resume queues"),
                ],
                "verbose_name": "record",
                "verbose_name_plural": "records",
            },
        ),
        migrations.AlterModelOptions(
            name="queuelist",
            options={
                "default_permissions": (),
                "verbose_name": "queue",
                "verbose_name_plural": "overview",
            },
        ),
        migrations.AddField(
            model_name="jobevent",
            name="user",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=254, verbose_name="user"
            ),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="about",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=255, verbose_name="about"
            ),
        ),
        migrations.AddIndex(
            model_name="jobrecord",
            index=models.Index(
                fields=["state", "enqueued_at", "job_id"], name="delayq_record_by_state"
            ),
        ),
        migrations.AddIndex(
            model_name="jobrecord",
            index=models.Index(
                fields=["queue", "state", "enqueued_at", "job_id"], name="delayq_record_by_queue"
            ),
        ),
        migrations.AddIndex(
            model_name="jobrecord",
            index=models.Index(
                fields=["task", "queue", "state", "enqueued_at", "job_id"],
                name="delayq_record_by_task",
            ),
        ),
        migrations.AddIndex(
            model_name="jobrecord",
            index=models.Index(fields=["about", "enqueued_at"], name="delayq_record_by_about"),
        ),
        migrations.AddField(
            model_name="dependency",
            name="record",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="django_delayq.jobrecord",
            ),
        ),
        migrations.AddConstraint(
            model_name="dependency",
            constraint=models.UniqueConstraint(
                fields=("prerequisite", "record"), name="delayq_dependency_once"
            ),
        ),
    ]
