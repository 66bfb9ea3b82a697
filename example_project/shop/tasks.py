from uuid import UUID

from django.db.models import F

from django_delayq import Fatal, Retry, current_job, delayed_task
from shop import carrier, warehouse, webhooks
from shop.models import Order, Product


@delayed_task(queue="orders", atomic=True)
def cancel_unpaid(order_id: UUID) -> None:
    """Cancel an order whose time is up, and put its stock back on sale.

    `atomic=True` makes the task one transaction that commits once, however often the job runs.
    """
    order = Order.objects.select_for_update().filter(pk=order_id).first()
    # A timer can fire between a payment's commit and its cancel reaching Redis.
    if order is None or order.status != Order.Status.RESERVED:
        return
    # The customer asked for more time just as this job started, so a newer timer has the key.
    job, timer = current_job(), cancel_unpaid.by_key(order_id).info()
    if job and timer and timer.id != job.id:
        return
    end_reservation(order, Order.Status.CANCELLED)


def end_reservation(order: Order, status: Order.Status) -> None:
    """Put a reserved order's stock back on sale. The caller holds the order's lock."""
    order.status = status
    order.save(update_fields=["status"])
    webhooks.publish(order)
    Product.objects.filter(pk=order.product_id).update(stock=F("stock") + order.quantity)
    # No rollback can take an email back, so it is a job that commits with the stock.
    announce_restock.using(about=order.product).enqueue(order.product.name)


@delayed_task(queue="mail")
def announce_restock(product_name: str) -> None:
    print(f"Email to the waiting list: {product_name} is back in stock.")


# Seconds, so that a dead letter appears while you watch. A real webhook deserves Retry(10).
@delayed_task(queue="webhooks", retry=Retry(delays=[1, 2]), timeout=10)
def notify_warehouse(order_id: UUID) -> None:
    # A job runs at least once, so the receiver must know a repeat: here, by the order's id.
    warehouse.request_shipment(order_id)


# The carrier's limit holds for the shop as a whole, however many workers it runs.
@delayed_task(queue="shipping", rate_limit="2/s")
def book_shipment(order_id: UUID) -> None:
    order = Order.objects.get(pk=order_id)
    try:
        order.tracking_number = carrier.book(order.pk, order.quantity)
    except carrier.ParcelRefused as refusal:
        raise Fatal(str(refusal)) from refusal
    order.save(update_fields=["tracking_number"])
