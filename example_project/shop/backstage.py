"""The "Behind the scenes" panel. A real shop would show the order's row alone."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from config import state
from django_delayq import BrokerUnavailable, JobNotFound, get_job, get_queue, get_queues
from django_delayq.models import JobEvent
from shop.deadlines import latest_record
from shop.models import Order, SubscriberCall
from shop.tasks import cancel_unpaid, notify_warehouse

webhooks = get_queue(notify_warehouse.queue)

BUTTONS: dict[tuple[str, str], Callable[[], None]] = {
    ("redis", "stop"): state.STOP_REDIS_FILE.touch,
    ("redis", "start"): partial(state.STOP_REDIS_FILE.unlink, missing_ok=True),
    ("redis", "erase"): state.ERASE_REDIS_FILE.touch,
    ("warehouse", "stop"): state.WAREHOUSE_DOWN_FILE.touch,
    ("warehouse", "start"): partial(state.WAREHOUSE_DOWN_FILE.unlink, missing_ok=True),
    # While the warehouse is known to be down, its jobs can wait instead of spending their retries.
    ("webhooks", "pause"): webhooks.pause,
    ("webhooks", "resume"): webhooks.resume,
}


def describe(order: Order) -> dict[str, Any]:
    panel: dict[str, Any] = {
        "demo_is_running": state.REDIS_URL_FILE.exists(),
        "redis_is_stopped": state.STOP_REDIS_FILE.exists(),
        "warehouse_is_down": state.WAREHOUSE_DOWN_FILE.exists(),
        "events": SubscriberCall.objects.filter(order=str(order)),
    }
    # Without Redis, only a job that still waits in the outbox can be read.
    try:
        timer = panel["timer"] = cancel_unpaid.by_key(order.pk).info()
    except BrokerUnavailable:
        panel["timer_is_unknown"] = True
    else:
        restores = JobEvent.objects.filter(kind="restored")
        panel["timer_was_restored"] = timer and restores.filter(record=timer.id).exists()
        with suppress(BrokerUnavailable):
            panel["webhooks_are_paused"] = webhooks.stats().paused
            if timer and timer.state == "ready":
                panel["timer_queue"] = next(q for q in get_queues() if q.name == timer.queue)
    record = latest_record(order.pk)
    panel["timer_is_dead"] = record and record.state == "dead"
    if order.webhook_job_id:
        with suppress(BrokerUnavailable, JobNotFound):
            panel["webhook"] = get_job(order.webhook_job_id).state
    return panel


@require_POST
def press(request: HttpRequest, pk: UUID, part: str, button: str) -> HttpResponse:
    if (part, button) not in BUTTONS:
        raise Http404
    try:
        BUTTONS[part, button]()
    except BrokerUnavailable:
        messages.error(request, "Pausing and resuming need Redis. Start it first.")
    return redirect("shop:order", pk)
