"""Very many schedules fire in batches, and a worker reads none that is not its own."""

import pytest
from django.db import connections, transaction

from django_delayq.broker import Target, get_store
from django_delayq.core import codec, ids, registry
from django_delayq.db import pairing, tables
from django_delayq.engine.schedules import firing
from django_delayq.models import Schedule
from tests.db.helpers import with_databases
from tests.support.claiming import declare_task

pytestmark = [with_databases, pytest.mark.usefixtures("records_on_each_database")]


def test_each_row_of_a_batch_keeps_its_own_text_and_timer():
    declare_task("digest")
    texts = {str(key): f'{key} "NULL", {{\\}} 100%s\n✓🙂' for key in range(60)}
    Schedule.objects.bulk_create(
        Schedule(task="digest", key=key, cron="@yearly", args=[text]) for key, text in texts.items()
    )
    first = Schedule.objects.first()
    Schedule.objects.filter(key=1).update(until=first.next_at)

    assert firing.fire_due(first.installation, "default", first.next_tick) == len(texts)

    rows = {row.key: row for row in Schedule.objects.all()}
    assert [key for key, row in rows.items() if row.next_tick is None] == ["1"]
    assert firing.fire_due(first.installation, "default", first.next_tick) == 0
    for key, row in rows.items():
        job = get_store("default").lookup(Target(ids.split(row.last_job)[1]))
        assert list(codec.decode_call(job.payload).args) == [texts[key]]


@pytest.mark.parametrize("records_on_each_database", ["postgres"], indirect=True)
@pytest.mark.parametrize("served", ["default", "mail", "other"])
def test_a_worker_does_not_read_the_rows_of_another_queue(served):
    registry.declare_queues(["mail", "other"])
    declare_task("digest")
    Schedule.objects.bulk_create(
        Schedule(task="digest", key=key, cron="@yearly", queue="mail" if key % 2 else "")
        for key in range(2000)
    )
    alias, table = tables.schedules_alias(), Schedule._meta.db_table

    with transaction.atomic(alias), connections[alias].cursor() as cursor:

        def rows_read():
            counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"
            cursor.execute(f"{counts} WHERE relname = %s", [table])
            return cursor.fetchone()[0]

        cursor.execute(f"ANALYZE {table}")
        before = rows_read()
        firing.take_up(pairing.installation_id(), [""], [served])
        assert rows_read() - before < 20
