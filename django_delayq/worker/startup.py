"""What a worker checks and says before it takes a job."""

import time
from importlib import metadata

from django.core.checks import ERROR

from .. import registry
from ..broker import AccessDenied, Server, ServerInfo, Store, server_info
from ..checks import server_messages
from ..exceptions import BrokerError, BrokerUnavailable
from ..options import Options
from .logs import logger
from .outage import Outage
from .plan import Plan, WorkerError
from .status import StatusFile

_TASKS_SHOWN = 12


def banner(plan: Plan, server: Server) -> str:
    tasks = [
        _describe(declaration.options)
        for declaration in registry.declarations()
        if declaration.options.queue in plan.queues
    ]
    if len(tasks) > _TASKS_SHOWN and plan.verbosity < 2:
        tasks[_TASKS_SHOWN:] = [f"and {len(tasks) - _TASKS_SHOWN} more (-v2 lists all)"]
    processes = f"{plan.processes} process{'es' if plan.processes > 1 else ''}"
    lines = {
        "redis": f"{server.address}, prefix {server.config.prefix}",
        "queues": ", ".join(plan.queues),
        "running": f"{processes} of {plan.threads} threads and {plan.coroutines} coroutines",
        "tasks": f"\n{'':11}".join(tasks) or "none of their own: is the app in INSTALLED_APPS?",
    }
    title = f"django-delayq {_version()}".rstrip()
    return "\n".join([title, *(f"  {name:<9}{text}" for name, text in lines.items())])


def _describe(options: Options) -> str:
    return f"{options.name} ({options.schedule})" if options.schedule else options.name


def _version() -> str:
    try:
        return metadata.version("django-delayq")
    except metadata.PackageNotFoundError:
        return ""


def check_redis(plan: Plan, server: Server, status: StatusFile) -> None:
    """Wait for Redis, unless this is a burst, and refuse one that can never work."""
    outage = Outage("reach Redis")
    while True:
        status.back_in()
        try:
            _report(server_info(server))
            for queue in plan.queues:
                if Store(server, queue).stats().paused:
                    logger.warning(
                        "The queue %s is paused. Run `manage.py delayq resume %s`.", queue, queue
                    )
        except BrokerError as error:
            passing = isinstance(error, BrokerUnavailable) and not isinstance(error, AccessDenied)
            if plan.burst or not passing:
                raise WorkerError(str(error)) from error
            time.sleep(outage.failed(error))
        else:
            outage.over()
            return


def _report(info: ServerInfo) -> None:
    for message in server_messages(info):
        if message.is_silenced():
            continue
        if message.is_serious(ERROR):
            raise WorkerError(f"{message.msg} {message.hint}")
        logger.warning("(%s) %s %s", message.id, message.msg, message.hint)
