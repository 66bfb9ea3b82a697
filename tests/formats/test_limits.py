"""Limited jobs that this release has prefetched, beside the first release, which never does."""

from tests.broker.looking import BASE
from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, first_release, releases  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = with_databases


def test_its_workers_take_over_prefetched_jobs_and_free_their_slots(
    releases,  # noqa: F811
    configure,
    redis_server,
    journal,
):
    configure(IMPORTS=[PROJECT], LEASE=1)
    old, new = releases
    new.run("migrate")
    old.open_site()
    jobs = [old.enqueue(label, task="roomy") for label in "abcde"]
    new.open_site()
    assert new.prefetch_and_vanish(3) == [1, 2, 2]

    old.start("runqueue")

    wait_for(lambda: old.recorded() == dict.fromkeys(jobs, "succeeded"), 60)
    assert "".join(sorted(journal.labels())) == "abcde"
    assert not redis_server.client.exists(BASE + "slots")
