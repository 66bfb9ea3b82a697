"""Pairs the database with its Redis, so that no copy or stranger runs or changes its jobs.

Each process finds out once which installation it belongs to. From then on it shows Redis that
installation's token with every write, and Redis refuses any other.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from django.db import connections, transaction

from . import queries, registry, tables
from .audit import checkpoints, fingerprints, installations, losses, reconciling
from .audit.checkpoints import Overtaken
from .audit.fingerprints import Fingerprint
from .audit.installations import Installation
from .broker import Owner, Ownership, Position, Server, compare, get_server
from .conf import get_config
from .exceptions import BrokerError, BrokerUnavailable, ConfigurationError, ForeignRedis

# How long another installation's workers get to show that they are at work.
_ANSWER_WITHIN = 3
_ASK_AGAIN_AFTER = 2
_PAGE = 500
_TAKE_OVER = "If this database is meant to have them, run `manage.py delayq takeover`."

Owners = Mapping[str, Owner]


@dataclass(slots=True)
class _State:
    """What this process has found out."""

    place: str = ""
    installation: Installation | None = None
    refusal: str = ""
    refused_at: float = -math.inf


_states: WeakKeyDictionary[Server, _State] = WeakKeyDictionary()


def _state() -> _State:
    return _states.setdefault(get_server(), _State())


def require(*, may_move: bool = False) -> Installation | None:
    """Raises ForeignRedis, or the error of a store that cannot be asked.

    Only workers and commands `may_move`, since finding out that a database has moved takes seconds.
    """
    state = _state()
    if state.installation or not installations.is_needed():
        return state.installation
    if not may_move and time.monotonic() < state.refused_at + _ASK_AGAIN_AFTER:
        raise ForeignRedis(state.refusal)
    try:
        return queries.harmlessly(tables.records_alias(), partial(_pair, _in_atomic(), may_move))
    except ForeignRedis as refusal:
        state.refusal, state.refused_at = str(refusal), time.monotonic()
        raise


def forget() -> None:
    """For a sign that either store may have been swapped."""
    _state().installation = None


def after_refusal() -> None:
    """Redis has refused a write. It is tried once more, unless this raises ForeignRedis."""
    forget()
    if queries.off_the_loop(before_sending):
        queries.off_the_loop(_hand_over_from_earlier_token)


def place() -> str:
    """The fingerprint that new outbox rows carry, by which a copy tells its own from the others."""
    return _state().place


def before_writing() -> None:
    """A stranger's call raises, since the new PREFIX that it needs would leave its row behind."""
    state = _state()
    if not state.place and installations.is_needed():
        try:
            queries.harmlessly(tables.records_alias(), _introduce_caller)
        except ForeignRedis as refusal:
            raise ConfigurationError(str(refusal)) from None
        # Whoever sends the row will say which store is in trouble.
        except Exception:
            return


def _introduce_caller() -> None:
    here, known = fingerprints.read(), installations.read()
    if not known or get_server().address not in known.addresses:
        try:
            _refuse_stranger(known, _owners())
        except ForeignRedis:
            raise
        except (BrokerUnavailable, Overtaken):
            pass
    _state().place = here.place


def before_sending() -> Installation | None:
    """While the records cannot be read, Redis alone judges a caller, by its settings."""
    try:
        return require()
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
    """For a worker, now and then. Its settings still lead to its database after a failover."""
    if not (paired := require(may_move=True)):
        return
    here, known = fingerprints.read(), installations.read()
    if known and known.token == paired.token:
        with suppress(Overtaken):
            _state().installation = installations.change(known, _seen_at(known, here))
    else:
        forget()
        require(may_move=True)


def take_over() -> None:
    """Make Redis this database's, whoever has it."""
    if not installations.is_needed():
        return
    here, owners = fingerprints.read(), _owners()
    known = installations.read_or_create(here)
    related = {
        queue
        for queue, owner in owners.items()
        if owner.token.startswith(known.id) or _is_ours(known, queue, owner)
    }
    if not known.knows(here) and not related:
        known = _become_copy(known, here)
    for queue in related:
        standing, stored = checkpoints.read(queue), owners[queue].stored
        if reconciling.has_gone_back(standing, stored):
            # What was accepted here while Redis refused it has never been applied.
            reconciling.reconcile(standing, stored, unsent_from=here.place)
    known = _move(known, here)
    for queue, owner in owners.items():
        is_foreign = queue not in related and owner.stored != Position()
        Ownership(get_server(), queue).hand_over(owner.token, known.token, new_epoch=is_foreign)
        if is_foreign:
            reconciling.record_live_jobs(queue)
    forget()
    require(may_move=True)
    trust_redis()


def trust_redis() -> None:
    """From now on, workers restore into the Redis at this address unasked."""
    while known := installations.read():
        with suppress(Overtaken):
            installations.change(known, _with_address(known))
            return


def _in_atomic() -> bool:
    return connections[tables.records_alias()].in_atomic_block


def _pair(in_atomic: bool, may_move: bool) -> Installation | None:
    here = fingerprints.read()
    if in_atomic:
        return _pair_without_writing(here)
    while True:
        with suppress(Overtaken):
            known = installations.read_or_create(here)
            if not known.knows(here):
                known = _decide(known, here, may_move)
            known = installations.change(known, _seen_at(known, here))
            if get_server().address not in known.addresses:
                known = _meet_redis(known)
            _show(known)
            state = _state()
            state.installation, state.place, state.refusal = known, here.place, ""
            return known


def _pair_without_writing(here: Fingerprint) -> Installation | None:
    """A transaction might roll back what Redis has been told."""
    known = installations.read()
    if known and not known.knows(here):
        raise BrokerUnavailable(
            "The database has moved or is a copy, which cannot be settled inside a transaction."
        )
    if known and get_server().address in known.addresses:
        _show(known)
        _state().installation = known
    return known


def _show(known: Installation) -> None:
    get_server().identity.token = known.token


def _decide(known: Installation, here: Fingerprint, may_move: bool) -> Installation:
    """The fingerprint is new, so the database has moved or is a copy."""
    owners = _owners_once_settled(known)
    _refuse_stranger(known, owners)
    ours = {queue: owner for queue, owner in owners.items() if _is_ours(known, queue, owner)}
    if not ours:
        return _move(known, here) if get_config().auto_restore else _become_copy(known, here)

    if not all(_is_current(queue, owner) for queue, owner in ours.items()):
        doubt = "It lacks what that database has done since."
    elif not known.places:
        # The earlier release's workers are at work on this very database, for all that is known.
        return known
    elif not may_move:
        doubt = "If the database has moved here, its first worker settles that."
    elif _is_anyone_at_work(ours):
        doubt = "That database's workers are still at work. After a move, stop them first."
    else:
        return _move(known, here)
    if installations.read() != known:
        raise Overtaken
    raise ForeignRedis(
        f"The jobs in Redis at {get_server().address} belong to a database of which this one may "
        f'be a copy. {doubt} Give a copy a Redis or a DELAYQ["PREFIX"] of its own. {_TAKE_OVER}'
    )


def _meet_redis(known: Installation) -> Installation:
    """Its address is new. That is trusted only if no job is missing from it."""
    owners = _owners() if known.addresses else _owners_once_settled(known)
    _refuse_stranger(known, owners)
    _show(known)
    if any(map(_lacks_jobs, owners)):
        return known
    return installations.change(known, _with_address(known))


def _lacks_jobs(queue: str) -> bool:
    standing = checkpoints.read(queue)
    lineage = compare(get_server().breaker, queue, standing.position, only_look=True)
    return standing.has_lost_jobs or any(losses.each_revealed(standing, lineage))


def _refuse_stranger(known: Installation | None, owners: Owners) -> None:
    for queue, owner in owners.items():
        # An earlier release leaves no token, but a position shows that it has a database.
        is_taken = owner.token or owner.stored.entry != Position().entry
        is_trusted = not owner.token and known and get_server().address in known.addresses
        if is_taken and not is_trusted and not _is_ours(known, queue, owner):
            if installations.read() != known:
                raise Overtaken
            raise get_server().foreign()


def _is_ours(known: Installation | None, queue: str, owner: Owner) -> bool:
    if owner.token:
        return known is not None and owner.token in (known.token, known.earlier_token)
    standing = checkpoints.read(queue)
    return standing.exists and standing.position.epoch == owner.stored.epoch


def _is_current(queue: str, owner: Owner) -> bool:
    """Whether the database has all that Redis has heard from the one that it works with."""
    standing = checkpoints.read(queue)
    if standing.exists and not standing.position.follows(owner.stored):
        return False
    if not standing.exists and owner.stored.entry != Position().entry:
        return False
    if not owner.last_delivery:
        return True
    token, group, alias = owner.last_delivery.split(" ", 2)
    rows = tables.OutboxRow.objects.using(alias).filter(group=group, token=token)
    # The row is gone if its events have just been stored.
    return (alias in connections and rows.exists()) or (
        checkpoints.read(queue).position.entry != owner.stored.entry
    )


def _owners() -> dict[str, Owner]:
    queues = sorted({*registry.queue_names(), *checkpoints.queues()})
    return {queue: Ownership(get_server().breaker, queue).look() for queue in queues}


def _owners_once_settled(known: Installation) -> dict[str, Owner]:
    """A Redis that is empty may just have been flushed under the workers of its owner."""

    def is_in_use() -> bool:
        return any(owner.stored != Position() for owner in _owners().values())

    owners = _owners()
    if any(owner.token or owner.stored != Position() for owner in owners.values()):
        return owners
    if any([Ownership(get_server().breaker, queue).ask().listeners for queue in owners]):  # noqa: C419
        _wait_until(is_in_use)
    return _owners()


def _is_anyone_at_work(owners: Owners) -> bool:
    asked = [Ownership(get_server(), queue) for queue, owner in owners.items() if owner.token]
    for ownership in asked:
        ownership.ask()
    return _wait_until(lambda: not all(ownership.look().is_unanswered for ownership in asked))


def _wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _ANSWER_WITHIN
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return holds


def _seen_at(known: Installation, here: Fingerprint) -> Installation:
    if here.place in known.places:
        return known._replace(instance=here.instance)
    others = known.places if here.instance == known.instance else ()
    return known._replace(places=(*others, here.place), instance=here.instance)


def _with_address(known: Installation) -> Installation:
    return known._replace(addresses=tuple(dict.fromkeys([*known.addresses, get_server().address])))


def _move(known: Installation, here: Fingerprint) -> Installation:
    moved = known._replace(token=installations.new_token(known.id), earlier_token=known.token)
    moved = installations.change(known, _seen_at(moved, here))
    _hand_over_from_earlier_token()
    return moved


def _hand_over_from_earlier_token() -> None:
    """Also after a move that was cut short, and for a Redis that has lost its last writes."""
    if (known := installations.read()) and known.earlier_token:
        for queue in _owners():
            Ownership(get_server().breaker, queue).hand_over(known.earlier_token, known.token)


def _become_copy(known: Installation, here: Fingerprint) -> Installation:
    """A new installation. What it has brought along lies still until `restore` or `disown`."""
    queues = {*known.inherited_queues, *checkpoints.queues(), *_set_rows_aside(here)}
    copy = Installation.new(here)._replace(
        inherited=tuple(dict.fromkeys([*known.inherited, *known.own_ids])),
        inherited_queues=tuple(sorted(queues)),
    )
    with transaction.atomic(tables.records_alias()):
        installations.change(known, copy)
        checkpoints.delete_all()
    return copy


def inherited_prefix() -> str:
    """Under it an outbox has the rows that it has inherited, where no worker looks."""
    return f"inherited {get_config().prefix}"[:100]


def _set_rows_aside(here: Fingerprint) -> set[str]:
    """Returns their queues."""
    queues: set[str] = set()
    for alias in reconciling.outboxes():
        rows = tables.OutboxRow.objects.using(alias)
        inherited = rows.filter(prefix=get_config().prefix).exclude(place=here.place)
        while page := dict(inherited.values_list("pk", "queue")[:_PAGE]):
            rows.filter(pk__in=page).update(prefix=inherited_prefix())
            queues.update(page.values())
    return queues
