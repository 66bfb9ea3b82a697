"""Schedules' rows beside the first release, which knows only the jobs of their ticks."""

import pytest
from django.db import connection

from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, TEXT, Release, first_release  # noqa: F401
from tests.support.waiting import wait_for
from tests.support.workers import ROOT

pytestmark = [with_databases, pytest.mark.usefixtures("redis_server")]


def test_its_site_works_beside_the_table_and_its_worker_runs_a_tick_like_any_job(
    first_release,  # noqa: F811
    tmp_path,
    configure,
    manage,
    journal,
):
    configure(IMPORTS=[PROJECT])
    database = connection.settings_dict | {"NAME": tmp_path / "db.sqlite3"}
    old, new = (Release(folder, manage, database) for folder in (first_release, ROOT))
    new.run("migrate")
    old.open_site()
    new.open_site()
    jobs = [new.repeat_and_fire(TEXT, is_sent=True), new.repeat_and_fire("unsent", is_sent=False)]
    jobs.append(old.enqueue("old site"))
    schedules = new.schedules()

    old_worker = old.start("runqueue")

    # The ticks succeed only with the third attempt that their schedules' `retry` allows.
    wait_for(lambda: old.recorded() == dict.fromkeys(jobs, "succeeded"), 60)
    assert sorted(journal.labels()) == sorted([TEXT, "unsent", "old site"])
    assert {entry["package"] for entry in journal.entries("ran")} == {old.package()}
    old.run("delayq", "show", jobs[0])
    assert (old_worker.stop(), new.schedules()) == (0, schedules)
