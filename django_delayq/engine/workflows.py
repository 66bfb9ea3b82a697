"""What is done to a workflow's run from outside: giving it its key, a message or a wake-up.

A run's job is the authority on whether it has ended, since Redis can end a job without its body:
by a death, an expiry or a prerequisite. So a row that is not `is_finished` is checked against it.
"""

import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..broker import QueueStore, Reschedule, Target, get_server
from ..core import codec, fields, hooks, ids, journal, runtime
from ..core.conf import get_config
from ..core.conversions import to_plain
from ..core.job import ENDED_STATES, State, StoredJob
from ..core.options import Options
from ..core.options.validators import key_text
from ..core.time_values import When
from ..db import tables, workflows
from ..db.audit.reader import recorded
from ..db.outbox import on_commit
from ..db.outbox.operations import Operation
from ..exceptions import BrokerError, DelayQError, InvalidOption, SerializationError
from . import lookup
from .submit import choose_database, submit

if TYPE_CHECKING:
    from ..models import WorkflowRun

_NAME = re.compile(r"[\w.:/-]{1,100}")
# A job that cannot be found this soon after its enqueue may still be on its way to Redis.
_ARRIVES_WITHIN_MILLIS = 60_000
_WAKES_WITHIN_MILLIS = 30_000
_SWEPT_AT_ONCE = 500


def require_database(database: str | None = None) -> str:
    """The alias of the runs' database. Raises unless the caller's transaction, if any, is on it."""
    home = tables.records_alias()
    is_home = database is None and on_commit.is_open(home)
    callers = choose_database(home if is_home else database)
    if callers != home and (database or on_commit.is_open(callers)):
        raise DelayQError(
            f"Workflows are kept in the database {home!r}, so this call cannot commit with "
            f"{callers!r}. Have your routers choose {callers!r} for the app django_delayq."
        )
    return choose_database(home)


def message_name(name: object) -> str:
    name = to_plain(name)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidOption(
            "a message's name is up to 100 letters, digits and . : / - _, such as "
            f"'invoice.paid', not {name!r:.120}."
        )
    return name


def key_digests(options: Options, key: str) -> list[str]:
    """What stands for a key in the runs' rows: under the workflow's name, and its earlier ones."""
    # Eager mode cannot see a database's real runs, and must not take their keys.
    space = "" if get_config().eager else get_config().prefix
    return [journal.digest(space, name, key) for name in options.names]


def take_key(job_id: str, digests: Sequence[str]) -> str:
    """Give the run the key unless another has it, and return the holder's id. Needs `writing()`."""
    while True:
        # Insert first: it waits for a start with the same key that has yet to commit.
        if workflows.add_run(job_id, digests[0]) and len(digests) == 1:
            return job_id
        found = workflows.lock_holders(digests)
        for other in (each for each in found if each != job_id):
            if not _has_ended(other, _find(other)):
                workflows.runs().filter(pk=job_id, held_key=digests[0]).delete()
                return other
            workflows.runs().filter(pk=other).update(held_key=None)
        # A replayed run has a row already.
        if job_id in found or workflows.runs().filter(pk=job_id).update(held_key=digests[0]):
            return job_id


def send(
    name: object,
    value: object,
    sender_id: object,
    *,
    job_id: str = "",
    keys: Collection[str] = (),
    user: str = "",
) -> bool:
    """Give a message to the run with this id, or to the one that holds a key's digest."""
    message = tables.WorkflowMessage(name=message_name(name), user=user, sent=_now())
    if sender_id is not None:
        message.sender_id = journal.digest(_id_text(sender_id))
    try:
        message.value = codec.encode(value, get_config().max_payload).decode()
    except codec.EncodeError as error:
        raise SerializationError(f"The value of the message {name!r} {error}") from None
    require_database()
    with runtime.sending(), hooks.around_send(message.name) as call, workflows.writing():
        run = _lock_by_id(job_id) if job_id else _lock_by_key(keys)
        call.job_id = run.pk if run else None
        if _is_repeat(message.sender_id, job_id, keys):
            call.is_accepted = True
            return True
        if run is None or run.is_finished or run.is_forgotten or message.name in run.closed.split():
            return False
        if run.message_count >= journal.MAX_MESSAGES:
            raise DelayQError(f"A run takes {journal.MAX_MESSAGES:,} messages, and {run} has them.")
        message.job_id, run.message_count = run.pk, run.message_count + 1
        message.save(force_insert=True, using=tables.records_alias())
        run.save(update_fields=["message_count"])
        if message.name in run.awaited.split():
            wake(run.pk)
        call.is_accepted = True
    return True


def wake(job_id: str) -> None:
    """Have the run's body called again once this transaction commits."""
    workflows.runs().filter(pk=job_id).update(woken_at=_now())
    queue, _, token = job_id.rpartition(".")
    submit([Operation(queue, Reschedule(Target(token), When()))], tables.records_alias())


def repeat_wakes() -> bool:
    """Wake the runs that are still asleep long after their wake-up. Returns if there may be more.

    A wake-up is lost if the first release delivers it while the run is on its way to sleep, or if
    the database has no outbox and the sender dies.
    """
    overdue = workflows.runs().filter(woken_at__lt=_now() - _WAKES_WITHIN_MILLIS)
    found = list(overdue.order_by("woken_at").values_list("pk", flat=True)[:_SWEPT_AT_ONCE])
    for job_id in found:
        job = _find(job_id)
        is_asleep = job and job.state is State.WAITING and job.due > _now()
        again = None if _has_ended(job_id, job) else _now()
        with workflows.writing():
            if overdue.filter(pk=job_id).update(woken_at=again) and is_asleep:
                wake(job_id)
    return len(found) == _SWEPT_AT_ONCE


def _lock_by_id(job_id: str) -> "WorkflowRun | None":
    job = _find(job_id)
    if _has_ended(job_id, job) or not (job or workflows.read_run(job_id)):
        return None
    if job and not job.has(fields.WORKFLOW):
        raise DelayQError(f"{job.task} is not a workflow, so its job cannot receive a message.")
    return workflows.lock(job_id)


def _lock_by_key(keys: Collection[str]) -> "WorkflowRun | None":
    run = workflows.runs().select_for_update().filter(held_key__in=keys).first()
    return None if run is None or _has_ended(run.pk, _find(run.pk)) else run


def _is_repeat(sender_id: str | None, job_id: str, keys: Collection[str]) -> bool:
    """Whether the id was accepted before, by this run or by an earlier one with the key."""
    if sender_id is None:
        return False
    with_key = workflows.runs().filter(key__in=keys).exclude(key="").values("pk")
    sent = workflows.messages().filter(job_id__in=[job_id] if job_id else with_key)
    return sent.filter(sender_id=sender_id).exists()


def _id_text(sender_id: object) -> str:
    try:
        return key_text(sender_id)
    except InvalidOption as error:
        raise InvalidOption(f"a message's id follows the rules of a key: {error}") from None


def _find(job_id: str) -> StoredJob | None:
    """The run's job. It does not wait for a Redis that is down, and then trusts the record."""
    queue, _, token = job_id.rpartition(".")
    server = get_server()
    with suppress(BrokerError):
        in_redis = QueueStore(server, queue, server.breaker).lookup(Target(token))
        return in_redis or lookup.by_token(queue, token)
    return recorded(queue, token) or lookup.unsent(queue, token)


def _has_ended(job_id: str, job: StoredJob | None) -> bool:
    if job is None and get_config().eager:
        return True  # It was lost with an earlier process.
    if job is None:
        return ids.created_millis(job_id.rpartition(".")[2]) < _now() - _ARRIVES_WITHIN_MILLIS
    return job.state in ENDED_STATES


def _now() -> int:
    return time.time_ns() // 1_000_000
