"""What a customer can do with an order, and what each step does to its jobs.

The timer's key is the order's id, so there is no job id to store. Inside `atomic()` each change to
a job is a row in the same transaction: a step that rolls back leaves the timer as it was, and one
that commits takes effect even if Redis is down just then.

`about=order` lists a job on the order's page in the admin, which is where support looks for it.
"""

from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from shop import billing, reports
from shop.customers import send_reminder
from shop.models import Customer, Order, Product
from shop.tasks import book_shipment, cancel_unpaid, notify_warehouse


class OutOfStock(Exception):
    pass


class NotReserved(Exception):
    """The order has been paid or cancelled already."""


@transaction.atomic
def reserve(product: Product, quantity: int, customer: Customer | None = None) -> Order:
    # Checking and taking in one statement means that two customers cannot both get the last one.
    in_stock = Product.objects.filter(pk=product.pk, stock__gte=quantity)
    if not in_stock.update(stock=F("stock") - quantity):
        raise OutOfStock

    order = Order.objects.create(
        customer=customer,
        product=product,
        quantity=quantity,
        unit_price=product.price,
        expires_at=timezone.now() + settings.ORDER_TIMEOUT,
    )
    cancel_unpaid.using(about=order, key=order.pk, at=order.expires_at).enqueue(order.pk)
    if customer:
        send_reminder.by_key(customer.pk).cancel()
    return order


@transaction.atomic
def extend(order_id: UUID) -> None:
    order = _lock_reserved(order_id)
    order.expires_at = timezone.now() + settings.ORDER_TIMEOUT
    order.save(update_fields=["expires_at"])
    cancel_unpaid.by_key(order.pk).reschedule(at=order.expires_at)


@transaction.atomic
def pay(order_id: UUID) -> None:
    order = _lock_reserved(order_id)
    cancel_unpaid.by_key(order.pk).cancel()

    # Each job waits for the one before it to succeed, also while that one is a dead letter.
    charged = billing.bill(order)
    notified = notify_warehouse.using(after=[charged], **order.job_options).enqueue(order.pk)
    book_shipment.using(after=[notified], **order.job_options).enqueue(order.pk)
    reports.note_sale(order.product)

    order.status = Order.Status.PAID
    order.webhook_job_id = notified.id
    order.save(update_fields=["status", "webhook_job_id"])


def _lock_reserved(order_id: UUID) -> Order:
    # The timeout takes the same lock, so an order ends up paid or cancelled and never both.
    order = Order.objects.select_for_update().get(pk=order_id)
    if order.status != Order.Status.RESERVED:
        raise NotReserved
    return order
