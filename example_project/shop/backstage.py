"""The "Behind the scenes" panel. A real shop would show the order's row alone."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from config import state
from django_delayq import BrokerUnavailable, JobNotFound, get_job
from django_delayq.models import JobEvent
from shop.models import Order
from shop.tasks import cancel_unpaid

BUTTONS: dict[str, Callable[[], None]] = {
    "stop": state.STOP_REDIS_FILE.touch,
    "start": partial(state.STOP_REDIS_FILE.unlink, missing_ok=True),
    "erase": state.ERASE_REDIS_FILE.touch,
}


def describe(order: Order) -> dict[str, Any]:
    panel: dict[str, Any] = {
        "demo_is_running": state.REDIS_URL_FILE.exists(),
        "redis_is_stopped": state.STOP_REDIS_FILE.exists(),
    }
    # Without Redis, only a job that still waits in the outbox can be read.
    try:
        timer = panel["timer"] = cancel_unpaid.by_key(order.pk).info()
    except BrokerUnavailable:
        panel["timer_is_unknown"] = True
    else:
        restores = JobEvent.objects.filter(kind="restored")
        panel["timer_was_restored"] = timer and restores.filter(record=timer.id).exists()
    if order.webhook_job_id:
        with suppress(BrokerUnavailable, JobNotFound):
            panel["webhook"] = get_job(order.webhook_job_id).state
    return panel


@require_POST
def press(request: HttpRequest, pk: UUID, button: str) -> HttpResponse:
    if button not in BUTTONS:
        raise Http404
    BUTTONS[button]()
    return redirect("shop:order", pk)
