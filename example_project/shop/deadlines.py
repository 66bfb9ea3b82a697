"""An order's deadline, which is the due time of its timer and is stored nowhere else.

Staff can reschedule, run or cancel the timer in the admin, so a copy on the order would go stale.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from django_delayq import BrokerUnavailable, JobInfo, JobNotFound, delayed_task, get_job
from django_delayq.models import JobRecord
from shop.dead_letters import alert_admins
from shop.models import Order
from shop.tasks import cancel_unpaid


@dataclass(frozen=True)
class Deadline:
    # "none" means that the timer has ended. If the order is still reserved, staff ended it.
    state: Literal["ahead", "passed", "failed", "none", "unknown"]
    at: datetime | None = None
    # False if Redis could not be asked.
    is_confirmed: bool = True

    @property
    def seconds_left(self) -> float:
        return max(0.0, (self.at - timezone.now()).total_seconds()) if self.at else 0.0


def deadline_of(order_id: UUID) -> Deadline:
    timer = _latest_timer(order_id)
    is_confirmed = isinstance(timer, JobInfo)
    if timer is None or timer.superseded_by:
        return Deadline("unknown")
    if timer.state in ("succeeded", "cancelled", "discarded"):
        return Deadline("none")
    if timer.state == "dead":
        return Deadline("failed", timer.due_at)
    is_ahead = timer.due_at > timezone.now()
    return Deadline("ahead" if is_ahead else "passed", timer.due_at, is_confirmed)


@delayed_task(every=settings.REPLAY_AFTER)
def report_held_orders() -> None:
    """Tell the admins, once, of each order that no timer will release."""
    overdue = Order.objects.filter(
        status=Order.Status.RESERVED,
        created_at__lte=timezone.now() - settings.ORDER_TIMEOUT,
        is_hold_reported=False,
    )
    for order in overdue:
        if deadline_of(order.pk).at is not None:
            continue
        with transaction.atomic():
            # This finds nothing if the order has been paid or released meanwhile.
            if overdue.filter(pk=order.pk).update(is_hold_reported=True):
                alert_admins.using(about=order).enqueue(
                    f"{order} has no timer",
                    f"It holds {order.quantity} of {order.product} until it is paid.\n"
                    "To put them back on sale, release it from its page in the admin.",
                )


def _latest_timer(order_id: UUID) -> JobInfo | JobRecord | None:
    with suppress(BrokerUnavailable):
        if timer := cancel_unpaid.by_key(order_id).info():
            return timer
    # A job that has ended holds no key. Its record is also all there is while Redis is down.
    records = JobRecord.objects.filter(task=cancel_unpaid.name, key=order_id)
    if record := records.order_by("enqueued_at").last():
        # Records stand still while no worker runs, so Redis may know better.
        with suppress(BrokerUnavailable, JobNotFound):
            return get_job(record.pk).info()
    return record
