"""The project whose admin is measured: its tasks, its errors and its orders' page."""

from django.contrib import admin

from django_delayq import delayed_task
from django_delayq.admin import JobsMixin
from django_delayq.core.job import Failure
from tests.project.models import Effect

FIRST_ORDER = 4711
# Only one job in each list has this coupon, and a search reaches that job last.
LONE_COUPON = "zanzibar"

_FRAMES = "".join(
    f'  File "/srv/shop/.venv/lib/python3.13/site-packages/httpclient/{module}.py", '
    f"line {line}, in send\n    response = self.{module}.send(request, timeout=timeout)\n"
    for line, module in enumerate(["api", "sessions", "adapters", "pool", "connection"] * 2, 120)
)


@delayed_task(queue="orders", name="shop.cancel_unpaid")
def cancel_unpaid(order_id, details):
    pass


@delayed_task(queue="orders", name="shop.charge")
def charge(order_id, details):
    pass


@delayed_task(queue="webhooks", name="shop.send_webhook")
def send_webhook(order_id, details):
    pass


@delayed_task(queue="mail", name="shop.send_receipt")
def send_receipt(order_id, details):
    pass


@delayed_task(queue="mail", name="shop.send_apology")
def send_apology(order_id, details):
    pass


@delayed_task(queue="reports", name="shop.close_books", cron="30 2 * * *")
def close_books(order_id=None, details=None):
    pass


@admin.register(Effect)
class OrderAdmin(JobsMixin, admin.ModelAdmin):
    pass


def label(order):
    return f"{Effect._meta.label_lower}:{order}"


def details(order, coupon="spring"):
    return {"email": f"customer{order % 9973}@example.com", "coupon": coupon, "total": order % 500}


def failure(kind, order):
    message = f"POST https://partner.example.com/hooks/{order} gave no answer"
    trace = f"Traceback (most recent call last):\n{_FRAMES}{kind}: {message}\n"
    return Failure(kind, message, trace)
