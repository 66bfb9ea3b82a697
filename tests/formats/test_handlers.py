"""`on_dead`, `when=` and `expected=` beside the first release, which knows none of them."""

import pytest
from django.db import connection

from django_delayq.broker import MetricsStore, TaskMetrics, Totals, get_server
from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, Release, first_release, releases  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = [with_databases, pytest.mark.usefixtures("redis_server")]


def test_the_first_release_harms_neither_a_handler_nor_a_job_with_when(
    releases,  # noqa: F811
    redis_server,
    configure,
    journal,
):
    configure(IMPORTS=[PROJECT], LEASE=1)
    old, new = releases

    def wait_for_records(states):
        wait_for(lambda: (new.recorded() or {}).items() >= states.items(), 60)

    def wait_until_linked():
        """Until the chore of each waiting job is put off for a minute."""
        chores = "delayq:{default}:chores"
        wait_for(lambda: redis_server.client.zcount(chores, later(), "+inf") == len(waiting), 30)

    def later():
        return redis_server.client.time()[0] * 1000 + 30_000

    new.run("migrate")
    new.open_site()
    old_worker = old.start("runqueue")
    dies = new.enqueue("dies", task="third_time_lucky", on_dead="handler")
    succeeds, cancelled = new.enqueue("succeeds"), new.enqueue("never", key="k", delay=3600)
    spared = new.enqueue("never", after=succeeds, when="failed")
    runs = [
        new.enqueue("after a cancel", after=cancelled, when="finished"),
        new.enqueue_and_die("after a death", after=[succeeds, dies], when="failed"),
    ]
    new.cancel("k")
    waiting = dict.fromkeys([spared, *runs], "waiting")
    states = {dies: "dead", succeeds: "succeeded", cancelled: "cancelled", **waiting}
    wait_for_records(states)
    wait_until_linked()

    redis_server.client.flushall()
    old.run("delayq", "restore")
    wait_until_linked()
    assert old_worker.stop() == 0
    assert (new.recorded(), journal.labels()) == (states, ["succeeds"])

    # This spares the test the minute until they are linked again.
    for job_id in waiting:
        new.reschedule(job_id)
    new_worker = new.start("runqueue", "--queues", "default")
    old.start("runqueue", "--queues", "mail")

    wait_for_records({spared: "cancelled", **dict.fromkeys(runs, "succeeded")})
    wait_for(lambda: len(journal.labels()) == 4, 60)
    labels = ["after a cancel", "after a death", f"dies {dies}", "succeeds"]
    assert sorted(journal.labels()) == labels
    assert "Traceback" not in old_worker.output + new_worker.output


def test_the_first_release_keeps_and_ignores_the_count_of_expected_errors(
    first_release,  # noqa: F811
    tmp_path,
    manage,
):
    database = connection.settings_dict | {"NAME": tmp_path / "db.sqlite3"}
    store = MetricsStore(get_server(), "default")
    store.add(("new", 1), {"task": Totals(TaskMetrics(succeeded=1, discarded=2))})
    code = """
from django_delayq.broker import get_server
from django_delayq.broker.history import Figures, History, Totals
history = History(get_server(), "default")
history.add(("old", 1), {"task": Totals(Figures(succeeded=1))})
assert history.totals()["task"].figures == history.last_hour().tasks["task"] == Figures(2)
"""

    Release(first_release, manage, database).run("shell", "--no-imports", "-c", code)

    counts = TaskMetrics(succeeded=2, discarded=2)
    assert store.totals()["task"].metrics == store.last_hour().tasks["task"] == counts
