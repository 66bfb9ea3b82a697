"""Stands in for the HTTP endpoints that subscribe to order events, without using the network.

So that every demo shows a hold, one endpoint answers 429 when it first hears of a payment.
"""

from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from shop.models import SubscriberCall

BUSY_HOST = "analytics.example"
RETRY_AFTER = 5


class Response(NamedTuple):
    status_code: int
    headers: dict[str, str]


def post(url: str, json: dict[str, str]) -> Response:
    """A real client needs a timeout here, and must not follow redirects."""
    host = urlsplit(url).netloc
    earlier = SubscriberCall.objects.filter(host=host, event_id=json["id"])
    is_busy = host == BUSY_HOST and json["type"] == "order.paid" and not earlier.exists()
    status = HTTPStatus.TOO_MANY_REQUESTS if is_busy else HTTPStatus.OK
    # A repeat of an accepted event changes nothing.
    earlier.get_or_create(
        host=host, event_id=json["id"], event_type=json["type"], order=json["order"], status=status
    )
    return Response(status, {"Retry-After": str(RETRY_AFTER)} if is_busy else {})
