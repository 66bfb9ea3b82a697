"""The Installation row: which installation this database is, and which Redis it works with."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from django.db import IntegrityError, connections, transaction
from django.db.models import F, QuerySet

from ...broker import get_server
from ...core.conf import get_config
from .. import sql, tables
from . import checkpoints
from .checkpoints import ConcurrentUpdate
from .fingerprints import Fingerprint

if TYPE_CHECKING:
    from ... import models

# The records that an earlier release writes name no installation.
_UNNAMED = ""
# Before an id in `inherited`: a copy under a new PREFIX inherits schedules, but no jobs.
_SCHEDULES_OF = "schedules of "


class InstallationState(NamedTuple):
    """The row as it was read. `id` names the installation in the records, and `token` in Redis."""

    id: str
    # A move changes the token, which locks the old database out. Redis may have the earlier one.
    token: str
    earlier_token: str = ""
    # The database's known fingerprint locations. Empty if an earlier release filled the database.
    places: tuple[str, ...] = ()
    instance: str = ""
    # Of each Redis that is known to have had all the jobs. See also `doubted_address`.
    addresses: tuple[str, ...] = ()
    adopted: tuple[str, ...] = ()  # other installation ids whose records count as this one's
    # In a copy: the installation ids of the records that were copied, and their queues.
    inherited: tuple[str, ...] = ()
    inherited_queues: tuple[str, ...] = ()
    version: int = 0

    @classmethod
    def new(cls, here: Fingerprint) -> "InstallationState":
        name = secrets.token_hex(4)
        return cls(name, new_token(name), places=(here.location,), instance=here.instance)

    @property
    def own_ids(self) -> tuple[str, ...]:
        return self.id, *self.adopted

    @property
    def inherited_schedule_owners(self) -> tuple[str, ...]:
        return tuple(each.removeprefix(_SCHEDULES_OF) for each in self.inherited if each)

    def adopting_inherited(self) -> "InstallationState":
        ids = (each for each in self.inherited if not each.startswith(_SCHEDULES_OF))
        return self._replace(adopted=(*self.adopted, *ids), inherited=())

    def knows(self, here: Fingerprint) -> bool:
        return here.location in self.places or here.instance == self.instance


def new_token(installation_id: str) -> str:
    return installation_id + secrets.token_hex(4)


def is_needed() -> bool:
    """Whether to pair at all. A test run needs no pairing, since its Redis keys are its own."""
    server = get_server()
    return not (server.config.is_test or server.topology.is_private)


def read() -> InstallationState | None:
    if not is_needed():
        return None
    return next(_states(_own_row()), None)


def _states(rows: QuerySet["models.Installation"]) -> Iterator[InstallationState]:
    for values in rows.values_list(*InstallationState._fields):
        yield InstallationState._make(tuple(v) if isinstance(v, list) else v for v in values)


def all_ids() -> set[str]:
    """The id of each PREFIX that the database has been used with."""
    return set(_rows().values_list("id", flat=True))


def read_or_create(here: Fingerprint) -> InstallationState:
    while (found := read()) is None:
        new = InstallationState.new(here)
        if checkpoints.queues():
            # An earlier release has worked here, or in the database that this is a copy of.
            new = new._replace(places=(), instance="", adopted=(_UNNAMED,))
        elif not tables.Checkpoint.objects.using(tables.records_alias()).exists():
            new = new._replace(adopted=(_UNNAMED,))
        new = new._replace(inherited=tuple(_SCHEDULES_OF + each for each in originals(here)))
        with suppress(IntegrityError), transaction.atomic(tables.records_alias()):
            _own_row().create(prefix=get_config().prefix, **new._asdict())
    return found


def originals(here: Fingerprint) -> list[str]:
    """The ids under which the database that this is a copy of has other prefixes' schedules."""
    return [
        each
        for other in _states(_rows())
        if other.places
        for each in (
            *other.inherited_schedule_owners,
            *(() if other.knows(here) else other.own_ids),
        )
        if each
    ]


def change(known: InstallationState, changed: InstallationState) -> InstallationState:
    """Store `changed`. Raises ConcurrentUpdate if the row has changed since `known` was read."""
    if changed == known:
        return known
    changed = changed._replace(version=known.version + 1)
    if not _own_row().filter(id=known.id, version=known.version).update(**changed._asdict()):
        raise ConcurrentUpdate
    return changed


def lock_if_sqlite() -> None:
    """Lock before reading in a caller's transaction: after a read, SQLite does not wait for it."""
    database = connections[tables.records_alias()]
    if database.in_atomic_block and database.vendor == "sqlite":
        _own_row().update(version=F("version"))


def own_id() -> str:
    if not is_needed():
        return _UNNAMED
    select = "SELECT {id} FROM {table} WHERE {prefix} = %s"
    found = sql.fetch(tables.records_alias(), tables.Installation, select, get_config().prefix)
    return str(found[0][0]) if found else _UNNAMED


def restores_unasked() -> bool:
    """Whether workers restore by themselves. A new, empty Redis may be a developer's laptop."""
    wanted = get_config().auto_restore
    return wanted if wanted is not None else has_worked_with_redis()


def may_fire_schedules() -> bool:
    """A new, empty Redis may be a developer's laptop, and must not take production's ticks."""
    return bool(get_config().auto_restore) or has_worked_with_redis()


def doubted_address() -> str:
    """The entry in `addresses` for a Redis that was empty when the schedules had used another."""
    return f"found empty: {get_server().full_address}"


def do_schedules_await_restore() -> bool:
    """Unlike `may_fire_schedules`, this does not mistake an address that has yet to be checked."""
    found = read()
    return found is not None and doubted_address() in found.addresses and not may_fire_schedules()


def has_worked_with_redis() -> bool:
    if not is_needed():
        return True
    found = read()
    return found is not None and get_server().full_address in found.addresses


def _own_row() -> QuerySet["models.Installation"]:
    return _rows().filter(pk=get_config().prefix)


def _rows() -> QuerySet["models.Installation"]:
    return tables.Installation.objects.using(tables.records_alias()).all()
