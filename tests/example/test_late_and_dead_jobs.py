"""Reminders and dead letters, in a demo whose day and minute are cut short."""

import time
from datetime import UTC, datetime

import pytest

from tests.example.demo import Demo
from tests.example.visitor import Visitor, order_id
from tests.support.waiting import wait_for

REMINDER_DELAY = 1.5


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with Demo(folder, REMINDER_DELAY=REMINDER_DELAY, REPLAY_AFTER=0.2) as demo:
        demo.wait_until_ready()
        yield demo


# Its three rounds of retries run while the other tests do.
@pytest.fixture(scope="module", autouse=True)
def stuck_order(demo):
    """Paid while the warehouse is down."""
    visitor = Visitor(demo.url)
    order = visitor.reserve("sunflower")
    visitor.press(order, "Take it down")
    visitor.post(order + "pay/")
    return order


def alerts_after_more_sweeps(demo, job):
    now = datetime.now(UTC).replace(tzinfo=None)

    def sweeps():
        records = demo.records("replay_dead_letters")
        return sum(each.state == "succeeded" and each.started_at > now for each in records)

    wait_for(lambda: sweeps() >= 3, 30, lambda: demo.output)
    return demo.records("alert_admins", job.job_id)


def test_a_customer_who_orders_nothing_is_reminded(demo, visitor):
    visitor.sign_up("idle@example.com")

    [mail] = demo.wait_for_mails("To: idle@example.com")

    assert "Your plants are waiting" in mail


def test_a_reminder_that_is_held_up_for_too_long_is_never_sent(demo, visitor):
    demo.manage("delayq", "pause", "mail")
    visitor.sign_up("late@example.com")
    deadline = time.time() + 2 * REMINDER_DELAY
    wait_for(lambda: time.time() > deadline)

    demo.manage("delayq", "resume", "mail")

    demo.wait_for_records("send_reminder", "expired")
    assert not demo.mails("To: late@example.com")


def test_an_unrecoverable_dead_letter_is_reported_once_per_death_and_archived(demo, visitor):
    order = order_id(visitor.reserve("tulip-bulbs", 7))
    # With the periodic task held back, only the signal's receiver can report it.
    job_id = demo.shell(
        "from django_delayq import get_queue\n"
        "from shop.tasks import book_shipment\n"
        "get_queue('default').pause()\n"
        f"print(book_shipment.enqueue({order!r}).id)"
    )

    [mail] = demo.wait_for_mails(job_id)

    assert "Fatal: A parcel holds 6 plants at most, not 7" in mail
    demo.manage("delayq", "resume", "default")
    [booking] = demo.wait_for_records("book_shipment", "dead")
    assert len(alerts_after_more_sweeps(demo, booking)) == 1

    demo.shell("from django_delayq import get_queue; get_queue('shipping').replay()")

    assert "after attempt 2" in demo.wait_for_mails(job_id, 2)[1]

    demo.shell("from django_delayq import get_queue; get_queue('shipping').discard()")

    [archived] = demo.wait_for_records("book_shipment", "discarded")
    assert archived.attempts == 2
    assert len(demo.records("alert_admins", job_id)) == 2


def test_the_shop_looks_for_dead_letters_in_each_of_its_queues(demo):
    demo.shell(
        "from django_delayq.core import registry\n"
        "from shop.dead_letters import QUEUES\n"
        "assert set(QUEUES) == set(registry.queue_names()), registry.queue_names()"
    )


def test_a_recoverable_dead_letter_is_replayed_twice_and_then_reported_once(
    demo, visitor, stuck_order
):
    [mail] = demo.wait_for_mails("Gave up on shop.tasks.notify_warehouse")

    assert "To: admins@example.com" in mail
    assert "after attempt 9" in mail
    visitor.press(stuck_order, "Bring it back")
    [webhook] = demo.wait_for_records("notify_warehouse", "dead", mentioning=order_id(stuck_order))
    assert len(alerts_after_more_sweeps(demo, webhook)) == 1
    assert visitor.webhook_state(stuck_order) == "dead"

    demo.shell(f"from django_delayq import get_job; get_job({webhook.job_id!r}).replay()")

    wait_for(lambda: "Parcel <code>" in visitor.get(stuck_order), 30, lambda: demo.output)
