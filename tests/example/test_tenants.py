"""Digests and order events, on the demo's own worker and Redis."""

import re

import pytest

from tests.example.demo import Demo
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo"), order_timeout=3600) as demo:
        demo.wait_until_ready()
        yield demo


def test_a_customers_digest_arrives_and_can_be_paused_and_stopped(demo, visitor):
    visitor.sign_up("reader@example.com")
    assert 'href="/digest/"' in visitor.get("/")
    page = visitor.post("/digest/", weekday="sun", at="07:45", timezone="Asia/Kolkata")
    assert re.search(r'T02:15:00\+00:00">Sunday \d+ \w+, 07:45<', page)

    # The page offers nothing that comes soon enough.
    demo.shell("import datetime; Schedule.objects.update(cron='', every=datetime.timedelta(0, 1))")

    assert "Lemon tree" in demo.wait_for_mails("To: reader@example.com")[0]
    assert demo.wait_for_records("send_digest", "succeeded")[0].about.startswith("shop.customer:")
    assert 'data-digest="paused"' in visitor.post("/digest/pause/")
    assert 'data-digest="off"' in visitor.post("/digest/stop/")


def test_each_subscriber_hears_in_order_and_one_waits_out_its_429(demo, visitor):
    paid = visitor.buy("sunflower")
    later = visitor.reserve("sunflower")

    def heard(order, name):
        return re.findall(rf"order\.(\w+) to {name}\.example: (\d+)", visitor.get(order))

    wait_for(lambda: heard(later, "analytics"), 30, lambda: demo.output)

    assert heard(paid, "analytics") == [("reserved", "200"), ("paid", "429"), ("paid", "200")]
    assert heard(paid, "accounts") == [("reserved", "200"), ("paid", "200")]
    assert heard(later, "accounts") == [("reserved", "200")]
