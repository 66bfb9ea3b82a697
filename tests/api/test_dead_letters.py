import pytest

from django_delayq import State, delayed_task, get_queue
from django_delayq.broker import get_store
from django_delayq.core import fields, registry
from django_delayq.engine import dead_letters
from tests.broker.looking import BASE, depths, drain, listed
from tests.project.tasks import echo, mark
from tests.support.claiming import HandWorker, dead_letter

pytestmark = pytest.mark.usefixtures("redis_server")


@pytest.mark.parametrize("operation", ["replay", "discard"])
@pytest.mark.parametrize(
    ("filters", "chosen"),
    [
        ({}, [0, 1, 2]),
        ({"task": echo}, [0, 1]),
        ({"task": mark.name}, [2]),
        ({"task": "unknown"}, []),
        ({"task": ""}, []),
        ({"error": OSError}, [0, 2]),
        ({"error": (KeyError, TimeoutError)}, [1, 2]),
        ({"error": "gateway"}, [0]),
        ({"error": "KeyError"}, [1]),
        ({"task": echo, "error": OSError}, [0]),
    ],
)
def test_dead_letters_are_chosen_by_task_and_error_and_counted(operation, filters, chosen):
    jobs = [
        dead_letter(echo, error=ConnectionError("gateway down")),
        dead_letter(echo, error=KeyError("sku")),
        dead_letter(mark, 1, error=TimeoutError()),
    ]

    assert getattr(get_queue(), operation)(**filters) == len(chosen)

    state = "ready" if operation == "replay" else "discarded"
    assert [job.state for job in jobs] == [state if n in chosen else "dead" for n in range(3)]


def test_more_dead_letters_than_fit_one_batch_are_replayed_in_order():
    jobs, worker = echo.enqueue_many([()] * 450), HandWorker()
    for job in drain(worker):
        worker.bury(job)

    assert get_queue().replay() == 450
    assert listed("ready") == jobs


def test_a_replay_has_a_fresh_retry_budget_and_happens_once():
    job, worker = echo.enqueue(), HandWorker()
    worker.retry(*worker.claim())
    worker.bury(*worker.claim())

    assert [job.replay(), job.replay(), job.discard()] == ["applied", "not_found", "not_found"]

    [claimed] = drain(worker)
    assert (claimed.number(fields.FAILURES), claimed.attempts) == (0, 3)


def test_a_slow_replay_does_not_revive_the_jobs_next_death():
    job, worker = dead_letter(echo), HandWorker()
    seen_earlier = list(get_store("default").jobs(State.DEAD))
    job.replay()
    worker.bury(*worker.claim())

    assert dead_letters.replay("default", seen_earlier) == ["not_found"]
    assert depths() == {"dead": 1}


def test_a_replay_takes_the_tasks_current_settings_and_keeps_the_jobs_own(scratch_registry):
    before = delayed_task(name="report", priority=-5)(lambda: None)
    usual, special = dead_letter(before), dead_letter(before.using(priority=50))
    del registry._by_name["report"]
    delayed_task(name="report", priority=5, delay=3600)(lambda: None)

    get_queue().replay()

    assert [(job.state, job.info().priority) for job in (usual, special)] == [
        ("ready", 5),
        ("ready", 50),
    ]


def test_a_process_that_lacks_the_task_replays_it_as_it_was(scratch_registry, redis_server):
    task = delayed_task(name="report", priority=-5, keep_result=86_400)(lambda: None)
    job, worker = dead_letter(task), HandWorker()
    del registry._by_name["report"]

    assert job.replay() == "applied"

    worker.succeed(*worker.claim())
    [kept] = redis_server.client.scan_iter(BASE + "finished:*")
    assert (job.info().task, job.info().priority) == ("report", -5)
    assert redis_server.client.ttl(kept) > 80_000
