"""`on_dead` on real workers."""

from tests.project.flow import add_by_mail
from tests.project.tasks import mark_mail
from tests.project.troubles import wait_at_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_record


def test_a_timeout_is_handled_in_another_queue_through_a_kill_and_a_flush(
    workers, manage, configure, redis_server, journal
):
    configure(LEASE=1)
    [worker] = workers(1, "--queues", "default")
    job = wait_at_gate.using(timeout=0.1, retry=0, on_dead=mark_mail).enqueue("never")
    sequel = add_by_mail.using(after=job, when="failed", delay=3600).enqueue()
    wait_for_record(job, "dead")

    worker.kill()
    redis_server.client.flushall()
    manage("runqueue")

    wait_for(journal.labels, 60)
    wait_for_record(sequel, "scheduled")
    assert journal.labels() == ["never"]
