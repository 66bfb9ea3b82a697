"""Where the pages read: a Redis that may be silent, and records that a project may not have."""

import re
from collections.abc import Callable
from typing import TypeVar

from django.db import DatabaseError
from django.http import Http404
from django.utils.translation import gettext

from .. import ids, queries, registry, tables
from ..broker import Inspection, Runner, Store, get_server
from ..conf import get_config

T = TypeVar("T")


def hasty() -> Runner:
    """Gives up after a second, so that a page can say that Redis is down."""
    return get_server().breaker


def store(queue: str) -> Store:
    return Store(get_server(), queue, hasty())


def inspection(queue: str) -> Inspection:
    return Inspection(hasty(), queue)


def now() -> int:
    return store(registry.queue_names()[0]).now()


def queue_name(text: str) -> str:
    """One that is no longer declared will do, since its jobs stay."""
    if not re.fullmatch(ids.QUEUE_NAME, text):
        raise Http404(gettext("There is no such queue."))
    return text


def queues_and(asked: str) -> list[str]:
    return sorted({*registry.queue_names(), *filter(None, [asked])})


def from_records(read: Callable[[], T]) -> T | None:
    try:
        return queries.harmlessly(tables.records_alias(), read)
    except DatabaseError:
        # A project that keeps no records need not have their tables.
        if get_config().audit == "off":
            return None
        raise
