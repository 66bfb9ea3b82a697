"""The checks that a worker makes, and the banner that it prints, before it takes a job."""

import sys
import time
from collections.abc import Iterator
from importlib import metadata

from django.core.checks import ERROR

from ...broker import Position, QueueStore, Server, check_for_loss
from ...checks import check_node
from ...core import discovery, registry
from ...core.options import Options
from ...core.text import describe_error
from ...db import pairing
from ...db.audit import fingerprints
from ...engine import former_queues
from ...engine.recovery import inherited_jobs
from ...exceptions import AccessDenied, BrokerError, BrokerUnavailable, ForeignRedis
from ..runtime.config import LONG_WAIT, WorkerConfig, WorkerError
from ..runtime.db_connections import uses_database
from ..runtime.deadline import DeadlineCaller
from ..runtime.logs import logger
from ..runtime.service import Backoff
from .status_file import StatusFile

_TASKS_SHOWN = 12


def banner(config: WorkerConfig, server: Server) -> str:
    tasks = [
        _describe(declaration.options)
        for declaration in registry.listed()
        if declaration.options.queue in config.queues
        # A module that was skipped may have declared tasks before it failed.
        and declaration.function.__module__ in sys.modules
        # Under call_command(), this process may have tests' tasks, which its children do not.
        and (config.is_command or not discovery.is_test(declaration.function.__module__))
    ]
    if len(tasks) > _TASKS_SHOWN and config.verbosity < 2:
        tasks[_TASKS_SHOWN:] = [f"and {len(tasks) - _TASKS_SHOWN} more (-v2 lists all)"]
    processes = f"{config.processes} process{'es' if config.processes > 1 else ''}"
    lines = {
        "worker": config.name,
        "redis": f"{server.address}, prefix {server.config.prefix}",
        "queues": ", ".join(config.queues),
        "running": f"{processes} of {config.threads} threads and {config.coroutines} coroutines",
        "tasks": f"\n{'':11}".join(tasks) or "none of their own: is the app in INSTALLED_APPS?",
    }
    title = f"django-delayq {_version()}".rstrip()
    return "\n".join([title, *(f"  {name:<9}{text}" for name, text in lines.items())])


def log_skipped_modules() -> None:
    for name, error in discovery.skipped.items():
        logger.warning("%s cannot be imported, so the worker goes without it. %s", name, error)


def _describe(options: Options) -> str:
    return f"{options.name} ({options.schedule})" if options.schedule else options.name


def _version() -> str:
    try:
        return metadata.version("django-delayq")
    except metadata.PackageNotFoundError:
        return ""


def check_redis(config: WorkerConfig, server: Server, status: StatusFile) -> str:
    """Wait for Redis, unless this is a burst, and refuse one that can never work.

    Of a Cluster, one node is enough to begin with. Returns a queue whose node has answered.
    """
    backoff = Backoff("reach Redis")
    while True:
        reached: list[str] = []
        warnings: list[str] = []
        for queues in server.by_shard(config.queues):
            status.back_in()
            try:
                warnings += _warnings(server, queues)
                reached += queues
            except BrokerError as error:
                if not isinstance(error, BrokerUnavailable) or isinstance(error, AccessDenied):
                    raise WorkerError(str(error)) from error
                outage = error
        if reached:
            for warning in dict.fromkeys(warnings):
                logger.warning("%s", warning)
            backoff.reset()
            return reached[0]
        if config.burst or time.monotonic() >= config.stop_at:
            raise WorkerError(str(outage)) from outage
        time.sleep(backoff.failed(outage))


def pair(server: Server, queue: str, status: StatusFile) -> None:
    """Refuse a Redis that belongs to another database. During an outage, the check is put off."""

    def steps() -> Iterator[str | None]:
        pairing.require(may_move=True)
        yield inherited_jobs.reminder()
        for task, former in former_queues.of_all_tasks():
            if former not in registry.queue_names():
                yield (
                    f"{task} still has jobs in the queue {former}, which no worker serves. "
                    f'Give the task aliases=["{former}:{task}"] until they have run.'
                )

    caller = DeadlineCaller("delayq-pairing")
    status.back_in()
    try:
        try:
            if uses_database():
                # Start with a query that a healthy database answers at once.
                list(caller.call_with_deadline(read() for read in [fingerprints.read]))
                for reminder in filter(None, caller.call_with_deadline(steps(), timeout=LONG_WAIT)):
                    logger.warning("%s", reminder)
        except ForeignRedis:
            raise
        except Exception as error:
            logger.debug("Cannot pair the database with Redis yet. %s", describe_error(error))
        # Even without the database, Redis can refuse a worker by its settings.
        check_for_loss(server, queue, Position(), read_only=True)
    except ForeignRedis as refusal:
        raise WorkerError(str(refusal)) from refusal
    except BrokerError:
        pass


def _warnings(server: Server, queues: list[str]) -> list[str]:
    warnings = []
    for message in check_node(server, queues[0]):
        if message.is_silenced():
            continue
        if message.is_serious(ERROR):
            raise WorkerError(f"{message.msg} {message.hint}")
        warnings.append(f"({message.id}) {message.msg} {message.hint}")
    return warnings + [
        f"The queue {queue} is paused. Run `manage.py delayq resume {queue}`."
        for queue in queues
        if QueueStore(server, queue).stats().paused
    ]
