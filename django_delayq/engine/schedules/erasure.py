"""Deletes the schedules that are about an object, as part of forget()."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from django.db import transaction
from django.db.models import QuerySet

from ...broker import in_batches
from ...core.conf import get_config
from ...db import schedule_owners, schedules, sql, tables
from ...db.outbox import aliases, on_commit

if TYPE_CHECKING:
    from ...models import Schedule


def can_join(alias: str) -> bool:
    """Whether a deletion now is part of a transaction of the caller, whose database is `alias`."""
    home = tables.schedules_alias()
    return alias == home or on_commit.is_open(home)


def delete(about: str, before_deleting: Callable[[list[int]], object] = id) -> list[int]:
    """Delete every installation's schedules about the object, and return their ids.

    This waits for a tick that is firing, so every job of these schedules exists when it returns.
    """

    def lock_and_delete() -> list[int]:
        with transaction.atomic(home := tables.schedules_alias()):
            sql.lock_if_sqlite(home, tables.Schedule)
            found = _about(about).select_for_update().values_list("pk", "about")
            # MySQL compares without regard to case, but two primary keys may differ only in that.
            row_ids = [row_id for row_id, label in found if label == about]
            before_deleting(row_ids)
            delete_among(about, row_ids)
        return row_ids

    if not about or not aliases.may_have_table(tables.schedules_alias()):
        return []
    # In eager mode, pytest-django or a SimpleTestCase may forbid queries with one of these.
    with suppress(*(RuntimeError, AssertionError) if get_config().eager else ()):
        return schedule_owners.if_migrated(lock_and_delete, [])
    return []


def delete_among(about: str, row_ids: Sequence[int]) -> None:
    for batch in in_batches(row_ids, lambda row_id: 1):
        _about(about).filter(pk__in=batch).delete()


def _about(label: str) -> QuerySet["Schedule"]:
    # The second condition is that of the partial index.
    return schedules.rows().filter(about=label).exclude(about="")
