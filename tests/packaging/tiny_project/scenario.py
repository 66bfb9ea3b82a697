"""Pays for one of two orders, waits for the other's timer, and prints how both ended."""

import django
from django.db import transaction


def main():
    from store.models import Order
    from store.tasks import cancel_unpaid

    paid, unpaid = Order.objects.create(), Order.objects.create()
    cancel_unpaid.using(key=paid.pk).enqueue(paid.pk)
    with transaction.atomic():
        Order.objects.filter(pk=paid.pk).update(status="paid")
        cancel_unpaid.by_key(paid.pk).cancel()
    cancel_unpaid.using(key=unpaid.pk).enqueue(unpaid.pk).result(timeout=60)
    print(*Order.objects.order_by("pk"))


if __name__ == "__main__":
    django.setup()
    main()
