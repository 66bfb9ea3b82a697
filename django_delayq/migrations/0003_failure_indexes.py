from django.db import migrations

from django_delayq.models.indexes import FailuresIndex
from django_delayq.models.operations import AddIndexOnline


class Migration(migrations.Migration):
    # PostgreSQL can build an index without blocking writes only outside a transaction.
    atomic = False

    dependencies = [("django_delayq", "0002_safe_defaults")]

    operations = [
        AddIndexOnline(
            model_name="jobevent",
            index=FailuresIndex(
                fields=["kind", "at", "id", "version"], name="delayq_failure_by_time"
            ),
        ),
        AddIndexOnline(
            model_name="jobevent",
            index=FailuresIndex(
                fields=["kind", "failed_task", "at", "id"], name="delayq_failure_by_task"
            ),
        ),
    ]
