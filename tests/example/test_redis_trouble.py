"""The shop while a visitor stops or erases the demo's Redis."""

import re

import pytest

from tests.example.demo import Demo
from tests.example.visitor import Visitor, order_id
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(tmp_path):
    with Demo(tmp_path, order_timeout=5) as demo:
        demo.wait_until_ready()
        yield demo


def stop_redis(demo, visitor, order):
    visitor.press(order, "Stop Redis")
    demo.wait_for_output("Redis is stopped")


def timer_record(demo, order):
    """Its state and its attempts."""
    return demo.shell(
        f"print(*JobRecord.objects.filter(key={order_id(order)!r})"
        ".values_list('state', 'attempts').first() or ())"
    )


def test_checkouts_and_payments_during_an_outage_take_effect_when_redis_is_back(demo, visitor):
    before = visitor.stock("sunflower")
    stop_redis(demo, visitor, visitor.reserve("lemon-tree"))

    paid = visitor.reserve("sunflower", 2)
    visitor.post(paid + "pay/")
    unpaid = visitor.reserve("sunflower", 3)

    assert visitor.status(paid) == "paid"
    assert visitor.webhook_state(paid) == "pending"
    assert visitor.timer_state(unpaid) == "pending"
    # Overdue timers are the ones that could start ahead of their cancel.
    wait_for(lambda: "Time is up" in visitor.get(unpaid))

    visitor.press(unpaid, "Start Redis")

    wait_for(lambda: visitor.status(unpaid) == "cancelled", 30, lambda: demo.output)
    wait_for(lambda: "503 Service Unavailable" in visitor.get(paid), 30, lambda: demo.output)
    wait_for(lambda: timer_record(demo, paid) == "cancelled 0", 30, lambda: demo.output)
    assert visitor.stock("sunflower") == before - 2


def test_every_page_opens_while_redis_is_stopped(demo, visitor):
    visitor.log_in(demo.password)
    order = visitor.reserve("sunflower")
    stop_redis(demo, visitor, order)

    admin = re.findall(r'href="(/admin/(?:django_delayq|shop)/[^"]*)"', visitor.get("/admin/"))

    assert admin
    for page in ("/", order, order + "live/", *admin):
        assert visitor.get(page)
    assert "need Redis" in visitor.post(order + "webhooks/pause/")


def test_a_timer_fires_although_redis_was_erased(tmp_path):
    with Demo(tmp_path, order_timeout=3600) as demo:
        demo.wait_until_ready()
        visitor = Visitor(demo.url)
        order = visitor.reserve("sunflower")
        due = visitor.timer_due_at(order)
        # Until it has a record, the job would come back from the outbox instead.
        wait_for(lambda: timer_record(demo, order) == "scheduled 0", 30, lambda: demo.output)

        visitor.press(order, "Erase Redis")

        wait_for(lambda: "the worker restored it" in visitor.get(order), 30, lambda: demo.output)
        assert visitor.timer_due_at(order) == due
        demo.shell(
            "from shop.tasks import cancel_unpaid\n"
            "order = Order.objects.get()\n"
            "cancel_unpaid.by_key(order.pk).reschedule(delay=0)"
        )
        wait_for(lambda: visitor.status(order) == "cancelled", 30, lambda: demo.output)


def test_an_unpaid_order_is_cancelled_although_redis_was_erased_just_after_checkout(demo, visitor):
    order = visitor.reserve("sunflower")

    visitor.press(order, "Erase Redis")

    demo.wait_for_output("Redis is erased")
    wait_for(lambda: visitor.status(order) == "cancelled", 30, lambda: demo.output)


@pytest.mark.parametrize("restarted", [False, True])
def test_ctrl_c_leaves_no_process_after_redis_was_stopped(demo, visitor, restarted):
    order = visitor.reserve("sunflower")
    stop_redis(demo, visitor, order)
    if restarted:
        visitor.press(order, "Start Redis")
        demo.wait_for_output("Redis is back")

    demo.press_ctrl_c()

    demo.wait_until_gone()
    assert "The demo has stopped." in demo.output
    assert "Traceback" not in demo.output
