"""Locks beside the first release, which cannot obey them."""

from tests.broker.looking import BASE
from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, first_release, releases  # noqa: F401
from tests.support.waiting import wait_for

pytestmark = with_databases


def test_its_workers_free_a_lost_jobs_lock_and_strand_no_waiter(
    releases,  # noqa: F811
    redis_server,
    configure,
    journal,
):
    configure(IMPORTS=[PROJECT], LEASE=1)
    old, new = releases
    new.run("migrate")
    new.open_site()
    labels = ["holder", "waiter"]
    states = new.contend_for_a_lock(labels)
    assert list(states.values()) == ["running", "waiting"]

    old_worker = old.start("runqueue")

    wait_for(lambda: new.recorded() == dict.fromkeys(states, "succeeded"), 60)
    assert (old_worker.stop(), sorted(journal.labels())) == (0, labels)
    assert "Traceback" not in old_worker.output
    assert (redis_server.client.exists(BASE + "slots"), new.evicted_keys()) == (0, [])
