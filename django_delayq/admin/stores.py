"""The pages' access to Redis, which may be down, and to the records, which may not exist."""

import re
from collections.abc import Callable
from typing import TypeVar

from django.db import Error
from django.http import Http404
from django.utils.translation import gettext

from ..broker import Inspection, QueueStore, ScriptRunner, Target, get_server
from ..core import ids, registry
from ..core.job import StoredJob
from ..core.text import describe_error, lacks_table
from ..db import schedule_owners, sql, tables
from ..engine import lookup

T = TypeVar("T")


def fail_fast() -> ScriptRunner:
    """A script runner that times out after a second, so a page can say that Redis is down."""
    return get_server().breaker


def store(queue: str) -> QueueStore:
    return QueueStore(get_server(), queue, fail_fast())


def inspection(queue: str) -> Inspection:
    return Inspection(fail_fast(), queue)


def find_job(queue: str, token: str) -> StoredJob | None:
    """The job for an action. It raises soon if Redis is down."""
    return store(queue).lookup(Target(token)) or lookup.by_token(queue, token)


def now() -> int:
    return store(registry.queue_names()[0]).now()


def queue_name(text: str) -> str:
    """Validates a queue name from a request. An undeclared queue is allowed: its jobs remain."""
    if not re.fullmatch(ids.QUEUE_NAME, text):
        raise Http404(gettext("There is no such queue."))
    return text


class RecordReader:
    """Runs one request's queries on the records. After an error, it skips the remaining ones."""

    def __init__(self) -> None:
        self.error = ""

    def read(self, work: Callable[[], T]) -> T | None:
        if self.error:
            return None
        try:
            return sql.in_savepoint(tables.records_alias(), work)
        except Error as error:
            # A project that keeps no records need not have their tables.
            if registry.keeps_records() or not lacks_table(error):
                self.error = describe_error(error)
            return None


class ScheduleReader(RecordReader):
    """Runs one request's queries on the schedules. A table that is not there yet has no rows."""

    def read(self, work: Callable[[], T]) -> T | None:
        try:
            return None if self.error else schedule_owners.if_migrated(work, None)
        except Error as error:
            self.error = describe_error(error)
            return None
