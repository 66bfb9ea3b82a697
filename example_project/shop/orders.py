"""What a customer can do with an order, and what each step does to its timer.

The timer's key is the order's id, so there is no job id to store. Inside `atomic()` each change to
a job is a row in the same transaction: a step that rolls back leaves the timer as it was, and one
that commits takes effect even if Redis is down just then.
"""

from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from shop.models import Order, Product
from shop.tasks import cancel_unpaid, notify_warehouse


class OutOfStock(Exception):
    pass


class NotReserved(Exception):
    """The order has been paid or cancelled already."""


@transaction.atomic
def reserve(product: Product, quantity: int) -> Order:
    # Checking and taking in one statement means that two customers cannot both get the last one.
    in_stock = Product.objects.filter(pk=product.pk, stock__gte=quantity)
    if not in_stock.update(stock=F("stock") - quantity):
        raise OutOfStock

    order = Order.objects.create(
        product=product,
        quantity=quantity,
        unit_price=product.price,
        expires_at=timezone.now() + settings.ORDER_TIMEOUT,
    )
    cancel_unpaid.using(key=order.pk, at=order.expires_at).enqueue(order.pk)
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
    order.status = Order.Status.PAID
    order.webhook_job_id = notify_warehouse.enqueue(order.pk).id
    order.save(update_fields=["status", "webhook_job_id"])


def _lock_reserved(order_id: UUID) -> Order:
    # The timeout takes the same lock, so an order ends up paid or cancelled and never both.
    order = Order.objects.select_for_update().get(pk=order_id)
    if order.status != Order.Status.RESERVED:
        raise NotReserved
    return order
