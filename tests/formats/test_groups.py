"""Groups' rates and holds beside the first release, which knows neither."""

import pytest
from django.db import connection

from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, TEXT, Release, first_release  # noqa: F401
from tests.support.waiting import wait_for
from tests.support.workers import ROOT

pytestmark = [with_databases, pytest.mark.usefixtures("redis_server")]


def test_its_jobs_obey_the_rate_and_its_workers_strand_no_job_that_waits(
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
    jobs = [new.enqueue("throttled", task="webhook", group="held")]
    for _ in range(2):
        jobs.append(old.enqueue("old site", task="webhook"))
        jobs.append(new.enqueue("new site", task="webhook", group=TEXT))
        jobs.append(new.enqueue("held", task="webhook", group="held"))

    new.run("runqueue", "--burst")
    assert sorted(journal.labels()) == ["new site", "old site"]

    old_worker = old.start("runqueue")
    wait_for(lambda: old.recorded() == dict.fromkeys(jobs, "succeeded"), 60)
    assert (old_worker.stop(), len(journal.labels())) == (0, len(jobs))
    assert "Traceback" not in old_worker.output
