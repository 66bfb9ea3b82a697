"""Nothing counts as replayed that would not run, however and wherever it is asked for."""

from contextlib import nullcontext
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import transaction
from django.utils import timezone

from django_delayq import KeyTaken, NotReplayable, get_queue
from django_delayq.core import ids
from django_delayq.models import JobRecord
from tests.broker.looking import depths
from tests.db.helpers import catch_up, delayq, unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import dead_letter, store_events
from tests.support.waiting import wait_for

pytestmark = with_databases

keyed = echo.using(key=7)
in_and_out_of_a_transaction = pytest.mark.parametrize("block", [nullcontext, transaction.atomic])


@pytest.fixture(params=[True, False], ids=["outbox", "direct"])
def either_route(request, configure):
    if not request.param:
        configure(OUTBOX=False)


def expired_dead_letter():
    deadline = timezone.now() + timedelta(seconds=1)
    job = dead_letter(echo.using(expires=deadline))
    wait_for(lambda: timezone.now() > deadline + timedelta(milliseconds=100))
    return job


@in_and_out_of_a_transaction
@pytest.mark.parametrize("is_taken_inside", [False, True])
def test_a_taken_key_is_refused_at_the_call(either_route, block, is_taken_inside):
    dead, free = dead_letter(keyed), dead_letter(echo.using(key=8))
    if not is_taken_inside:
        keyed.enqueue()

    with block():
        if is_taken_inside:
            keyed.enqueue()
        assert get_queue().replay() == 1
        with pytest.raises(KeyTaken):
            dead.replay()

    assert (dead.state, free.state) == ("dead", "ready")


@pytest.mark.parametrize("by_key", [False, True])
def test_a_cancel_earlier_in_the_transaction_frees_the_key(either_route, by_key):
    dead, holder = dead_letter(keyed), keyed.enqueue()

    with transaction.atomic():
        (echo.by_key(7) if by_key else holder).cancel()
        assert get_queue().replay() == 1

    assert (dead.state, holder.state) == ("ready", "cancelled")


@in_and_out_of_a_transaction
def test_each_key_and_each_dead_letter_counts_once(either_route, block):
    first, second, _, discarded = map(dead_letter, [keyed, keyed, echo, echo])

    with block():
        discarded.discard()
        assert [get_queue().replay(), get_queue().replay()] == [2, 0]
        assert first.replay() == "not_found"
        with pytest.raises(KeyTaken):
            second.replay()

    assert depths() == {"ready": 2, "dead": 1}


def test_two_keys_that_share_a_partition_do_not_refuse_each_other():
    seen = {}
    key = next(n for n in range(10**6) if seen.setdefault(ids.partition_of_key(str(n)), n) != n)
    for each in (key, seen[ids.partition_of_key(str(key))]):
        dead_letter(echo.using(key=each))

    with transaction.atomic():
        assert get_queue().replay() == 2

    assert depths() == {"ready": 2}


def test_a_job_that_waits_in_the_outbox_holds_its_key():
    dead_letter(keyed)
    with unsent():
        keyed.enqueue()
        assert get_queue().replay() == 0


def test_a_dead_letter_past_its_expiry_stays_one():
    job = expired_dead_letter()

    with pytest.raises(NotReplayable, match="it had to start by"):
        job.replay()
    with transaction.atomic():
        assert get_queue().replay() == 0
    assert "Replayed 0 dead letters.\nRefused 1 dead letter whose expiry" in delayq(
        "replay", "--all"
    )
    with pytest.raises(CommandError, match="expiry time has passed"):
        delayq("replay", job.id)

    assert job.state == "dead"


def test_a_dead_letter_that_has_lost_its_arguments_stays_one(redis):
    job = dead_letter(echo, 1)
    store_events()
    JobRecord.objects.update(payload="")
    redis.flush()
    delayq("restore")

    with pytest.raises(NotReplayable, match="holds no call"):
        job.replay()


def test_the_records_decide_while_redis_is_down(own_redis):
    server = own_redis("--appendonly", "yes")
    taken, expired = dead_letter(keyed), expired_dead_letter()
    first, second = dead_letter(echo.using(key=8)), dead_letter(echo.using(key=8))
    keyed.enqueue()
    store_events()
    server.stop()

    assert first.replay() == "pending"
    for job, error in [(taken, KeyTaken), (second, KeyTaken), (expired, NotReplayable)]:
        with pytest.raises(error):
            job.replay()
    echo.by_key(7).cancel()
    assert taken.replay() == "pending"
    server.start()
    catch_up()

    assert [job.state for job in (first, taken, second, expired)] == ["ready"] * 2 + ["dead"] * 2
