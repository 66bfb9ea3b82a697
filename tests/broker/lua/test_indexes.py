"""The indexes where the model-based tests do not reach: renamed tasks and damaged entries."""

import pytest

from django_delayq import get_queue
from django_delayq.broker import (
    Deliveries,
    DeliveryStep,
    Inspection,
    ReadSnapshot,
    Restore,
    Target,
    get_server,
    get_store,
    monotonic,
)
from django_delayq.core.job import MALFORMED
from tests.broker.looking import BASE, drain, ids, jobs_about, lasting_keys
from tests.project.models import Effect
from tests.project.tasks import echo, mark
from tests.support.claiming import dead_letter
from tests.support.indexes import mismatches

ORDER = Effect(pk=1)


def counts():
    return Inspection(get_server(), "default").counts()


def test_jobs_are_counted_by_task_and_dead_letters_by_their_error_too(client):
    dead_letter(echo), dead_letter(echo), dead_letter(mark, "a", error=KeyError())
    echo.using(delay=60).enqueue_many([()] * 150)

    assert counts().tasks == {echo.name: 152, mark.name: 1}
    assert counts().categories == {f"{echo.name} ValueError": 2, f"{mark.name} KeyError": 1}


def test_a_replay_under_a_new_name_leaves_nothing_under_the_old(client, declare):
    job = dead_letter(declare("old").using(about=ORDER))
    declare("new", aliases=["old"])

    job.replay()

    assert (counts().tasks, counts().categories) == ({"new": 1}, {})
    assert (ids(jobs_about(ORDER)), mismatches(client)) == ([job.id], [])


def test_a_running_job_that_takes_on_a_new_name_is_counted_under_it(client, declare, worker):
    declare("old").using(key=1, about=ORDER).enqueue()
    [running] = worker.claim()

    declare("new", aliases=["old"]).using(key=1).enqueue()
    assert counts().tasks == {"new": 2}

    worker.succeed(running)
    assert (counts().tasks, mismatches(client)) == ({"new": 1}, [])


@pytest.mark.parametrize(
    ("state", "damage"),
    [("ready", ("HSET", b"\xff")), ("dead", ("HSET", b"\xff")), ("dead", ("HDEL",))],
)
def test_what_a_damaged_job_leaves_in_the_indexes_goes_with_the_last_job(
    client, worker, state, damage
):
    task = echo.using(about=ORDER)
    damaged = dead_letter(task) if state == "dead" else task.enqueue()
    sound = mark.using(delay=60).enqueue("a")
    client.execute_command(damage[0], BASE + "jobs", damaged.id[-20:], *damage[1:])
    assert drain(worker) == []

    assert get_queue().discard() == 1
    assert (jobs_about(ORDER), counts().categories) == ([], {})
    assert counts().tasks[mark.name] == 1

    sound.cancel()
    assert lasting_keys(client) == set()
    assert not client.hexists(BASE + "meta", "doubted")


def test_the_same_stray_bytes_twice_are_one_dead_letter_and_count_as_one(client, worker):
    echo.enqueue()
    client.lpush(BASE + "ready:0", "junk", "junk")

    drain(worker)

    assert (counts().tasks, mismatches(client)) == ({echo.name: 1, MALFORMED: 1}, [])


def test_a_restore_takes_the_job_that_it_replaces_out_of_the_indexes(client):
    job = echo.using(about=ORDER, delay=60).enqueue()
    live = get_store("default").lookup(Target(job.id[-20:]))
    recorded = live._replace(version=live.version + 1, extras={})
    step = DeliveryStep("restore", Restore(recorded, ["renamed"], 0, 0))

    Deliveries(get_server(), "default").deliver([[step]], ReadSnapshot(monotonic()))

    assert (counts().tasks, mismatches(client)) == ({"renamed": 1}, [])
