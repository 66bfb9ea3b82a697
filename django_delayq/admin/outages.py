"""Notices that Redis is down, is another database's or has lost jobs, and says what to do."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from django.utils.translation import gettext

from ..core import registry
from ..core.conf import get_config
from ..db.audit import checkpoints
from ..db.pairing import PairingDeferred
from ..engine.recovery.diagnosis import Loss, find_losses
from ..exceptions import BrokerUnavailable, DelayQError, ForeignRedis
from . import stores
from .access import Access
from .advice import advise

T = TypeVar("T")


class Notice(NamedTuple):
    problem: str
    advice: str  # HTML
    detail: str = ""


class RedisReader:
    """Runs one request's reads from Redis. After an error, it skips the remaining ones.

    The first read checks that Redis is this database's, and finds out what it has lost.
    """

    def __init__(self, records: stores.RecordReader) -> None:
        self.error: DelayQError | None = None
        self._records = records
        self._losses: list[Loss] | None = None

    def read(self, work: Callable[[], T]) -> T | None:
        if self.error:
            return None
        try:
            if self._losses is None:
                check = partial(find_losses, stores.fail_fast(), self.known_queues)
                self._losses = self._records.read(check) or []
            return work()
        except DelayQError as error:
            self.error = error
            return None

    def require(self) -> None:
        """Raises the error that a read would meet, before slower clients wait for Redis."""
        self.read(lambda: None)
        if self.error:
            raise self.error

    @cached_property
    def known_queues(self) -> list[str]:
        """The declared queues, and any others that the database has seen. It needs no Redis."""
        recorded = None if get_config().eager else self._records.read(checkpoints.queues)
        return sorted({*registry.queue_names(), *(recorded or ())})

    @property
    def losses(self) -> list[Loss]:
        """The queues that wait for a restore. Empty if Redis cannot be read."""
        return self.read(lambda: self._losses) or []

    def has_lost(self, queues: Iterable[str]) -> bool:
        return not {loss.queue for loss in self.losses}.isdisjoint(queues)


def outage_notice(error: DelayQError, may: Access) -> Notice:
    if isinstance(error, ForeignRedis):
        problem = gettext(
            "The jobs in Redis belong to another database, so Redis refuses this one."
        )
        step = gettext("give this project a Redis database of its own, or change this setting")
        detail = str(error) if may.server else ""
        return Notice(problem, advise(may, step, 'DELAYQ["PREFIX"]'), detail)
    if isinstance(error, PairingDeferred):
        problem = gettext(
            "This database is a copy or has moved, so the jobs in Redis may not be its own."
        )
        step = gettext("open the overview of the job queues, which finds that out")
        return Notice(problem, advise(may, step, needs="view"))
    if type(error) is BrokerUnavailable:
        step = gettext("check that Redis is running and that this site can reach it")
    else:
        step = gettext("correct the settings of Redis or of this site")
    problem = gettext("Redis is unavailable, and with it the live state of jobs.")
    return Notice(problem, advise(may, step), str(error))


def loss_notice(losses: list[Loss], may: Access) -> Notice:
    problem = gettext("Redis has lost data: jobs of %(queues)s are missing from it.") % {
        "queues": ", ".join(f"“{loss.queue}”" for loss in losses)
    }
    # No worker serves a queue that is no longer declared.
    if any(loss.needs_command or loss.queue not in registry.queue_names() for loss in losses):
        step = gettext("restore them from the database")
        detail = gettext("Workers do not restore them by themselves here.")
        return Notice(problem, advise(may, step, "manage.py delayq restore"), detail)
    if unserved := ",".join(loss.queue for loss in losses if not loss.has_worker):
        step = gettext("start a worker, which restores them by itself")
        return Notice(problem, advise(may, step, f"manage.py runqueue --queues {unserved}"))
    step = gettext("read the worker's log if this lasts more than a few minutes")
    # A worker of an earlier release does not, and one that has just died still seems alive.
    detail = gettext("A worker is running, and should restore them.")
    return Notice(problem, advise(may, step), detail)


def database_advice(may: Access) -> str:
    step = gettext("check that the database is running and migrated")
    return advise(may, step, "manage.py migrate")
