"""Ordered tasks beside the first release, which knows no order."""

import pytest
from django.db import connection

from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, Release, first_release  # noqa: F401
from tests.support.waiting import wait_for
from tests.support.workers import ROOT

pytestmark = [with_databases, pytest.mark.usefixtures("redis_server")]


def test_its_jobs_obey_the_order_and_neither_release_strands_the_others_jobs(
    first_release,  # noqa: F811
    tmp_path,
    configure,
    manage,
    journal,
    redis_server,
):
    configure(IMPORTS=[PROJECT])
    database = connection.settings_dict | {"NAME": tmp_path / "db.sqlite3"}
    old, new = (Release(folder, manage, database) for folder in (first_release, ROOT))
    new.run("migrate")
    old.open_site()
    new.open_site()

    def enqueue(site, label, **options):
        return site.enqueue(label, task="in_order", priority=label, **options)

    for label, site in enumerate([old, new, old, new]):
        enqueue(site, label)
    new.run("runqueue", "--burst")
    assert journal.labels() == [0, 1, 2, 3]

    # The first release runs these, and leaves their entries in the order.
    jobs = [enqueue(new, 4), new.enqueue_and_die(5, task="in_order"), enqueue(new, 6, key=6)]
    old_worker = old.start("runqueue")
    wait_for(lambda: {(old.recorded() or {}).get(job) for job in jobs} == {"succeeded"}, 60)
    assert old_worker.stop() == 0
    assert "Traceback" not in old_worker.output

    # It also makes this timer due, and leaves its place an hour ahead.
    old.reschedule(enqueue(new, 7, delay=3600))
    new.enqueue(8, task="in_order", priority=7)
    new.run("runqueue", "--burst")
    assert journal.labels()[7:] == [7, 8]
    assert redis_server.client.zrangebylex("delayq:{default}:order", "[$", "+") == []
