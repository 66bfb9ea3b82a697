"""What customers and staff can do with an order, and what each step does to its jobs.

The timer's key is the order's id, so there is no job id to store. Inside `atomic()` each change to
a job is a row in the same transaction: a step that rolls back leaves the timer as it was, and one
that commits takes effect even if Redis is down just then.

`about=order` lists a job on the order's page in the admin, which is where support looks for it.
"""

from uuid import UUID, uuid4, uuid5

from django.conf import settings
from django.db import transaction

from shop import billing, reports, webhooks
from shop.customers import send_reminder
from shop.deadlines import deadline_of
from shop.models import Customer, Order, Product
from shop.tasks import book_shipment, cancel_unpaid, end_reservation, notify_warehouse


class OutOfStock(Exception):
    pass


class NotReserved(Exception):
    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status


@transaction.atomic
def reserve(
    product: Product, quantity: int, customer: Customer | None = None, token: UUID | None = None
) -> Order:
    """Hold the stock for a new order. A repeat with the same `token` returns the first order."""
    # Under this lock, two customers cannot both get the last one, nor two clicks an order each.
    product = Product.objects.select_for_update().get(pk=product.pk)
    # One page's token serves for all its products. The id is as hard to guess as the token.
    order_id = uuid5(token or uuid4(), f"{quantity} of {product.pk}")
    if order := Order.objects.filter(pk=order_id).first():
        return order
    if product.stock < quantity:
        raise OutOfStock

    product.stock -= quantity
    product.save(update_fields=["stock"])
    order = Order.objects.create(
        pk=order_id, customer=customer, product=product, quantity=quantity, unit_price=product.price
    )
    _set_timer(order)
    webhooks.publish(order)
    if customer:
        send_reminder.by_key(customer.pk).cancel()
    return order


def extend(order_id: UUID) -> None:
    """Start the order's time again, unless staff have stopped it or given it longer."""
    # This asks Redis, so it comes before the lock, which a slow answer would keep from others.
    deadline = deadline_of(order_id)
    has_longer = deadline.seconds_left >= settings.ORDER_TIMEOUT.total_seconds()
    with transaction.atomic():
        order = _lock_reserved(order_id)
        if not (deadline.is_stopped or has_longer):
            # reschedule() would miss a timer that has just started, or has died.
            _set_timer(order)


@transaction.atomic
def release(order_id: UUID) -> None:
    order = _lock_reserved(order_id)
    cancel_unpaid.by_key(order.pk).cancel()
    end_reservation(order, Order.Status.RELEASED)


@transaction.atomic
def pay(order_id: UUID) -> None:
    """Take the payment as long as the stock is held, even if the timer is late."""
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
    webhooks.publish(order)


def _set_timer(order: Order) -> None:
    cancel_unpaid.using(about=order, key=order.pk, delay=settings.ORDER_TIMEOUT).enqueue(order.pk)


def _lock_reserved(order_id: UUID) -> Order:
    # The timer takes the same lock, so an order ends up paid or cancelled and never both.
    order = Order.objects.select_for_update().get(pk=order_id)
    if order.status != Order.Status.RESERVED:
        raise NotReserved(order.status)
    return order
