"""The charts show the true peak, and tell a time that was not measured from one with nothing."""

import json
import re

import pytest

from django_delayq.broker import MetricsStore, get_server
from tests.admin.browser import QUEUES
from tests.admin.scenery import count_attempts, heartbeat
from tests.project.tasks import echo, mark_mail

UNMEASURED = ("Throughput", "Failures", "Lateness")


@pytest.fixture
def clock(clock):
    """At the start of a half hour."""
    clock.advance(-clock.millis % 1_800_000 / 1000)
    return clock


def metrics(queue="default"):
    return MetricsStore(get_server(), queue)


def idle_for(clock, minutes):
    """As if a worker ran, and had nothing to do."""
    for _ in range(minutes):
        clock.advance(60)
        metrics().sample()


def hatched(page, kind):
    """The first bar and the one after the last, for each of the chart's gaps."""
    gaps, chart = [], ""
    for tag, attrs in page.tags:
        if tag == "figure":
            chart = attrs["class"]
        elif chart.endswith(kind) and (gap := re.match(r"M(\d+) 0 H(\d+) V", attrs.get("d", ""))):
            gaps.append(tuple(map(int, gap.groups())))
    return gaps


def test_with_no_worker_the_peak_is_what_is_ready_and_the_rest_is_not_measured(operator):
    echo.enqueue_many([()] * 200)

    page = operator.open(QUEUES)

    assert "Ready 200" in page.text
    assert "Depth peak 200" in page.text
    assert [name for name in UNMEASURED if f"{name} not measured" not in page.text] == []
    assert "Tasks in the last hour Not measured in this period." in page.text
    assert hatched(page, "depth") == [(0, 60)]


def test_the_peak_is_never_less_than_what_is_ready_now(operator):
    metrics().sample()
    echo.enqueue_many([()] * 200)

    assert "Depth peak 200" in operator.open(QUEUES).text
    assert "Depth peak 200" in operator.open(QUEUES, period="day").text


def test_a_backlog_that_a_worker_clears_at_once_leaves_its_peak(operator, manage):
    echo.enqueue_many([()] * 200)

    assert manage("runqueue", "--burst", "--queues", "default").wait(120) == 0

    assert "Depth peak 200" in operator.open(QUEUES).text


def test_an_idle_hour_is_zero_and_a_lost_one_is_not_measured(operator, clock, redis_server):
    idle_for(clock, 60)
    page = operator.open(QUEUES, queue="default")
    assert "Throughput 0 None in this period" in page.text
    assert "Depth peak 0" in page.text
    assert "No attempt has ended in this period." in page.text
    assert "measured" not in page.text

    redis_server.client.flushall()
    clock.advance(0)
    page = operator.open(QUEUES, queue="default")
    assert "Throughput not measured" in page.text
    assert "Depth not measured" in page.text
    assert "No attempt" not in page.text


def test_only_the_minutes_without_a_worker_are_hatched(operator, clock):
    idle_for(clock, 40)
    clock.advance(10 * 60)
    idle_for(clock, 9)
    clock.advance(60)
    heartbeat()

    page = operator.open(QUEUES, queue="default")

    assert hatched(page, "throughput") == hatched(page, "depth") == [(40, 50)]
    assert "Throughput 0 None while measured" in page.text
    assert "No attempt ended in the part of this period that was measured." in page.text


def test_the_present_half_hour_is_not_measured_if_the_worker_left_before_it(operator, clock):
    metrics().sample()
    clock.advance(59 * 60)

    page = operator.open(QUEUES, queue="default", period="day")

    assert hatched(page, "depth") == [(0, 46), (47, 48)]


def test_a_queue_without_figures_is_named_and_hides_no_others(operator, clock):
    idle_for(clock, 60)

    page = operator.open(QUEUES)

    assert hatched(page, "throughput") == []
    assert "Left out, since nothing was measured there: mail, orders" in page.text


def test_the_first_releases_samples_are_not_taken_for_peaks(operator, clock, redis_server):
    key = f"delayq:{{default}}:history:60:{clock.millis // 1000}"
    redis_server.client.set(key, json.dumps({"tasks": {}, "ready": 0, "scheduled": 0}))

    page = operator.open(QUEUES)

    assert "Depth not measured" in page.text
    assert hatched(page, "throughput") == [(0, 59)]


def test_the_peaks_of_several_queues_are_called_a_sum(operator, clock):
    metrics().add(("one", 1), {}, peak=200)
    metrics("mail").add(("one", 2), {}, peak=50)
    count_attempts(mark_mail, succeeded=50)

    assert "Depth sum of the queues' peaks 250" in operator.open(QUEUES).text
    assert "Depth peak 50" in operator.open(QUEUES, queue="mail").text
