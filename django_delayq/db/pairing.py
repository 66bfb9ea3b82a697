"""Pairs the database with its Redis, so that no copy or stranger runs or changes its jobs.

Each process finds out once which installation it belongs to. From then on it shows Redis that
installation's token with every write, and Redis refuses any other.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from django.db import connections, transaction

from ..broker import Ownership, Position, Server, get_server
from ..core import registry
from ..core.conf import get_config
from ..exceptions import BrokerError, BrokerUnavailable, ConfigurationError, ForeignRedis
from . import sql, tables
from .audit import checkpoints, fingerprints, installations, paging, reconciliation, redis_owners
from .audit.checkpoints import ConcurrentUpdate
from .audit.fingerprints import Fingerprint
from .audit.installations import InstallationState
from .audit.redis_owners import Owners

T = TypeVar("T")

_RETRY_AFTER = 2
# Each container that reaches Redis through a local proxy adds one.
_MAX_ADDRESSES = 200
_TAKE_OVER = "If this database is meant to have them, run `manage.py delayq takeover`."


@dataclass(slots=True)
class _State:
    """What this process has found out."""

    fingerprint: str = ""
    installation: InstallationState | None = None
    refusal: str = ""
    refused_at: float = -math.inf


_states: WeakKeyDictionary[Server, _State] = WeakKeyDictionary()


def _state() -> _State:
    return _states.setdefault(get_server(), _State())


def require(*, may_move: bool = False) -> InstallationState | None:
    """Pairs this process, unless it is. Raises ForeignRedis, or the error of a store that is down.

    Only workers and commands `may_move`, since finding out that a database has moved takes seconds.
    """
    state = _state()
    if state.installation or not installations.is_needed():
        return state.installation
    if not may_move and time.monotonic() < state.refused_at + _RETRY_AFTER:
        raise ForeignRedis(state.refusal)
    try:
        return sql.in_savepoint(tables.records_alias(), partial(_pair, _in_atomic(), may_move))
    except ForeignRedis as refusal:
        state.refusal, state.refused_at = str(refusal), time.monotonic()
        raise


def forget() -> None:
    """Makes the next `require` look again, since either store may have been swapped."""
    _state().installation = None


def after_refusal() -> None:
    """Redis has refused a write. It is tried once more, unless this raises ForeignRedis."""

    def pair_again() -> None:
        require()
        sql.in_savepoint(tables.records_alias(), _hand_over_from_earlier_token)

    forget()
    _unless_database_fails(partial(sql.outside_event_loop, pair_again))


def fingerprint() -> str:
    """The fingerprint that new outbox rows carry, by which a copy tells its own from the others."""
    return _state().fingerprint


def before_writing() -> None:
    """Raises ConfigurationError if Redis is another database's, before an outbox row is written.

    The fix is a new PREFIX, under which that row would never be sent.
    """
    state = _state()
    if not state.fingerprint and installations.is_needed():
        try:
            sql.outside_event_loop(
                partial(sql.in_savepoint, tables.records_alias(), _check_first_write)
            )
        except ForeignRedis as refusal:
            raise ConfigurationError(str(refusal)) from None
        # Whoever sends the row will say which store is in trouble.
        except Exception:
            return


def _check_first_write() -> None:
    installations.lock_if_sqlite()
    here, known = fingerprints.read(), installations.read()
    if not known or get_server().full_address not in known.addresses:
        try:
            _refuse_other_installation(known, redis_owners.read())
        except ForeignRedis:
            raise
        except (BrokerUnavailable, ConcurrentUpdate):
            pass
    _state().fingerprint = here.location


def before_sending() -> InstallationState | None:
    """While the records cannot be read, Redis alone judges a caller, by its settings."""
    return _unless_database_fails(require)


def _unless_database_fails(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except BrokerError:
        raise
    # Not only the database's errors: a test case may forbid queries.
    except Exception:
        return None


def register_database(using: str, **kwargs: object) -> None:
    """After `migrate`, so that no copy can be older than the fingerprint."""
    with suppress(Exception):
        if using == tables.records_alias() and not _in_atomic() and installations.is_needed():
            installations.read_or_create(fingerprints.read())


def follow_database() -> None:
    """A worker calls this regularly, to note its database's new fingerprint after a failover."""
    if not (paired := require(may_move=True)):
        return
    here, known = fingerprints.read(), installations.read()
    if known and known.token == paired.token:
        followed = _with_fingerprint(known, here)
        # Newer addresses may have pushed this one out.
        if get_server().full_address in paired.addresses:
            followed = _with_address(followed)
        with suppress(ConcurrentUpdate):
            installations.change(known, followed)
    else:
        forget()
        require(may_move=True)


def take_over() -> None:
    """Make Redis this database's, whoever has it."""
    if not installations.is_needed():
        return
    here, owners = fingerprints.read(), redis_owners.read()
    known = installations.read_or_create(here)
    related = {
        queue
        for queue, owner in owners.items()
        if owner.token.startswith(known.id) or redis_owners.is_ours(known, queue, owner)
    }
    if not known.knows(here) and not related:
        known = _become_copy(known, here)
    for queue in related:
        checkpoint, stored = checkpoints.read(queue), owners[queue].stored
        if reconciliation.has_gone_back(checkpoint, stored):
            # What was accepted here while Redis refused it has never been applied.
            reconciliation.reconcile(checkpoint, stored, unsent_from=here.location)
    known = _move(known, here)
    for queue, owner in owners.items():
        is_foreign = queue not in related and owner.stored != Position()
        Ownership(get_server(), queue).hand_over(owner.token, known.token, new_epoch=is_foreign)
        if is_foreign:
            reconciliation.record_live_jobs(queue)
    forget()
    require(may_move=True)
    trust_redis()


def trust_redis() -> None:
    """From now on, workers restore into the Redis at this address unasked."""
    while known := installations.read():
        with suppress(ConcurrentUpdate):
            installations.change(known, _with_address(known))
            return


def _in_atomic() -> bool:
    return connections[tables.records_alias()].in_atomic_block


def _pair(in_atomic: bool, may_move: bool) -> InstallationState | None:
    here = fingerprints.read()
    if in_atomic:
        return _pair_without_writing(here)
    while True:
        with suppress(ConcurrentUpdate):
            known = installations.read_or_create(here)
            if not known.knows(here):
                known = _move_or_copy(known, here, may_move)
            known = installations.change(known, _with_fingerprint(known, here))
            if get_server().full_address not in known.addresses:
                try:
                    known = _check_new_address(known)
                except BrokerUnavailable as error:
                    if isinstance(error, ForeignRedis) or not get_server().topology.is_sharded:
                        raise
                    # One silent node must not stop the others' queues. The next call looks again.
                    _use_token(known)
                    return known
            _use_token(known)
            state = _state()
            state.installation, state.fingerprint, state.refusal = known, here.location, ""
            return known


def _pair_without_writing(here: Fingerprint) -> InstallationState | None:
    """For a caller in a transaction, whose rollback would undo a write that Redis relies on."""
    known = installations.read()
    if known and not known.knows(here):
        raise BrokerUnavailable(
            "The database has moved or is a copy, which cannot be settled inside a transaction."
        )
    if known and get_server().full_address in known.addresses:
        _use_token(known)
        _state().installation = known
    elif known and any(owner.token == known.token for owner in redis_owners.read().values()):
        _use_token(known)
    return known


def _use_token(known: InstallationState) -> None:
    get_server().identity.token = known.token


def _move_or_copy(known: InstallationState, here: Fingerprint, may_move: bool) -> InstallationState:
    """The fingerprint is new, so the database has moved or is a copy."""
    owners = redis_owners.read_after_waking_workers()
    _refuse_other_installation(known, owners)
    ours = {
        queue: owner for queue, owner in owners.items() if redis_owners.is_ours(known, queue, owner)
    }
    if not ours and get_config().auto_restore:
        # It may still be a copy, so it gets no claim on a Redis that has the first token.
        renewed = known._replace(token=installations.new_token(known.id), earlier_token="")
        return installations.change(known, _with_fingerprint(renewed, here))
    if not ours:
        return _become_copy(known, here)

    if not all(redis_owners.is_database_current(queue, owner) for queue, owner in ours.items()):
        reason = "It lacks what that database has done since."
    elif not known.places:
        # The earlier release's workers are at work on this very database, for all that is known.
        return known
    elif not may_move:
        reason = "If the database has moved here, its first worker settles that."
    elif redis_owners.is_any_worker_running(ours):
        reason = "That database's workers are still at work. After a move, stop them first."
    else:
        return _move(known, here)
    if installations.read() != known:
        raise ConcurrentUpdate
    raise ForeignRedis(
        f"The jobs in Redis at {get_server().address} belong to a database of which this one may "
        f'be a copy. {reason} Give a copy a Redis or a DELAYQ["PREFIX"] of its own. {_TAKE_OVER}'
    )


def _check_new_address(known: InstallationState) -> InstallationState:
    """Redis is at a new address, which is trusted only if Redis lacks no job."""
    owners = redis_owners.read_after_waking_workers()
    _refuse_other_installation(known, owners)
    _use_token(known)
    _hand_over_from_earlier_token()
    if any(map(redis_owners.lacks_jobs, owners)):
        return known
    return installations.change(known, _with_address(known))


def _refuse_other_installation(known: InstallationState | None, owners: Owners) -> None:
    if redis_owners.has_other_installation(known, owners):
        if installations.read() != known:
            raise ConcurrentUpdate
        raise get_server().ownership_error()


def _with_fingerprint(known: InstallationState, here: Fingerprint) -> InstallationState:
    if here.location in known.places:
        return known._replace(instance=here.instance)
    others = known.places if here.instance == known.instance else ()
    return known._replace(places=(*others, here.location), instance=here.instance)


def _with_address(known: InstallationState) -> InstallationState:
    addresses = tuple(dict.fromkeys([*known.addresses, get_server().full_address]))
    return known._replace(addresses=addresses[-_MAX_ADDRESSES:])


def _move(known: InstallationState, here: Fingerprint) -> InstallationState:
    moved = known._replace(token=installations.new_token(known.id), earlier_token=known.token)
    moved = installations.change(known, _with_fingerprint(moved, here))
    _hand_over_from_earlier_token()
    return moved


def _hand_over_from_earlier_token() -> None:
    """Also after a move that was cut short, and for a Redis that has lost its last writes."""
    if (known := installations.read()) and known.earlier_token:
        for queue in redis_owners.read():
            Ownership(get_server().breaker, queue).hand_over(known.earlier_token, known.token)


def _become_copy(known: InstallationState, here: Fingerprint) -> InstallationState:
    """A new installation. What it has brought along lies still until `restore` or `disown`."""
    queues = {*known.inherited_queues, *checkpoints.queues(), *_set_rows_aside(here)}
    copy = InstallationState.new(here)._replace(
        inherited=tuple(dict.fromkeys([*known.inherited, *known.own_ids])),
        inherited_queues=tuple(sorted(queues)),
    )
    with transaction.atomic(tables.records_alias()):
        installations.change(known, copy)
        checkpoints.delete_all()
        # Its schedules start afresh, since it would take the original's ticks for missed ones.
        watermarks = tables.Watermark.objects.using(tables.records_alias())
        for queue in {*queues, *registry.queue_names()}:
            watermarks.filter(name__startswith=f"{checkpoints.full_name(queue)} ").delete()
    return copy


def inherited_prefix() -> str:
    """Under it an outbox has the rows that it has inherited, where no worker looks."""
    return f"inherited {get_config().prefix}"[:100]


def _set_rows_aside(here: Fingerprint) -> set[str]:
    """Returns their queues, also for rows that another process or an earlier try has set aside."""
    queues: set[str] = set()
    for alias in reconciliation.outboxes():
        rows = tables.OutboxRow.objects.using(alias)
        inherited = rows.filter(prefix=get_config().prefix).exclude(place=here.location)
        while page := list(inherited.values_list("pk", flat=True)[: paging.SIZE]):
            rows.filter(pk__in=page).update(prefix=inherited_prefix())
        aside = rows.filter(prefix=inherited_prefix()).order_by()
        queues.update(aside.values_list("queue", flat=True).distinct())
    return queues
