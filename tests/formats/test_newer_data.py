"""What a later release adds to jobs, events and outbox rows passes through this one."""

import json

import pytest
from django.urls import reverse

from django_delayq import get_job
from django_delayq.broker import Target, get_store
from django_delayq.broker.connection.fake import FakeTopology
from django_delayq.core import fields, runtime
from django_delayq.core.job import EventKind, Settlement
from django_delayq.models import JobRecord, OutboxRow
from tests.broker.looking import BASE
from tests.db.helpers import delayq, relay_all, unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

pytestmark = [with_databases, pytest.mark.usefixtures("redis_server")]

UNKNOWN = {
    "text": 'Zoë, "a": [{\\',
    "count": 3,
    "flag": False,
    "nothing": None,
    "empty": [],
    'odd,":': {"a": [1, {"b": "]},"}], "c": {}},
    "long": 2**60 + 1,
    "fine": 0.1 + 0.2,
}


def token_of(job):
    return job.id.rpartition(".")[2]


def unknown_extras(job):
    extras = get_store("default").lookup(Target(token_of(job))).extras
    return {name: extras[name] for name in UNKNOWN.keys() & extras.keys()}


def enqueue_with_unknown_extras(client):
    job = echo.enqueue(7)
    head, _, rest = client.hget(BASE + "jobs", token_of(job)).split(b"\n", 2)
    record = b"\n".join([head, json.dumps(UNKNOWN).encode(), rest])
    client.hset(BASE + "jobs", token_of(job), record)
    return job


def live_through_a_replay(job):
    worker = HandWorker()
    worker.retry(*worker.claim())
    worker.bury(*worker.claim())
    assert job.replay()
    assert job.reschedule(delay=0)


def test_unknown_extras_outlast_retries_a_replay_and_a_restore(redis_server):
    job = enqueue_with_unknown_extras(redis_server.client)
    live_through_a_replay(job)
    store_events()
    redis_server.client.flushall()

    delayq("restore")

    [ran] = HandWorker().run_all()
    assert (ran.payload, ran.number(fields.FAILURES), job.state) == (b"[[7]]", 0, "succeeded")
    assert unknown_extras(job) == UNKNOWN


def test_unknown_extras_pass_through_the_redis_of_users_tests(configure):
    configure(OUTBOX=False)
    redis = FakeTopology()
    with runtime.use(runtime.Runtime(make_server=redis.server)):
        job = enqueue_with_unknown_extras(redis.client)
        live_through_a_replay(job)

        assert unknown_extras(job) == UNKNOWN


def test_an_outbox_row_with_unknown_keys_and_extras_is_delivered():
    with unsent():
        job = echo.using(key=1).enqueue(7)
    row = OutboxRow.objects.get()
    row.body = json.dumps(json.loads(row.body) | {"extras": UNKNOWN, "origin_host": "web-1"})
    row.save()

    assert relay_all() == 1
    assert (job.state, unknown_extras(job)) == ("ready", UNKNOWN)


@pytest.mark.usefixtures("records_on_each_database")
def test_an_event_of_an_unknown_kind_is_recorded_and_shown(redis_server, admin_client):
    job = enqueue_with_unknown_extras(redis_server.client)
    record = f"su 9 1 0 1 0 - {echo.name}\n{json.dumps(UNKNOWN)}\n=7\n"
    event = f"concluded_by_a_workflow 1 - - - {token_of(job)} {record}"
    redis_server.client.xadd(BASE + "events", {"e": event})

    store_events()

    assert JobRecord.objects.get().state == "succeeded"
    JobRecord.objects.get().events.update(state="hibernating")
    assert "concluded_by_a" in delayq("show", job.id)
    page = admin_client.get(reverse("admin:django_delayq_jobrecord_change", args=[job.id]))
    assert "concluded_by_a" in page.text


def test_an_error_with_unknown_keys_keeps_its_type():
    job, worker = echo.enqueue(), HandWorker()
    outcome = b'!{"type":"KeyError","message":"boom","traceback":"","cause":{}}'

    worker.settle(Settlement(*worker.claim(), EventKind.FAILED, outcome, dead=True))

    assert str(get_job(job.id).info().error) == "KeyError: boom"
