"""Pairs the database with its Redis, so that no other database runs or changes its jobs.

Each process finds out once which installation it belongs to. It then sends that installation's
token with every write, and Redis refuses any other token.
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
from . import schedule_owners, sql, tables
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


class PairingDeferred(BrokerUnavailable):
    """The database has a new fingerprint, and only a call outside a transaction can pair it."""


@dataclass(slots=True)
class _State:
    """What this process has found out."""

    fingerprint: str = ""
    installation: InstallationState | None = None
    refusal: str = ""
    refused_at: float = -math.inf


_states: WeakKeyDictionary[Server, _State] = WeakKeyDictionary()


def _state() -> _State:
    server = get_server()
    return _states.get(server) or _states.setdefault(server, _State())


def require(*, may_move: bool = False) -> InstallationState | None:
    """Pair this process if it is not yet paired. Raises ForeignRedis, or an outage's error.

    Only workers and commands pass `may_move`, since confirming that a database moved takes seconds.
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
    """Make the next `require` check again, since Redis or the database may have been swapped."""
    _state().installation = None


def after_refusal() -> None:
    """Pair again after Redis refused a write. The write is retried unless this raises."""

    def pair_again() -> None:
        require()
        sql.in_savepoint(tables.records_alias(), _hand_over_from_earlier_token)

    forget()
    _unless_database_fails(partial(sql.outside_event_loop, pair_again))


def fingerprint() -> str:
    """The fingerprint for new outbox rows, by which a copy tells them from inherited ones."""
    return _state().fingerprint


def installation_id() -> str:
    """The owner of a new schedule. If that is not settled yet, a worker puts the id in later."""
    if paired := _state().installation:
        return paired.id
    if not installations.is_needed() or not installations.all_ids():
        return schedule_owners.UNNAMED
    here, known = fingerprints.read(), installations.read()
    return known.id if known and known.knows(here) else schedule_owners.at_place(here.location)


def before_writing() -> None:
    """Raise ConfigurationError if Redis is another database's, before an outbox row is written."""
    # The fix for that error is a new PREFIX, under which the row would never be sent.
    state = _state()
    if not state.fingerprint and installations.is_needed():
        check = partial(sql.in_savepoint, tables.records_alias(), _check_first_write)
        try:
            sql.outside_event_loop(check)
        except ForeignRedis as refusal:
            raise ConfigurationError(str(refusal)) from None
        # Sending the row will report which store is down.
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
    """Pair if possible. While the database is down, Redis checks only the caller's settings."""
    return _state().installation or _unless_database_fails(require)


def _unless_database_fails(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except BrokerError:
        raise
    # Not only the database's errors: a test case may forbid queries.
    except Exception:
        return None


def register_database(using: str, **kwargs: object) -> None:
    """Store the fingerprint after `migrate`, so that every later copy can be recognised."""
    with suppress(Exception):
        if using == tables.records_alias() and not _in_atomic() and installations.is_needed():
            _read_or_create(fingerprints.read())


def follow_database() -> None:
    """Store the database's new fingerprint after a failover. Workers call this regularly."""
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
    """Pair Redis with this database, whichever installation has it now."""
    if not installations.is_needed():
        return
    here, owners = fingerprints.read(), redis_owners.read()
    known = _read_or_create(here)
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
            # Rows that were written here while Redis refused this database were never applied.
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
    """Let workers restore into the Redis at this address automatically from now on."""
    while known := installations.read():
        with suppress(ConcurrentUpdate):
            installations.change(known, _with_address(known))
            return


def _read_or_create(here: Fingerprint) -> InstallationState:
    if known := installations.read():
        return known
    if originals := installations.originals(here):
        schedule_owners.leave_unnamed_to(originals[0])
    return installations.read_or_create(here)


def _in_atomic() -> bool:
    return connections[tables.records_alias()].in_atomic_block


def _pair(in_atomic: bool, may_move: bool) -> InstallationState | None:
    here = fingerprints.read()
    if in_atomic:
        return _pair_without_writing(here)
    while True:
        with suppress(ConcurrentUpdate):
            known = _read_or_create(here)
            if not known.knows(here):
                known = _move_or_copy(known, here, may_move)
            known = installations.change(known, _with_fingerprint(known, here))
            if get_server().full_address not in known.addresses:
                try:
                    known = _check_new_address(known)
                except BrokerUnavailable as error:
                    if isinstance(error, ForeignRedis) or not get_server().topology.is_sharded:
                        raise
                    # One dead node must not stop other nodes' queues. The next call retries.
                    _use_token(known)
                    return known
            _use_token(known)
            state = _state()
            state.installation, state.fingerprint, state.refusal = known, here.location, ""
            return known


def _pair_without_writing(here: Fingerprint) -> InstallationState | None:
    """Pair inside a transaction, whose rollback could undo a write that Redis relies on."""
    known = installations.read()
    if known and not known.knows(here):
        raise PairingDeferred(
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
    """Decide whether a database with a new fingerprint has moved or is a copy, and act on that."""
    owners = redis_owners.read_after_waking_workers()
    _refuse_other_installation(known, owners)
    ours = {
        queue: owner for queue, owner in owners.items() if redis_owners.is_ours(known, queue, owner)
    }
    if not ours and get_config().auto_restore:
        # It may still be a copy, so a new token keeps it out of the original's Redis.
        renewed = known._replace(token=installations.new_token(known.id), earlier_token="")
        return installations.change(known, _with_fingerprint(renewed, here))
    if not ours:
        return _become_copy(known, here)

    if not all(redis_owners.is_database_current(queue, owner) for queue, owner in ours.items()):
        reason = "It lacks what that database has done since."
    elif not known.places:
        # An earlier release stored no fingerprint, so assume that its workers use this database.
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
    """Check the Redis at a new address, and trust the address only if Redis lacks no job.

    An empty Redis would also take the schedules' ticks away from the usual one.
    """
    owners = redis_owners.read_after_waking_workers()
    _refuse_other_installation(known, owners)
    _use_token(known)
    _hand_over_from_earlier_token()
    # The doubt is stored, since Redis will have our token as soon as this process writes to it.
    doubt = installations.doubted_address()
    is_new = not any(redis_owners.is_ours(known, *each) for each in owners.items())
    # Until a worker has made a checkpoint, no Redis is the usual one.
    has_usual_redis = known.addresses and checkpoints.queues()
    if is_new and has_usual_redis and schedule_owners.has_any(known.own_ids):
        return installations.change(known, _with_address(known, doubt))
    if doubt in known.addresses or any(map(redis_owners.lacks_jobs, owners)):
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


def _with_address(known: InstallationState, address: str = "") -> InstallationState:
    addresses = tuple(dict.fromkeys([*known.addresses, address or get_server().full_address]))
    return known._replace(addresses=addresses[-_MAX_ADDRESSES:])


def _move(known: InstallationState, here: Fingerprint) -> InstallationState:
    moved = known._replace(token=installations.new_token(known.id), earlier_token=known.token)
    moved = installations.change(known, _with_fingerprint(moved, here))
    _hand_over_from_earlier_token()
    return moved


def _hand_over_from_earlier_token() -> None:
    """Give Redis the token of the last move, also if the move was cut short or Redis forgot it."""
    if (known := installations.read()) and known.earlier_token:
        for queue in redis_owners.read():
            Ownership(get_server().breaker, queue).hand_over(known.earlier_token, known.token)


def _become_copy(known: InstallationState, here: Fingerprint) -> InstallationState:
    """Start a new installation. Its inherited jobs do not run until `restore` or `disown`."""
    queues = {*known.inherited_queues, *checkpoints.queues(), *_set_rows_aside(here)}
    schedule_owners.leave_unnamed_to(known.id)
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
    """The prefix of an outbox's inherited rows, which no worker reads."""
    return f"inherited {get_config().prefix}"[:100]


def _set_rows_aside(here: Fingerprint) -> set[str]:
    """Move inherited rows under `inherited_prefix`, and return the queues of all rows there."""
    queues: set[str] = set()
    for alias in reconciliation.outboxes():
        rows = tables.OutboxRow.objects.using(alias)
        inherited = rows.filter(prefix=get_config().prefix).exclude(place=here.location)
        while page := list(inherited.values_list("pk", flat=True)[: paging.SIZE]):
            rows.filter(pk__in=page).update(prefix=inherited_prefix())
        aside = rows.filter(prefix=inherited_prefix()).order_by()
        queues.update(aside.values_list("queue", flat=True).distinct())
    return queues
