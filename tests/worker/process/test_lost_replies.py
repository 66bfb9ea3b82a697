from concurrent.futures import ThreadPoolExecutor

import pytest

from django_delayq import get_queue
from django_delayq.broker.connection.scripts import script
from tests.project.tasks import mark
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    history,
    wait_for_entries,
    wait_for_record,
    wait_until_serving,
)


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.port) as proxy:
        yield proxy


def runs(name, request):
    source, sha, _ = script(name)
    return sha in request or source in request


@pytest.mark.parametrize(("outbox", "name"), [(True, "deliver"), (False, "enqueue_plain")])
def test_an_enqueue_that_is_resent_after_its_job_has_ended_adds_no_job(
    manage, configure, proxy, journal, outbox, name
):
    worker = manage("runqueue")
    configure(URL=proxy.url, OUTBOX=outbox)
    wait_until_serving()
    drop = proxy.withhold_reply(lambda request: runs(name, request))

    def hang_up_once_the_job_has_ended():
        worker.wait_for_output("attempt 1 succeeded", 2)
        proxy.cut()

    with ThreadPoolExecutor() as pool:
        hanging_up = pool.submit(hang_up_once_the_job_has_ended)
        job = mark.enqueue("once")
        hanging_up.result()

    wait_until_serving()
    assert drop.happened
    assert history(wait_for_record(job, "succeeded")) == [
        ("enqueued", 0),
        ("started", 1),
        ("succeeded", 1),
    ]
    assert journal.labels() == ["once"]


@pytest.mark.parametrize("lose", [Proxy.drop_reply, Proxy.withhold_reply])
def test_lost_replies_to_a_claim_and_an_acknowledgement_leave_one_attempt(
    manage, settings, proxy, journal, lose
):
    job = mark.enqueue("once")
    # A request is matched as its reply arrives, when the job is already in its new state.
    claim = lose(proxy, lambda request: runs("exchange", request) and job.state == "running")
    ack = lose(proxy, lambda request: runs("exchange", request) and job.state == "succeeded")
    through_proxy = {**settings.DELAYQ, "URL": f"{proxy.url}?socket_timeout=0.5", "LEASE": 3600}

    worker = manage("runqueue", "--queues", "default", DELAYQ=through_proxy)

    worker.wait_for_output(f"{job.id}: attempt 1 succeeded")
    assert (claim.happened, ack.happened) == (True, True)
    assert wait_for_record(job, "succeeded").attempts == 1
    assert journal.labels() == ["once"]
    assert worker.output.count(job.id) == 1
    assert "taken from this worker" not in worker.output


def test_a_lossy_network_runs_each_job_once(manage, configure, settings, proxy, journal):
    configure(AUDIT="off", LEASE=3600)
    manage("runqueue", "-v0", DELAYQ={**settings.DELAYQ, "URL": proxy.url})
    wait_until_serving()
    proxy.drop_at_random(0.2, seed=1)

    mark.enqueue_many((n,) for n in range(2000))

    wait_for_entries(journal, "ran", 2000)
    wait_for(lambda: (stats := get_queue().stats()).ready + stats.running == 0)
    assert sorted(journal.labels()) == list(range(2000))
    assert proxy.dropped
