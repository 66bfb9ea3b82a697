"""Stands in for a partner's unreliable HTTP endpoint, without using the network.

It fails to a pattern instead of by chance, so that every demo shows both endings: the first, third,
fifth... order outlasts its retries and succeeds when replayed, and the others succeed on a retry.
While a visitor has taken it down, every call fails.
"""

import time
from uuid import UUID

from django.db import transaction

from config import state
from shop.models import Product, WarehouseCall

FAILURES_BEFORE_SUCCESS = (3, 1)
SECONDS_PER_COUNT = 0.5


class WarehouseUnavailable(Exception):
    pass


def request_shipment(order_id: UUID) -> None:
    with transaction.atomic():
        earlier = WarehouseCall.objects.filter(order_id=order_id)
        if earlier.filter(accepted=True).exists():
            return
        is_up = not state.WAREHOUSE_DOWN_FILE.exists()
        call = WarehouseCall.objects.create(
            order_id=order_id,
            accepted=is_up and earlier.count() >= _failures_for(earlier.first()),
        )
    if not call.accepted:
        raise WarehouseUnavailable(f"The warehouse answered {call}")


def count_stock(product: Product) -> int:
    """Have the unreserved units counted on the shelf, which is slow."""
    if state.WAREHOUSE_DOWN_FILE.exists():
        raise WarehouseUnavailable("The warehouse answered 503 Service Unavailable")
    time.sleep(SECONDS_PER_COUNT)
    return product.stock


def _failures_for(first_call: WarehouseCall | None) -> int:
    calls_before = WarehouseCall.objects.all()
    if first_call is not None:
        calls_before = calls_before.filter(pk__lt=first_call.pk)
    orders_before = calls_before.values("order").distinct().count()
    return FAILURES_BEFORE_SUCCESS[orders_before % len(FAILURES_BEFORE_SUCCESS)]
