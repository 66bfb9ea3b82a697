"""A deploy changes a task's queue without an alias, while its timers wait in the old one."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_delayq.engine import former_queues
from tests.db.helpers import hour, timers, with_databases
from tests.support.claiming import declare_task, store_events

pytestmark = with_databases


def timer_and_moved_task():
    timer = declare_task("expire").using(key=7, at=hour(1)).enqueue()
    store_events()
    return timer, declare_task("expire", queue="orders")


@pytest.mark.usefixtures("records_on_each_database")
def test_its_key_still_reaches_the_timer():
    timer, task = timer_and_moved_task()

    assert task.by_key(7).reschedule(at=hour(2)) == "applied"
    assert (task.by_key(7).info().id, timers()) == (timer.id, {timer.id: hour(2)})
    with transaction.atomic():
        task.by_key(7).cancel()
    assert timer.state == "cancelled"


def test_a_new_timer_replaces_the_old_one():
    _, task = timer_and_moved_task()

    successor = task.using(key=7, at=hour(2)).enqueue()

    assert (timers(), timers("orders")) == ({}, {successor.id: hour(2)})


def test_the_old_queue_counts_for_as_long_as_old_code_leaves_timers_there(monkeypatch):
    monkeypatch.setattr(former_queues, "_REFRESH_AFTER", 0)
    old_task = declare_task("expire")
    declare_task("expire", queue="orders")
    assert former_queues.of_task("expire") == []

    timer = old_task.using(key=7, at=hour(1)).enqueue()
    store_events()
    assert former_queues.of_task("expire") == ["default"]
    timer.cancel()
    store_events()

    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        former_queues.of_task("expire")
    assert not queries
    assert former_queues.of_task("expire") == []
