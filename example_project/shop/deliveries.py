"""Imports a delivery: adds each of its lines to the stock once, through crashes and deploys."""

import time
from functools import partial
from uuid import UUID, uuid5

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from django_delayq import JobCancelled, current_job, delayed_task
from shop.models import Delivery, DeliveryLine, Product

# Small and slow, so that there is time to watch and to cancel. A real import keeps the default
# size of 500, and has no pause.
CHUNK_SIZE = 10
PAUSE = 0.5


@delayed_task(queue="imports")
def import_delivery(delivery_id: UUID) -> None:
    job = current_job()
    assert job is not None
    # cancel() does not reach a dead letter, which staff may have replayed since.
    if Delivery.objects.get(pk=delivery_id).is_cancel_requested:
        raise JobCancelled
    job.for_each(DeliveryLine.objects.filter(delivery=delivery_id), add_to_stock, size=CHUNK_SIZE)


def add_to_stock(lines: list[DeliveryLine]) -> None:
    """Runs in a transaction that also moves the loop's cursor."""
    # In one order, so that two imports cannot deadlock over their products' rows.
    for line in sorted(lines, key=lambda line: line.product_id):
        Product.objects.filter(pk=line.product_id).update(stock=F("stock") + line.quantity)
    Delivery.objects.filter(pk=lines[0].delivery_id).update(
        done=F("done") + len(lines), advanced_at=timezone.now()
    )
    # After the commit, or the pause would hold the chunk's locks and keep checkouts waiting.
    transaction.on_commit(partial(time.sleep, PAUSE))


@transaction.atomic
def start(file_name: str, lines: list[DeliveryLine], token: UUID) -> Delivery:
    """Store the lines and enqueue their import. A repeat with the same `token` does neither."""
    # Back can restore a form whose token has been used, and another file is another delivery.
    contents = repr([(line.product_id, line.quantity) for line in lines])
    delivery, is_new = Delivery.objects.get_or_create(
        pk=uuid5(token, contents), defaults={"file_name": file_name, "total": len(lines)}
    )
    if is_new:
        for line in lines:
            line.delivery = delivery
        DeliveryLine.objects.bulk_create(lines)
        job = import_delivery.using(key=delivery.pk, about=delivery).enqueue(delivery.pk)
        delivery.job_id = job.id
        delivery.save(update_fields=["job_id"])
    return delivery


@transaction.atomic
def cancel(delivery_id: UUID) -> None:
    """Stop the import after the chunk that it is in. The lines so far stay in the stock."""
    Delivery.objects.filter(pk=delivery_id).update(is_cancel_requested=True)
    import_delivery.by_key(delivery_id).cancel()
