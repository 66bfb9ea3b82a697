"""Creates, replaces and finds the schedules that are rows, in the caller's transaction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from django.db import IntegrityError, transaction

from ...broker import get_server, monotonic
from ...core import runtime
from ...core.conf import DEFAULT_QUEUE, get_config
from ...core.options import Options
from ...db import pairing, schedules, sql, tables
from ...db.outbox import aliases, on_commit
from ...exceptions import ConfigurationError, DelayQError, InvalidOption
from ..submit import choose_database
from . import tick_jobs

if TYPE_CHECKING:
    from ...models.schedules import Schedule, Write


@contextmanager
def writing(alias: str) -> Iterator["Write"]:
    """The transaction around every write of schedules, as `Schedule._writing`."""
    from ...models.schedules import Write

    _require_fireable(alias)
    server = get_server()
    server.set_clock(DEFAULT_QUEUE)
    with runtime.sending(), transaction.atomic(alias):
        sql.lock_if_sqlite(alias, tables.Schedule)
        now = round(server.clock(DEFAULT_QUEUE).not_before(monotonic()) * 1000)
        yield Write(now, pairing.installation_id(), tick_jobs.cancel_unstarted)


def _require_fireable(alias: str) -> None:
    home = tables.schedules_alias()
    callers = alias if alias != home or on_commit.is_open(home) else choose_database()
    if callers != home and (callers == alias or on_commit.is_open(callers)):
        raise DelayQError(
            f"Schedules are kept in the database {home!r}, so a change to one cannot commit with "
            f"{callers!r}. Have your routers choose {callers!r} for the model Schedule."
        )
    if not aliases.has_outbox(alias) and not get_config().eager:
        raise ConfigurationError(
            f"A schedule's ticks go through the outbox, and the database {alias!r} has none. "
            'Add it to DELAYQ["OUTBOX"], or remove that setting.'
        )


def find(task: Options, key: str) -> "Schedule | None":
    found = tables.Schedule.objects.using(tables.schedules_alias())
    return found.filter(task__in=_names(task), key=key).first()


def repeat(options: Options, key: str, columns: Mapping[str, Any]) -> "Schedule":
    """Create or replace the task's schedule with this key. The same cron keeps its next tick."""
    alias = options.database or tables.schedules_alias()
    try:
        return _repeat(alias, options, key, columns)
    except IntegrityError:
        # Another transaction has just created it.
        return _repeat(alias, options, key, columns)


def _repeat(alias: str, options: Options, key: str, columns: Mapping[str, Any]) -> "Schedule":
    with writing(alias) as write:
        found = tables.Schedule.objects.using(alias).filter(task__in=_names(options), key=key)
        # Old and new code may each have made one, under the task's old and new name.
        row, *duplicates = schedules.lock(found) or [tables.Schedule()]
        for duplicate in duplicates:
            duplicate.delete()
        _require_same_tenant(row, columns["about"])
        if row.pk and options.on_conflict == "keep":
            return row
        row._replace(alias, write, {"task": options.name, "key": key, **columns})
        return row


def _require_same_tenant(row: "Schedule", about: str) -> None:
    """With django-tenants, primary keys repeat in each schema, and all share this table."""
    tenants = {label.partition(":")[0].partition("@")[2] for label in (row.about, about)} - {""}
    if len(tenants) > 1:
        raise InvalidOption(
            f"{row.task}: another tenant has a schedule with the key {row.key!r}. Put the tenant "
            'in the key, as in key=f"{connection.schema_name}:{user.pk}".'
        )


def _names(task: Options) -> list[str]:
    return [task.name, *(name for _, name in task.aliases)]
