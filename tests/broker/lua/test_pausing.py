from django_delayq import get_queue
from django_delayq.broker import Leases, get_server
from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import depths, ids
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker


def test_a_paused_queue_takes_jobs_and_settles_them_but_starts_none(declare, worker):
    echo.enqueue()
    [running] = worker.claim()

    get_queue().pause()
    jobs = [echo.using(priority=1).enqueue(), declare(concurrency=1).enqueue()]

    exchanged = worker.claims.exchange(5)
    assert (exchanged.jobs, exchanged.wait, exchanged.is_paused) == ([], None, True)
    assert worker.succeed(running) == "succeeded"
    assert (get_queue().stats().paused, depths()) == (True, {"ready": 2})

    get_queue().resume()
    assert not get_queue().stats().paused
    assert ids(worker.claim(5)) == ids(jobs)


def test_a_pause_is_for_one_queue_and_one_resume_ends_any_number(worker):
    mail, job = mark_mail.enqueue("x"), echo.enqueue()
    for _ in range(2):
        get_queue().pause()

    assert ids(HandWorker("mail").claim()) == [mail.id]
    get_queue().resume()
    assert ids(worker.claim()) == [job.id]


def test_no_process_is_started_for_a_suspect_in_a_paused_queue(worker):
    echo.enqueue()
    for _ in range(2):
        worker.settle(Settlement(*worker.claim(), EventKind.LOST))
    leases = Leases(get_server(), "default")
    assert leases.renew([]).has_poison_jobs

    get_queue().pause()

    assert not leases.renew([]).has_poison_jobs
    assert HandWorker(isolated=True).claim() == []
