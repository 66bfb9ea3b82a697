"""The trial and the import on a real worker, through a crash, an outage and a loss of data."""

import pytest

from tests.example.demo import Demo
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

DECLINED, GOOD = "0002", "4242"
LINES = 2000


@pytest.fixture
def demo(tmp_path):
    with Demo(tmp_path, order_timeout=3600, TRIAL_LENGTH=1, CARD_TIMEOUT=3600) as demo:
        demo.wait_until_ready()
        yield demo


def test_a_new_card_during_an_outage_is_charged_once_although_redis_was_erased(demo, visitor):
    switch = visitor.reserve("lemon-tree")
    trial = visitor.start_trial("ann@example.com", DECLINED)
    demo.wait_for_mails("Please update it (1 of 3)")
    visitor.press(switch, "Erase Redis")
    demo.wait_for_output("Redis is erased")
    visitor.press(switch, "Stop Redis")
    demo.wait_for_output("Redis is stopped")

    page = visitor.post(trial + "card/", card=GOOD, token="0" * 32)
    assert "Our timers cannot be reached" in page
    visitor.press(switch, "Start Redis")

    demo.wait_for_records("trial", "succeeded")
    page = visitor.get(trial)
    assert "You are a member" in page
    assert "<li>€19.00 declined</li><li>€19.00 paid</li></ol>" in page
    assert page.count("Welcome") == 1


def test_an_import_adds_each_line_once_through_a_crash_and_a_cancel_in_an_outage(demo, visitor):
    def wait_for_more_than(count):
        wait_for(lambda: visitor.import_progress(delivery)[1] > count, 60, lambda: demo.output)

    switch = visitor.reserve("lemon-tree")
    before = visitor.stock("sunflower")
    delivery = visitor.import_delivery(b"product,quantity\n" + b"Sunflower,1\n" * LINES)
    wait_for_more_than(0)

    demo.kill_job_processes()
    wait_for_more_than(visitor.import_progress(delivery)[1] + 10)
    visitor.press(switch, "Stop Redis")
    demo.wait_for_output("Redis is stopped")
    assert visitor.import_progress(delivery)[0] == "unknown"
    assert "may go on until Redis is back" in visitor.post(delivery + "cancel/")
    visitor.press(switch, "Start Redis")

    [record] = demo.wait_for_records("import_delivery", "cancelled")
    phase, done = visitor.import_progress(delivery)
    assert (phase, visitor.stock("sunflower")) == ("cancelled", before + done)
    assert done < LINES
    assert record.attempts >= 2
