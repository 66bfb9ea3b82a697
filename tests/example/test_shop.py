"""The shop's promises. The tests share one demo, and each counts the stock of its own product."""

import re
import time

import pytest

from tests.example.demo import Demo
from tests.support.waiting import wait_for

ORDER_TIMEOUT = 5


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo"), ORDER_TIMEOUT) as demo:
        demo.wait_until_ready()
        yield demo


def wait_until_cancelled(demo, visitor, order):
    wait_for(lambda: visitor.status(order) == "cancelled", 30, lambda: demo.output)


def test_an_unpaid_order_is_cancelled_and_restocked_while_a_paid_one_is_not(demo, visitor):
    before = visitor.stock("sunflower")
    paid = visitor.reserve("sunflower", 2)
    visitor.post(paid + "pay/")
    assert visitor.timer_due_at(paid) is None
    unpaid = visitor.reserve("sunflower", 3)
    assert visitor.stock("sunflower") == before - 5

    wait_until_cancelled(demo, visitor, unpaid)

    assert visitor.status(paid) == "paid"
    assert visitor.stock("sunflower") == before - 2
    demo.wait_for_output("Sunflower is back in stock")
    [mail] = demo.wait_for_records("announce_restock", "succeeded", mentioning="Sunflower")
    assert mail.about.startswith("shop.product:")
    for too_late in ("pay/", "extend/"):
        assert "no longer reserved" in visitor.post(unpaid + too_late)
    assert visitor.status(unpaid) == "cancelled"


def test_keeping_a_reservation_moves_its_timer(demo, visitor):
    order = visitor.reserve("desert-cactus")
    first_due = visitor.timer_due_at(order)
    wait_for(lambda: first_due.timestamp() - time.time() < ORDER_TIMEOUT - 1)

    visitor.post(order + "extend/")

    moved_due = visitor.timer_due_at(order)
    assert (moved_due - first_due).total_seconds() > 0.9
    wait_until_cancelled(demo, visitor, order)
    assert time.time() >= moved_due.timestamp() - 0.001


def test_a_timer_that_missed_its_cancel_leaves_the_paid_order_alone(demo, visitor):
    before = visitor.stock("kitchen-herbs")
    order = demo.shell(
        "from django.db import transaction\n"
        "from shop import orders\n"
        "with transaction.atomic():\n"
        "    order = orders.reserve(Product.objects.get(slug='kitchen-herbs'), 1)\n"
        "    Order.objects.filter(pk=order.pk).update(status='paid')\n"
        "print(order.get_absolute_url())"
    )

    wait_for(lambda: visitor.timer_due_at(order) is None, 30)

    assert visitor.status(order) == "paid"
    assert visitor.stock("kitchen-herbs") == before - 1


@pytest.mark.parametrize("quantity", ["0", "-1", "10", "many", ""])
def test_a_bad_quantity_is_refused_with_the_range(visitor, quantity):
    assert "quantity from 1 to 9" in visitor.post("/checkout/tulip-bulbs/", quantity=quantity)


def test_a_failing_webhook_becomes_a_dead_letter_that_succeeds_when_replayed(demo, visitor):
    orders = []
    for _ in range(2):
        orders.append(visitor.reserve("tulip-bulbs"))
        visitor.post(orders[-1] + "pay/")

    def ended():
        by_state = {visitor.webhook_state(order): order for order in orders}
        return by_state if set(by_state) == {"dead", "succeeded"} else None

    failed = wait_for(ended, 30, lambda: demo.output)["dead"]
    page = visitor.get(failed)
    assert page.count("503 Service Unavailable") == 3

    visitor.log_in(demo.password)
    [link] = re.findall(r'<a href="([^"]+)">Replay it in the admin', page)
    assert "The warehouse answered 503" in visitor.get(link)

    demo.shell("from django_delayq import get_queue; get_queue('webhooks').replay()")

    wait_for(lambda: visitor.webhook_state(failed) == "succeeded")


def test_the_printed_address_and_login_open_the_overview_as_does_the_shops_link(demo, visitor):
    address = demo.wait_for_output(rf"Admin +{demo.url}(\S+)")[1]
    visitor.get(address)

    page = visitor.post(visitor.path, username="admin", password=demo.password, next=address)

    assert "<h1>Overview</h1>" in page
    assert f'<a href="{address}">Admin</a>' in visitor.get("/")


def test_the_admin_finds_an_order_by_its_number_or_its_customer(demo, visitor):
    visitor.reserve("tulip-bulbs")
    visitor.sign_up("sought@example.com")
    number = visitor.number(visitor.reserve("tulip-bulbs"))
    visitor.log_in(demo.password)

    for search in (number, number.lower(), f"Order+%23{number}", "sought@example.com"):
        listing = visitor.get(f"/admin/shop/order/?q={search}")
        assert re.findall(r">Order (\w+)</a>", listing) == [number], search


def test_an_order_page_needs_only_files_that_the_shop_serves(visitor):
    page = visitor.get(visitor.reserve("desert-cactus"))

    addresses = re.findall(r'(?:src|href|data-live-url)="([^"]+)"', page)

    assert any(address.endswith(".js") for address in addresses)
    for address in addresses:
        assert re.match("/(?!/)", address)
        assert visitor.get(address)
