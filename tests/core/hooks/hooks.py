"""Hooks as a project would write them, and some that misbehave as they are told."""

import threading
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django.db import connection, transaction

from django_delayq import ContextHook, RetryAfter, current_job
from tests.project.journal import note

tenant = ContextVar("tenant", default=None)
trouble = ContextVar("trouble", default=None)


@contextmanager
def setting(variable, value):
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class TenantHook(ContextHook):
    name = "tenant"

    def capture(self):
        return tenant.get()

    def restore(self, value):
        return setting(tenant, value)


class LightTenantHook(TenantHook):
    async_safe = True


class SchemaHook(ContextHook):
    """Prepares the connection that the task will use, as a hook that chooses a schema does."""

    name = "schema"

    @contextmanager
    def restore(self, value):
        with connection.cursor() as cursor:
            cursor.execute("CREATE TEMP TABLE chosen AS SELECT %s AS tenant", [tenant.get()])
        note("entered", in_transaction=connection.in_atomic_block)
        try:
            yield
        finally:
            note("left", in_transaction=connection.in_atomic_block)
            with connection.cursor() as cursor:
                cursor.execute("DROP TABLE chosen")


class WitnessHook(ContextHook):
    name = "witness"
    async_safe = True

    @contextmanager
    def restore(self, value):
        job, error = current_job(), None
        try:
            yield
        except BaseException as raised:
            error = type(raised).__name__
            raise
        finally:
            thread = threading.current_thread().name
            note("saw", error=error, thread=thread, task=job.task, queue=job.queue)

    @contextmanager
    def wrap_enqueue(self, call):
        try:
            yield
        finally:
            note("enqueued", task=call.task, queue=call.queue, ids=call.job_ids)

    def flush(self):
        note("flushed")


class TroubleHook(ContextHook):
    name = "trouble"

    def capture(self):
        if trouble.get() == "capture":
            raise LookupError("at capture")
        return trouble.get()

    @contextmanager
    def restore(self, value):
        match value:
            case "entry":
                raise LookupError("at entry")
            case "postpone":
                raise RetryAfter(3600)
            case "exit":
                yield
                raise LookupError("at exit")
            case "swallow":
                with suppress(Exception):
                    yield
            case "roll back":
                with transaction.atomic():
                    yield
                    raise LookupError("before the commit")
            case _:
                yield

    @contextmanager
    def wrap_enqueue(self, call):
        with suppress(Exception):
            yield
        if trouble.get() == "after the enqueue":
            raise LookupError("too late")

    def flush(self):
        raise LookupError("at flush")


class Nameless(ContextHook):
    pass


class Usurper(ContextHook):
    name = "language"


class Undecorated(TenantHook):
    def restore(self, value):
        yield


class Asynchronous(TenantHook):
    async def capture(self):
        pass


class Demanding(TenantHook):
    def __init__(self, argument):
        pass


class Forgetful(TenantHook):
    def wrap_enqueue(self, call):
        pass
