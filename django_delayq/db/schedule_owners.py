"""Which installation each schedule belongs to. Only that installation's workers fire it."""

import hashlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from django.db.models import QuerySet

from ..core.conf import get_config
from . import schedules, sql, tables
from .audit import paging
from .audit.installations import InstallationState

if TYPE_CHECKING:
    from ..models import Schedule

T = TypeVar("T")

# The owner of a row that a data migration or a handwritten fixture has made.
UNNAMED = ""


def at_place(location: str) -> str:
    """The owner of a row that is written before a database with this fingerprint has paired."""
    return f"@{hashlib.sha256(f'{get_config().prefix} {location}'.encode()).hexdigest():.7}"


def to_take_up(known: InstallationState) -> tuple[str, ...]:
    """The owners whose rows the installation's workers make its own."""
    return UNNAMED, *known.adopted, *map(at_place, known.places)


def rows_of(owners: Iterable[str]) -> QuerySet["Schedule"]:
    return schedules.rows().filter(installation__in=owners)


def has_any(owners: Iterable[str]) -> bool:
    return if_migrated(rows_of(owners).exists, False)


def leave_unnamed_to(original: str) -> None:
    """In a new copy, keep workers from taking up the rows that the original's had yet to see."""
    if_migrated(lambda: schedules.hand_over([UNNAMED], original), 0)


def delete(owners: Iterable[str]) -> None:
    found = rows_of(owners)
    while page := list(found.values_list("pk", flat=True)[: paging.SIZE]):
        found.filter(pk__in=page).delete()


def if_migrated(work: Callable[[], T], otherwise: T) -> T:
    """Run `work`, unless `migrate` has yet to make the table, in which case it has no rows."""
    return sql.if_migrated(tables.schedules_alias(), work, otherwise)
