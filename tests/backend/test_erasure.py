"""The result of a forgotten job can still be loaded, and has none of its data."""

import pytest

from django_delayq import JobFailed, SerializationError, get_job
from tests.backend.framework import Status
from tests.support.claiming import store_events

pytestmark = pytest.mark.django_db(transaction=True)

SECRET = "zoe@example.org"


def forgotten(result, worker):
    worker.run(*worker.claim())
    store_events()
    result.refresh()
    get_job(result.id).forget()
    return result.task.get_result(result.id)


def test_a_success_has_no_return_value(jobs, worker, redis_server):
    before = jobs.echo.enqueue(SECRET)
    forgotten(before, worker)
    # Only the record is left.
    redis_server.client.delete(*redis_server.client.keys("*:finished:*"))
    after = jobs.echo.get_result(before.id)

    assert (after.status, after.args, after.errors) == (Status.SUCCESSFUL, [], [])
    assert after.finished_at == before.finished_at
    with pytest.raises(SerializationError, match="erased by forget"):
        _ = after.return_value


def test_a_failure_has_only_an_error_that_says_so(jobs, worker):
    after = forgotten(jobs.explode.enqueue(SECRET), worker)

    [error] = after.errors
    assert (after.status, error.exception_class) == (Status.FAILED, JobFailed)
    assert "was forgotten" in error.traceback
