"""Customers and support in the demo's shop. The tests share one demo, each with its product."""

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
    # The shop must not replay a dead letter before the agent does.
    with Demo(tmp_path_factory.mktemp("demo"), ORDER_TIMEOUT, REPLAY_AFTER=3600) as demo:
        demo.wait_until_ready()
        yield demo


@pytest.fixture
def site(demo):
    return demo.url


@pytest.fixture(scope="module")
def lost_webhooks(demo):
    """Two orders whose webhooks ran out of retries while the warehouse was down."""
    customer = Visitor(demo.url)
    switch = customer.reserve("tulip-bulbs")
    customer.press(switch, "Take it down")
    orders = [customer.buy("tulip-bulbs") for _ in range(2)]
    for order in orders:
        demo.wait_for_records("notify_warehouse", "dead", mentioning=order_id(order))
    customer.press(switch, "Bring it back")
    return orders


@pytest.fixture
def agent(demo, page):
    """A support agent, who has gone from the shop through the login to the overview."""
    page.goto("/")
    page.get_by_role("link", name="Admin").click()
    page.get_by_label("Username").fill("support")
    page.get_by_label("Password").fill(demo.support_password)
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    return page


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


def webhook_row(page):
    return page.get_by_role("row").filter(has_text="shop.tasks.notify_warehouse")


def read_why_and_replay(page):
    """Two clicks."""
    expect(webhook_row(page)).to_contain_text("WarehouseUnavailable The warehouse answered 503")
    expect(webhook_row(page).get_by_role("button")).to_have_text(["Replay"])
    webhook_row(page).get_by_role("button", name="Replay").click()
    page.get_by_role("button", name="Yes, replay").click()
    expect(page.locator(".messagelist .success")).to_be_visible()


def warehouse_answers(demo, order):
    """From the warehouse's own log, which the order's page in the shop shows."""
    return re.findall(r"\b(200|503) (?:OK|Service Unavailable)", Visitor(demo.url).get(order))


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


def log_in(demo, page):
    page.goto("/admin/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(demo.password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("/admin/")
    return page


def ask_about_timer(staff, order, action):
    staff.goto(f"/admin/shop/order/{order_id(order)}/change/")
    row = staff.get_by_role("row").filter(has_text="shop.tasks.cancel_unpaid")
    row.get_by_text(action, exact=True).click()


def confirm(staff):
    staff.locator("#content form").get_by_role("button").first.click()
    expect(staff.locator(".messagelist .success")).to_be_visible()


def reschedule(staff, order, minutes):
    ask_about_timer(staff, order, "Reschedule")
    staff.locator("[name=at]").fill("")
    staff.locator("[name=minutes]").fill(str(minutes))
    confirm(staff)


def click_twice(page, button):
    """A double click on a slow network, where the browser sends both and drops the first answer."""
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 700, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", slow)

    with page.expect_event("load"):
        button.evaluate("button => { button.click(); setTimeout(() => button.click(), 200) }")

    network.detach()
    assert len(posts) == 2


def test_double_clicks_make_one_account_one_order_and_one_charge(demo, page):
    before = stock(page, "lemon-tree")
    page.get_by_label("Email address").fill("Twice@example.com")

    click_twice(page, page.get_by_role("button", name="Sign up"))
    expect(page.get_by_text("Shopping as twice@example.com")).to_be_visible()
    click_twice(page, page.locator("#lemon-tree").get_by_role("button", name="Reserve"))
    order = urlsplit(page.url).path
    click_twice(page, page.get_by_role("button", name="Pay"))

    expect(status(page)).to_have_text("paid")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(demo.wait_for_records("charge", "succeeded", mentioning=order_id(order))) == 1
    assert stock(page, "lemon-tree") == before - 1


def test_the_open_page_follows_its_timer_later_earlier_and_to_run_now(demo, page, open_page):
    staff = log_in(demo, open_page())
    before = stock(page, "desert-cactus")
    order = reserve(page, "desert-cactus", 1)

    reschedule(staff, order, minutes=120)
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"^1:59:\d\d$"))
    reschedule(staff, order, minutes=5)
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"^4:\d\d$"))
    ask_about_timer(staff, order, "Run now")
    confirm(staff)

    expect(status(page)).to_have_text("cancelled")
    assert stock(page, "desert-cactus") == before


def test_the_open_page_shows_a_cancelled_timer_and_then_the_release(demo, page, open_page):
    staff = log_in(demo, open_page())
    before = stock(page, "desert-cactus")
    order = reserve(page, "desert-cactus", 2)

    ask_about_timer(staff, order, "Cancel")
    confirm(staff)
    expect(page.get_by_text("Our staff have stopped the countdown")).to_be_visible()
    expect(page.get_by_role("timer")).to_have_count(0)
    staff.get_by_role("link", name="Release").click()
    confirm(staff)

    expect(page.get_by_role("heading", name="Our staff ended this reservation")).to_be_visible()
    assert stock(page, "desert-cactus") == before


def test_the_countdown_never_sticks_at_zero(demo, page, problems):
    problems.allow("ERR_INTERNET_DISCONNECTED")
    demo.manage("delayq", "pause", "orders")
    page.goto("/")
    reserve(page, "kitchen-herbs", 1)
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"^0:\d\d$"))

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("We cannot reach the shop")
    expect(page.get_by_role("timer")).to_have_text("Checking…")

    page.context.set_offline(False)
    expect(page.get_by_role("heading", name="Time is up")).to_be_visible()
    expect(page.get_by_text("Its queue is paused")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)

    page.get_by_role("button", name="Stop Redis").click()
    expect(page.get_by_text("the last deadline that we recorded")).to_be_visible()
    page.get_by_role("button", name="Pay").click()
    expect(status(page)).to_have_text("paid")

    page.get_by_role("button", name="Start Redis").click()
    demo.wait_for_output("Redis is back")
    demo.manage("delayq", "resume", "orders")


def test_support_finds_reads_and_replays_a_lost_webhook_in_three_clicks(demo, lost_webhooks, agent):
    order = lost_webhooks[0]
    number = Visitor(demo.url).number(order)
    assert warehouse_answers(demo, order) == ["503"] * 3

    agent.locator(".delayq-sections").get_by_role("link", name="Dead letters").click()
    expect(agent.get_by_role("searchbox", name="Search", exact=True)).to_be_focused()
    with agent.expect_navigation():
        agent.keyboard.type(f"Order {number}\n")
    expect(webhook_row(agent)).to_contain_text(order_id(order))
    read_why_and_replay(agent)

    demo.wait_for_records("notify_warehouse", "succeeded", mentioning=order_id(order))
    assert warehouse_answers(demo, order) == ["503"] * 3 + ["200"]


def test_support_replays_a_lost_webhook_from_the_page_of_its_order(demo, lost_webhooks, agent):
    order = lost_webhooks[1]
    number = Visitor(demo.url).number(order)

    agent.get_by_role("link", name="Orders", exact=True).click()
    agent.locator("#searchbar").fill(number)
    with agent.expect_navigation():
        agent.keyboard.press("Enter")
    agent.get_by_role("link", name=f"Order {number}").click()
    timer = agent.get_by_role("row").filter(has_text="shop.tasks.cancel_unpaid")
    expect(timer.locator(".delayq-badge")).to_have_text("Cancelled")
    read_why_and_replay(agent)

    expect(agent.get_by_role("heading", name=f"Order {number}")).to_be_visible()
    demo.wait_for_records("book_shipment", "succeeded", mentioning=order_id(order))
    agent.reload()
    expect(webhook_row(agent).locator(".delayq-badge")).to_have_text("Succeeded")
    webhook_row(agent).get_by_role("link", name="notify_warehouse").click()
    expect(agent.locator(".delayq-step-replayed")).to_contain_text("by support")
