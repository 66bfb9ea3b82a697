"""The checkout that the queues on PostgreSQL share. Only a producer imports it."""

import statistics
import time

from django.db import connection, models, transaction

_IN_A_ROW = 25


class Order(models.Model):  # noqa: DJ008
    label = models.CharField(max_length=20)

    class Meta:
        app_label = "shop"


def compare_checkouts(enqueue, count):
    """Median milliseconds of checkouts without a job and with one, which take turns."""
    if Order._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            editor.create_model(Order)
    bare, with_job = [], []
    for _ in range(count // _IN_A_ROW):
        bare += [_checkout(lambda order_id: None) for _ in range(_IN_A_ROW)]
        with_job += [_checkout(enqueue) for _ in range(_IN_A_ROW)]
    return {"bare": statistics.median(bare), "with_job": statistics.median(with_job)}


def _checkout(enqueue):
    """Until the commit's hooks have run."""
    start = time.perf_counter()
    with transaction.atomic():
        enqueue(Order.objects.create(label="order").pk)
    return (time.perf_counter() - start) * 1000
