"""A replay or a discard is an outbox row like any other operation."""

import pytest
from django.db import transaction

from django_delayq import get_queue
from tests.broker.looking import depths
from tests.db.helpers import catch_up, delayq, relay_all, rows, unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import dead_letter, store_events

pytestmark = with_databases

with_each_verb = pytest.mark.parametrize(
    ("verb", "state"), [("replay", "ready"), ("discard", "discarded")]
)


def recorded_dead_letters(count):
    jobs = [dead_letter(echo, number) for number in range(count)]
    store_events()
    return jobs


@with_each_verb
@pytest.mark.parametrize("loses_all", [True, False])
def test_it_is_not_undone_by_a_loss_in_the_next_moment(redis, verb, state, loses_all):
    jobs = recorded_dead_letters(3)
    go_back = redis.snapshot()

    assert getattr(jobs[0], verb)() == "applied"
    assert getattr(get_queue(), verb)() == 2
    redis.flush() if loses_all else go_back()
    delayq("restore")

    assert [job.info().state for job in jobs] == [state] * 3


@with_each_verb
def test_it_waits_in_the_outbox_while_redis_is_down(own_redis, verb, state):
    server = own_redis("--appendonly", "yes")
    [job] = recorded_dead_letters(1)
    server.stop()

    assert getattr(job, verb)() == "pending"
    server.start()
    catch_up()

    assert job.state == state


def test_a_replay_outlives_its_caller_and_goes_before_a_later_cancel():
    [job] = recorded_dead_letters(1)
    with unsent():
        assert job.replay() == "pending"

    assert (job.cancel(), relay_all(), depths()) == ("applied", 0, {})
    store_events()
    assert rows() == 0


@pytest.mark.parametrize("index", range(3))
def test_a_bulk_replay_goes_before_a_later_cancel_of_any_of_its_jobs(index):
    jobs = recorded_dead_letters(3)
    with unsent():
        get_queue().replay()

    assert jobs[index].cancel() == "applied"
    relay_all()
    assert (jobs[index].state, depths()) == ("cancelled", {"ready": 2})


@with_each_verb
def test_the_command_acts_at_once_in_a_transaction_and_still_outlives_a_flush(redis, verb, state):
    [job] = recorded_dead_letters(1)

    with transaction.atomic():
        delayq(verb, "--all")
        assert job.state == state
    redis.flush()
    delayq("restore")

    assert job.state == state
