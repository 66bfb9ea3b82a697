"""Locks beside the first release, which cannot obey them."""

from django.db import connection

from tests.broker.looking import BASE
from tests.db.helpers import with_databases
from tests.formats.test_upgrade import PROJECT, Release, first_release  # noqa: F401
from tests.support.waiting import wait_for
from tests.support.workers import ROOT

pytestmark = with_databases


def test_its_workers_free_a_lost_jobs_lock_and_strand_no_waiter(
    first_release,  # noqa: F811
    tmp_path,
    redis_server,
    configure,
    manage,
    journal,
):
    configure(IMPORTS=[PROJECT], LEASE=1)
    database = connection.settings_dict | {"NAME": tmp_path / "db.sqlite3"}
    old, new = (Release(folder, manage, database) for folder in (first_release, ROOT))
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
