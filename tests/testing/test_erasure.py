"""forget() works under the helpers as it does with real workers."""

import pytest
from django.db import transaction

from django_delayq import Outcome, SerializationError, delayed_task, forget
from django_delayq.models import OutboxRow
from tests.project.models import Effect
from tests.support.dumps import tables_with

pytestmark = pytest.mark.django_db

SECRET = "zoe@example.org"
USER = Effect(pk=4711)


def test_forgotten_jobs_leave_the_tables_and_never_run(delayq, declare, log):
    task = declare(then=lambda: SECRET).using(about=USER)
    task.enqueue("first")
    delayq.run()
    task.using(delay=60).enqueue(SECRET)

    with transaction.atomic():
        assert forget(about=USER) is Outcome.PENDING

    assert (tables_with(SECRET), delayq.advance(60), log) == ([], [], [("first", 0)])


def test_an_atomic_task_can_forget_the_object_that_it_is_about(delayq):
    @delayed_task(atomic=True)
    def delete_account(address):
        forget(about=USER)
        return address

    job = delete_account.using(about=USER).enqueue(SECRET)
    delayq.run()

    assert (job.state, tables_with(SECRET), OutboxRow.objects.count()) == ("succeeded", [], 0)


def test_eager_mode_keeps_no_event_with_the_arguments(settings, delayq):
    settings.DELAYQ = {"EAGER": True}
    echo = delayed_task(lambda text: text, name="echo")
    jobs = [echo.using(about=USER).enqueue(SECRET), echo.enqueue(SECRET)]
    assert [job.info().args for job in jobs] == [(SECRET,)] * 2

    forget(about=USER), jobs[1].forget()

    for job in jobs:
        assert job.state == "succeeded"
        with pytest.raises(SerializationError, match="erased by forget"):
            _ = job.info().args
