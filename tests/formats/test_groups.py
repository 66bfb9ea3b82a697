"""Groups' rates and holds beside the first release, which knows neither."""

import pytest

from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, TEXT, first_release, releases  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = [with_databases, pytest.mark.usefixtures("redis_server")]


def test_its_jobs_obey_the_rate_and_its_workers_strand_no_job_that_waits(
    releases,  # noqa: F811
    configure,
    journal,
):
    configure(IMPORTS=[PROJECT])
    old, new = releases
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
