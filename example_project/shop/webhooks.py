"""Tells the shop's subscribers of each change to an order: in order, and no faster than they allow.

Each endpoint is a group. So one that is slow, down or over its limit delays no other.
"""

import time
from datetime import timedelta
from http import HTTPStatus
from uuid import uuid4

from django.conf import settings
from django.utils.http import parse_http_date_safe

from django_delayq import Retry, RetryAfter, delayed_task
from shop import subscribers
from shop.models import Order

DEFAULT_HOLD = timedelta(minutes=1).total_seconds()
# RetryAfter can take the header as it is, but the other side must not choose just any length.
LONGEST_HOLD = timedelta(hours=1).total_seconds()


class DeliveryFailed(Exception):
    pass


def publish(order: Order) -> None:
    """Call this in the transaction that changes the order, so that the event commits with it."""
    # The event is built now, since the order may have changed again when it is sent.
    # It has the order's number and not its id, with which anyone could open the order's page.
    event = {"id": str(uuid4()), "type": f"order.{order.status}", "order": str(order)}
    for endpoint in settings.WEBHOOK_ENDPOINTS:
        send_event.using(about=order, group=endpoint).enqueue(endpoint, event)


@delayed_task(queue="events", ordered=True, group_rate_limit="2/s", retry=Retry(10), timeout=10)
def send_event(endpoint: str, event: dict[str, str]) -> None:
    # The address comes from the settings, and never from a visitor or from the job.
    if (url := settings.WEBHOOK_ENDPOINTS.get(endpoint)) is None:
        return
    # A job runs at least once, so the receiver must know a repeat: here, by the event's id.
    response = subscribers.post(url, json=event)
    if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        raise RetryAfter(_hold_for(response.headers.get("Retry-After", "")), group=True)
    if not 200 <= response.status_code < 300:
        raise DeliveryFailed(f"The endpoint {endpoint} answered {response.status_code}")


def _hold_for(retry_after: str) -> float:
    """The seconds to wait. The header has either those or a date."""
    if retry_after.isdecimal():
        seconds = float(retry_after)
    elif moment := parse_http_date_safe(retry_after):
        seconds = moment - time.time()
    else:
        seconds = DEFAULT_HOLD
    return min(max(seconds, 1), LONGEST_HOLD)
