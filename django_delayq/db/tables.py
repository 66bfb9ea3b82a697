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

__all__ = [
    "Checkpoint",
    "CompletionMarker",
    "Dependency",
    "Installation",
    "JobEvent",
    "JobRecord",
    "LostJob",
    "OutboxInUse",
    "OutboxRow",
    "Pause",
    "SpentRow",
    "Watermark",
    "may_migrate",
    "records_alias",
]

if TYPE_CHECKING:
    from ..models import (
        Checkpoint,
        CompletionMarker,
        Dependency,
        Installation,
        JobEvent,
        JobRecord,
        LostJob,
        OutboxInUse,
        OutboxRow,
        Pause,
        SpentRow,
        Watermark,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(name)
        return globals().setdefault(name, apps.get_model("django_delayq", name))


@functools.cache
def records_alias() -> str:
    """The alias of the database with the records. It is the primary, since a replica lags."""
    model = apps.get_model("django_delayq", "JobRecord")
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
        may_migrate.cache_clear()
