from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import ids
from tests.project.tasks import echo
from tests.support.claiming import do_chores

debounced = echo.using(key="doc", delay=10, max_wait=25)


def test_a_key_that_is_replaced_again_and_again_runs_by_its_maximum_wait(worker, clock):
    began, starts = clock.millis, []
    for second in range(60):
        job = debounced.enqueue(second)
        clock.advance(1)
        if claimed := worker.run_all():
            assert ids(claimed) == [job.id]
            starts.append((clock.millis - began) / 1000)

    assert starts == [25, 50]


def test_without_repeats_it_runs_after_its_delay(clock):
    assert debounced.enqueue().due_at.timestamp() * 1000 == clock.millis + 10_000


def test_an_overdue_job_hands_its_place_in_the_queue_to_its_replacement(worker, clock):
    debounced.enqueue()
    clock.advance(30)
    other, latest = echo.enqueue(), debounced.enqueue()

    assert ids(worker.run_all()) == ids([latest, other])


def test_the_wait_starts_afresh_after_an_attempt_or_a_cancel(worker, clock):
    for end in (lambda: worker.retry(*worker.claim(), delay=60), echo.by_key("doc").cancel):
        debounced.enqueue()
        clock.advance(24)
        assert end() in ("scheduled", "applied")

        assert debounced.enqueue().due_at.timestamp() * 1000 == clock.millis + 10_000


def test_a_job_that_is_handed_back_unrun_passes_its_ceiling_to_the_one_that_took_its_key(
    worker, clock
):
    debounced.enqueue()
    clock.advance(25)
    [prefetched] = worker.claim()
    latest = debounced.enqueue()

    worker.settle(Settlement(prefetched, EventKind.RETURNED))

    assert ids(worker.claim()) == [latest.id]


def test_an_overdue_job_with_a_prerequisite_keeps_its_place_too(worker, clock):
    dependent = debounced.using(after=echo.enqueue())
    worker.run_all()
    dependent.enqueue()
    clock.advance(30)
    other = echo.enqueue()
    clock.advance(1)
    latest = dependent.enqueue()

    do_chores()

    assert ids(worker.run_all()) == ids([latest, other])
