from datetime import UTC, datetime

import pytest

from django_delayq import JobFailed, get_queue
from tests.broker.looking import depths, drain, ids, lasting_keys
from tests.project.tasks import echo
from tests.support.claiming import first_events


def in_seconds(clock, seconds):
    return datetime.fromtimestamp(clock.millis // 1000 + seconds, UTC)


@pytest.mark.parametrize(("late", "state"), [(0, "running"), (0.001, "expired")])
@pytest.mark.parametrize("form", ["duration", "moment"])
def test_a_job_starts_up_to_its_last_millisecond(worker, clock, form, late, state):
    job = echo.using(
        delay=60, expires=10 if form == "duration" else in_seconds(clock, 70)
    ).enqueue()

    clock.advance(70 + late)
    worker.claim()

    assert job.state == state


def test_an_expired_job_says_so_frees_its_key_and_leaves_nothing(worker, clock, client):
    job = echo.using(key=7, expires=1).enqueue()
    clock.advance(2)

    assert worker.claims.exchange(1).expired == [[job.id[-20:], echo.name]]

    with pytest.raises(JobFailed, match="ended expired"):
        job.result()
    assert (job.attempts, job.cancel(), echo.by_key(7).state) == (0, "not_found", None)
    assert lasting_keys(client) == set()


def test_a_job_expires_on_time_wherever_it_waits(declare, worker, clock):
    task = declare(concurrency=1, expires=5)
    running, limited = task.enqueue_many([(), ()])
    worker.claim()
    dependent = echo.using(after=running, expires=5).enqueue()
    timer = echo.using(delay=60, expires=in_seconds(clock, 5)).enqueue()
    get_queue().pause()
    paused = echo.using(expires=5).enqueue()

    assert worker.claims.exchange(1).wait == 5.001
    clock.advance(5.001)
    worker.claim()

    assert {job.state for job in (limited, dependent, timer, paused)} == {"expired"}
    assert depths() == {"running": 1}


def test_a_move_takes_a_duration_along_but_not_a_moment(worker, clock):
    relative = echo.using(expires=10).enqueue()
    absolute = echo.using(expires=in_seconds(clock, 10)).enqueue()
    for job in (relative, absolute):
        job.reschedule(delay=60)

    clock.advance(70)

    assert ids(worker.claim(2)) == [relative.id]
    assert absolute.state == "expired"


def test_a_retry_does_not_extend_the_time(worker, clock):
    job = echo.using(expires=10).enqueue()
    worker.retry(*worker.claim(), delay=8)
    clock.advance(8)
    worker.retry(*worker.claim(), delay=8)

    clock.advance(8)

    assert worker.claim() == []
    assert (job.state, job.attempts, job.info().error.type) == ("expired", 2, "ValueError")


def test_a_dead_letter_never_expires_and_a_replay_starts_its_duration_afresh(worker, clock):
    job = echo.using(expires=10).enqueue()
    worker.bury(*worker.claim())
    clock.advance(100)
    worker.claim()

    assert job.replay() == "applied"
    clock.advance(10)
    assert ids(worker.claim()) == [job.id]


def test_a_flood_of_expired_jobs_goes_in_steps_and_none_of_it_starts(worker, clock):
    echo.using(expires=1).enqueue_many([()] * 1500)
    clock.advance(2)
    urgent = echo.using(priority=1).enqueue()

    first = worker.claims.exchange(10)

    assert ids(first.jobs) == [urgent.id]
    assert len(first.expired) < 500
    assert (drain(worker), depths()) == ([], {"running": 1})


def test_an_expiry_is_recorded_even_if_only_failures_are(configure, clock, request):
    configure(AUDIT="failures")
    echo.using(expires=1).enqueue("late")
    clock.advance(2)

    request.getfixturevalue("worker").claim()

    [event] = first_events()
    assert (event.kind, event.job.state, event.job.payload) == ("expired", "expired", b'[["late"]]')
