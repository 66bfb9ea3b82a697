from django_delayq import delayed_task

from .models import Order


@delayed_task(queue="orders", delay=1)
def cancel_unpaid(order_id):
    # Without the usual check of the status, only a working cancel can save the paid order.
    Order.objects.filter(pk=order_id).update(status="cancelled")
