"""An event names the user who asked for it, and no other event does."""

from contextlib import nullcontext

import pytest
from django.db import transaction

from django_delayq.broker import Cancel, Enqueue, Reschedule, Target, get_store
from django_delayq.core import ids
from django_delayq.core.time_values import When
from django_delayq.db.outbox.operations import Operation
from django_delayq.engine import dead_letters
from django_delayq.engine import submit as submit_module
from django_delayq.models import JobEvent, JobRecord
from tests.db.helpers import delayq, relay_all, unsent
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _one_outbox(redis, configure):
    configure(OUTBOX=["default"])


def subject(job):
    return Target(job.id[-20:])


def submit(change):
    submit_module.submit([Operation("default", change)], "default")


def history(job_id):
    store_events()
    return list(JobEvent.objects.filter(record=job_id).values_list("kind", "user"))


@pytest.mark.parametrize("route", ["at once", "on commit", "relayed", "Redis down", "no outbox"])
def test_a_move_and_a_cancel_name_their_user_by_every_route(redis, configure, route):
    if route == "no outbox":
        configure(OUTBOX=False)
    routes = {"on commit": transaction.atomic, "relayed": unsent, "Redis down": redis.down}
    job = echo.using(delay=60).enqueue()

    with routes.get(route, nullcontext)():
        submit(Reschedule(subject(job), When(90), by="ann"))
        job.reschedule(delay=120)
        submit(Cancel(subject(job), by="bob"))
    relay_all()

    assert history(job.id) == [
        ("enqueued", ""),
        ("rescheduled", "ann"),
        ("rescheduled", ""),
        ("cancelled", "bob"),
    ]


def test_an_enqueue_in_the_same_delivery_does_not_inherit_the_user():
    first = echo.using(key=1, delay=60).enqueue()
    with unsent():
        submit(Cancel(subject(first), by="ann"))
        second = echo.using(key=1).enqueue()
    relay_all()

    assert (history(first.id)[-1], history(second.id)) == (("cancelled", "ann"), [("enqueued", "")])


def test_a_run_that_a_user_starts_names_the_user_once():
    token = ids.new_token()
    with unsent():
        submit(Enqueue.of(echo._options, [(token, b"[[]]")]).asked_for_by("ann"))
    relay_all()

    HandWorker().run_all()

    expected = [("enqueued", "ann"), ("started", ""), ("succeeded", "")]
    assert history(f"default.{token}") == expected


def test_a_replay_and_a_discard_name_their_user():
    jobs = dead_letter(echo), dead_letter(echo)
    first, second = (get_store("default").lookup(subject(job)) for job in jobs)

    dead_letters.replay("default", [first], by="ann")
    dead_letters.discard("default", {second.token: second.version}, by="bob")

    assert [history(job.id)[-1] for job in jobs] == [("replayed", "ann"), ("discarded", "bob")]
    assert "by ann" in delayq("show", first.id)


@pytest.mark.parametrize("name", ["Ann Lee\n", "-", "@ann", "100%41", "张伟", "a+b@example.com"])
def test_any_name_arrives_as_it_is_and_is_not_taken_for_a_worker(name):
    job = echo.enqueue()

    submit(Cancel(subject(job), by=name))

    assert history(job.id)[-1] == ("cancelled", name)
    assert not JobEvent.objects.exclude(worker="").exists()


@pytest.mark.parametrize("is_running", [False, True])
def test_what_a_user_does_is_recorded_even_if_only_failures_are(configure, is_running):
    configure(AUDIT="failures")
    job, other = echo.enqueue("kept"), echo.enqueue()
    HandWorker().claim(2 * is_running)

    submit(Cancel(subject(job), by="ann"))
    other.cancel()

    assert (history(job.id), history(other.id)) == ([("cancelled", "ann")], [])
    assert "kept" in JobRecord.objects.get().payload
