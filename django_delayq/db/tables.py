"""The models, loaded on first use so that importing the package does not need the app registry."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import TYPE_CHECKING, TypeVar

from django.apps import apps
from django.core.signals import setting_changed
from django.db import connections, router
from django.dispatch import receiver

T = TypeVar("T")

if TYPE_CHECKING:
    from ..models import Checkpoint as Checkpoint
    from ..models import CompletionMarker as CompletionMarker
    from ..models import Cursor as Cursor
    from ..models import Dependency as Dependency
    from ..models import Installation as Installation
    from ..models import JobEvent as JobEvent
    from ..models import JobRecord as JobRecord
    from ..models import JournalEntry as JournalEntry
    from ..models import LostJob as LostJob
    from ..models import OutboxInUse as OutboxInUse
    from ..models import OutboxRow as OutboxRow
    from ..models import Pause as Pause
    from ..models import Schedule as Schedule
    from ..models import SpentRow as SpentRow
    from ..models import Watermark as Watermark
    from ..models import WorkflowMessage as WorkflowMessage
    from ..models import WorkflowRun as WorkflowRun
else:

    def __getattr__(name):
        if not name[:1].isupper():
            raise AttributeError(name)
        return globals().setdefault(name, apps.get_model("django_delayq", name))


@functools.cache
def records_alias() -> str:
    """The alias of the database with the records. It is the primary, since a replica lags."""
    model = apps.get_model("django_delayq", "JobRecord")
    return str(_ask_routers(lambda: router.db_for_write(model)))


@functools.cache
def schedules_alias() -> str:
    model = apps.get_model("django_delayq", "Schedule")
    return str(_ask_routers(lambda: router.db_for_write(model)))


@functools.cache
def may_migrate(alias: str) -> bool:
    """Whether the routers let the database have an outbox."""
    model = apps.get_model("django_delayq", "OutboxRow")
    return bool(_ask_routers(lambda: router.allow_migrate_model(alias, model)))


def _ask_routers(question: Callable[[], T]) -> T:
    """Ask on a new thread, to get the answer that workers get and not the current tenant's."""

    def ask_and_close() -> T:
        try:
            return question()
        finally:
            connections.close_all()

    if not router.routers:
        return question()
    with ThreadPoolExecutor(1) as thread:
        try:
            answer = thread.submit(Context().run, ask_and_close)
        except RuntimeError:
            # No thread can start, as when the interpreter is shutting down.
            return question()
        return answer.result()


@receiver(setting_changed)
def _forget_answers(*, setting: str, **kwargs: object) -> None:
    if setting == "DATABASE_ROUTERS":
        records_alias.cache_clear()
        schedules_alias.cache_clear()
        may_migrate.cache_clear()
