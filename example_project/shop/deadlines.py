"""An order's deadline, which is the due time of its timer and is stored nowhere else.

Staff can reschedule, run or cancel the timer in the admin, so a copy on the order would go stale.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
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
    # None if the timer is stopped, or cannot be read.
    at: datetime | None = None
    # The timer has ended. If the order is still reserved, staff cancelled or discarded it.
    is_stopped: bool = False
    # False while Redis is down, when the timer's record stands in for it.
    is_confirmed: bool = True

    @property
    def seconds_left(self) -> float:
        return max(0.0, (self.at - timezone.now()).total_seconds()) if self.at else 0.0


def deadline_of(order_id: UUID) -> Deadline:
    timer: JobInfo | JobRecord | None
    try:
        timer, is_confirmed = _latest_timer(order_id), True
    except BrokerUnavailable:
        timer, is_confirmed = latest_record(order_id), False
        if timer is None:
            return Deadline(is_confirmed=False)
    if timer is None or timer.state in ("succeeded", "cancelled", "discarded"):
        return Deadline(is_stopped=True)
    return Deadline(timer.due_at, is_confirmed=is_confirmed)


def latest_record(order_id: UUID) -> JobRecord | None:
    timers = JobRecord.objects.filter(task=cancel_unpaid.name, key=order_id, superseded_by="")
    return timers.order_by("enqueued_at").last()


@delayed_task(every=settings.REPLAY_AFTER)
def report_held_orders() -> None:
    """Tell the admins, once, of each order that no timer will release."""
    overdue = Order.objects.filter(
        status=Order.Status.RESERVED,
        created_at__lte=timezone.now() - settings.ORDER_TIMEOUT,
        is_hold_reported=False,
    )
    for order in overdue:
        if not deadline_of(order.pk).is_stopped:
            continue
        with transaction.atomic():
            # This finds nothing if the order has been paid or released meanwhile.
            if overdue.filter(pk=order.pk).update(is_hold_reported=True):
                alert_admins.using(about=order).enqueue(
                    f"{order} has no timer",
                    f"It holds {order.quantity} of {order.product} until it is paid.\n"
                    "To put them back on sale, release it from its page in the admin.",
                )


def _latest_timer(order_id: UUID) -> JobInfo | None:
    timer = cancel_unpaid.by_key(order_id).info()
    # A timer that has ended, is a dead letter or awaits a restore holds no key. Its record gives
    # its id, but not its state, since records stand still while no worker runs.
    if timer is None and (record := latest_record(order_id)):
        with suppress(JobNotFound):
            return get_job(record.pk).info()
    return timer
