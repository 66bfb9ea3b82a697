import re

import pytest

from django_delayq import get_queue
from tests.admin.browser import QUEUES, SECTIONS
from tests.admin.scenery import count_attempts, heartbeat
from tests.project.tasks import cancel_unpaid, echo, explode, mark_mail
from tests.support.claiming import HandWorker, dead_letter


def test_the_index_lists_every_page(operator):
    links = {attrs.get("href") for _, attrs in operator.open("/admin/").tags}
    assert set(SECTIONS) <= links


def test_each_queue_shows_its_depth_in_each_state(operator):
    dead_letter(explode)
    echo.enqueue_many([(n,) for n in range(5)])
    HandWorker().claim(2)
    cancel_unpaid.enqueue(1)

    text = operator.open(QUEUES).text

    assert "Scheduled Waiting Ready Running Dead Lag" in text
    assert "default 0 0 3 2 1" in text
    assert "orders 1 0 0 0 0" in text
    assert "dropped" not in text


def test_a_paused_queue_and_its_waiting_jobs_show(operator):
    echo.using(after=echo.enqueue()).enqueue()
    get_queue().pause()

    assert "default Paused 0 1 1 0 0" in operator.open(QUEUES).text


def test_lag_is_how_long_the_oldest_due_job_has_waited(operator, clock):
    heartbeat()
    echo.enqueue()
    clock.advance(40)
    echo.enqueue()
    clock.advance(2)

    assert "Lag 42 s Workers 1" in operator.open(QUEUES).text


def test_the_charts_and_the_tasks_figures_cover_the_last_hour_or_day(operator, clock):
    count_attempts(mark_mail, succeeded=5000)
    clock.advance(7200)
    count_attempts(echo, succeeded=1200, failed=3, dead=1, duration=0.25, lateness=0.004)

    hour = operator.open(QUEUES)
    day = hour.follow("Last day")

    assert "Throughput 1,200" in hour.text
    assert "Failures 3" in hour.text
    assert "Lateness average 4 ms" in hour.text
    assert f"{echo.name} 1,200 3 1 250 ms 250 ms" in hour.text
    assert mark_mail.name not in hour.text
    assert "Throughput 6,200" in day.text
    assert "Throughput 5,000" in day.follow("mail").text


def test_a_bar_is_as_high_as_its_share_of_the_scale(operator, clock):
    count_attempts(echo, succeeded=100)
    clock.advance(120)
    count_attempts(mark_mail, succeeded=400)

    bars = [attrs for tag, attrs in operator.open(QUEUES).tags if tag == "rect" and "y" in attrs]

    assert [(bar["x"], bar["height"]) for bar in bars[:2]] == [("57.1", "25.0"), ("59.1", "100.0")]


def test_timers_coming_due_are_counted_and_the_soonest_named(operator):
    for order, delay in enumerate([7200, 30, 1800, 2 * 86400, 3000]):
        cancel_unpaid.using(key=f"order-{order}", delay=delay).enqueue(order)

    text = operator.open(QUEUES).text

    assert "Within a minute 1 Within an hour 3 Within a day 4" in text
    assert re.findall("order-(.)", text) == list("12403")


@pytest.mark.usefixtures("in_each_request_mode")
def test_a_queue_is_paused_and_resumed(operator):
    echo.enqueue()
    page = operator.open(QUEUES)

    page = page.press("Pause")
    assert "Paused the queue “default”" in page.text
    assert HandWorker().claim() == []

    page.press("Resume")
    assert len(HandWorker().claim()) == 1


def test_an_undeclared_queue_cannot_be_paused(operator, redis_server):
    assert "was not completed" in operator.post_with_token(f"{QUEUES}typo/pause/", {}).text
    assert redis_server.client.keys("*typo*") == []
