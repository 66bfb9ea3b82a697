from django.db import migrations, models

import django_delayq.models.charsets
import django_delayq.models.fields
import django_delayq.models.indexes
import django_delayq.models.operations


class Migration(migrations.Migration):
    dependencies = [("django_delayq", "0001_initial")]

    operations = [
        # A worker writes records, events and then the outbox. Another order would deadlock with it.
        django_delayq.models.operations.AddFieldInPlace(
            model_name="jobrecord",
            name="installation",
            field=models.CharField(db_default="", editable=False, max_length=8),
        ),
        django_delayq.models.operations.AddFieldInPlace(
            model_name="jobevent",
            name="failed_task",
            field=models.CharField(db_default="", editable=False, max_length=200),
        ),
        django_delayq.models.operations.DropForeignKeyConstraint(
            model_name="dependency",
            name="record",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=models.CASCADE,
                related_name="+",
                to="django_delayq.jobrecord",
            ),
        ),
        django_delayq.models.operations.DropForeignKeyConstraint(
            model_name="lostjob",
            name="record",
            field=models.OneToOneField(
                db_constraint=False,
                on_delete=models.CASCADE,
                primary_key=True,
                related_name="loss",
                serialize=False,
                to="django_delayq.jobrecord",
            ),
        ),
        migrations.RemoveIndex(model_name="outboxrow", name="delayq_outbox_group"),
        migrations.RemoveIndex(model_name="outboxrow", name="delayq_outbox_unsent"),
        migrations.AddField(
            model_name="outboxrow",
            name="is_change",
            field=models.BooleanField(db_default=True),
        ),
        migrations.AddField(
            model_name="outboxrow",
            name="xid",
            field=models.BigIntegerField(
                db_default=django_delayq.models.fields.TransactionId(), serialize=False
            ),
        ),
        migrations.AddIndex(
            model_name="outboxrow",
            index=models.Index(
                fields=["group", "sent", "xid", "id"], name="delayq_outbox_by_group"
            ),
        ),
        migrations.AddIndex(
            model_name="outboxrow",
            index=models.Index(fields=["queue", "sent", "id"], name="delayq_outbox_by_queue"),
        ),
        migrations.AddIndex(
            model_name="outboxrow",
            index=django_delayq.models.indexes.ChangesIndex(
                fields=["queue", "is_change", "sent", "xid", "id"], name="delayq_outbox_changes"
            ),
        ),
        migrations.AddIndex(
            model_name="outboxrow",
            index=models.Index(fields=["token"], name="delayq_outbox_by_token"),
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("prefix", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("id", models.CharField(max_length=8)),
                ("token", models.CharField(max_length=16)),
                ("earlier_token", models.CharField(max_length=16)),
                ("places", models.JSONField()),
                ("instance", models.CharField(max_length=12)),
                ("addresses", models.JSONField()),
                ("adopted", models.JSONField()),
                ("inherited", models.JSONField()),
                ("inherited_queues", models.JSONField()),
                ("version", models.PositiveIntegerField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(
            model_name="outboxrow",
            name="place",
            field=models.CharField(db_default="", max_length=12),
        ),
        migrations.CreateModel(
            name="Watermark",
            fields=[
                ("name", models.CharField(max_length=174, primary_key=True, serialize=False)),
                ("fingerprint", models.CharField(max_length=8)),
                ("millis", models.BigIntegerField()),
            ],
            options={"default_permissions": ()},
        ),
        # Last, so that it covers the columns above.
        django_delayq.models.charsets.UseUtf8mb4(),
    ]
