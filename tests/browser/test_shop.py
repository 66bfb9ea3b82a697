"""A customer in the demo's shop. The tests share one demo, each with its own product."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.example.demo import Demo
from tests.example.visitor import Visitor, order_id
from tests.support.waiting import wait_for

# Long enough for a browser on a busy machine to load the order's page and pay.
ORDER_TIMEOUT = 12


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo"), ORDER_TIMEOUT) as demo:
        demo.wait_until_ready()
        yield demo


@pytest.fixture
def site(demo):
    return demo.url


def stock(page, product):
    page.goto("/")
    return int(page.locator(f"#{product} .stock").inner_text().removesuffix(" left"))


def reserve(page, product, quantity):
    """Check out from the catalogue, and return the path of the order's page."""
    card = page.locator(f"#{product}")
    card.get_by_label("Quantity").fill(str(quantity))
    card.get_by_role("button", name="Reserve").click()
    page.wait_for_url("/orders/*/")
    return urlsplit(page.url).path


def status(page):
    return page.locator("#receipt .badge")


def test_a_paid_order_stays_paid_past_its_timeout(demo, page):
    before = stock(page, "sunflower")
    order = reserve(page, "sunflower", 2)

    page.get_by_role("button", name="Pay").click()

    expect(status(page)).to_have_text("paid")
    expect(page.get_by_role("timer")).to_have_count(0)
    # Once a later order has run out, the worker has been past this one's deadline.
    other = Visitor(demo.url)
    later = other.reserve("desert-cactus")
    wait_for(lambda: other.status(later) == "cancelled", ORDER_TIMEOUT + 30, lambda: demo.output)
    page.reload()
    expect(status(page)).to_have_text("paid")
    [timer] = demo.wait_for_records("cancel_unpaid", "cancelled", mentioning=order_id(order))
    assert timer.attempts == 0
    assert stock(page, "sunflower") == before - 2


def test_the_page_of_an_unpaid_order_turns_to_cancelled_by_itself(demo, page):
    before = stock(page, "kitchen-herbs")
    order = reserve(page, "kitchen-herbs", 2)
    expect(status(page)).to_have_text("reserved")
    loads = []
    page.on("framenavigated", lambda frame: loads.append(frame.url))
    countdown = page.get_by_role("timer")
    expect(countdown).to_have_text(re.compile(r"^0:\d\d$"))
    expect(countdown).not_to_have_text(countdown.inner_text())

    expect(status(page)).to_have_text("cancelled", timeout=(ORDER_TIMEOUT + 30) * 1000)

    expect(page.get_by_role("heading", name="The reservation ran out")).to_be_visible()
    expect(page.get_by_role("button", name="Pay")).to_have_count(0)
    assert loads == []
    [timer] = demo.wait_for_records("cancel_unpaid", "succeeded", mentioning=order_id(order))
    assert timer.started_at >= timer.due_at
    assert stock(page, "kitchen-herbs") == before
