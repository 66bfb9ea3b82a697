"""Groups' rates and holds on real workers."""

from django_delayq import get_queue
from tests.project.flow import webhook
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries
from tests.worker.process.test_limits import shortest_window


def test_each_group_keeps_its_rate_on_all_workers_and_then_leaves_nothing(
    workers, journal, redis_server
):
    workers(2)

    for group in range(20):
        webhook.using(group=group).enqueue_many([(group,)] * 7)

    entries = wait_for_entries(journal, "limited", 140)
    for group in range(20):
        assert shortest_window([entry for entry in entries if entry["label"] == group], 3) >= 1
    assert {entry["attempt"] for entry in entries} == {1}
    client = redis_server.client
    wait_for(lambda: not (client.keys("*:starts:*") or client.keys("*:group-limits")), 30)


def test_a_burst_leaves_a_held_group_for_the_next_run(burst, journal):
    webhook.using(group="held").enqueue("throttled", hold=3600)
    burst()
    for group in ("held", "free"):
        webhook.using(group=group).enqueue_many([(group,)] * 5)

    burst()

    assert (journal.labels("limited"), get_queue().stats().waiting) == (["free"] * 5, 5)


def test_idle_groups_leave_nothing_after_a_burst_has_exited(burst, journal, redis_server):
    for group in range(20):
        webhook.using(group=group).enqueue(group)

    burst()

    assert len(journal.labels("limited")) == 20
    client = redis_server.client
    wait_for(lambda: not (client.keys("*:starts:*") or client.keys("*:group-limits")), 30)
