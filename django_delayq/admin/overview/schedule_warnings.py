"""The warnings that rows do not fire, for the overview and the list of schedules."""

from collections.abc import Iterable, Iterator

from django.utils.translation import gettext

from ...core import registry
from ...db import schedule_owners, schedules
from ...engine.schedules import stalls
from ..advice import Remedy
from .alerts import Alert


def find() -> list[Alert]:
    """All the warnings. Its queries grow with the number of tasks, and not of rows."""
    tasks = schedule_owners.if_migrated(lambda: list(schedules.distinct("task")), list[str]())
    if not tasks:
        return []
    alerts, found = list(of_missing_tasks(tasks)), stalls.find()
    # The rows of a missing task are among the broken ones.
    if found.broken and not alerts:
        problem = gettext("Some schedules are broken, and do not fire.")
        step = gettext("read the worker's log, which names each of them")
        alerts.append(Alert(problem, [Remedy(step)]))
    if found.await_restore:
        alerts.append(of_new_redis())
    else:
        alerts += [overdue(queue) for queue, lag in found.lag.items() if lag > stalls.OVERDUE]
    return [*alerts, *map(of_other_installation, found.stranded)]


def of_missing_tasks(tasks: Iterable[str]) -> Iterator[Alert]:
    for task in tasks:
        if not registry.find(task):
            problem = gettext("The task “%(task)s” is gone, so its schedules do not fire.")
            rename = Remedy(
                gettext("give the task its old name as an alias, if it was renamed"),
                f'aliases=["{task}"]',
            )
            step = gettext("delete its schedules, if it was removed")
            delete = Remedy(step, needs="delete_schedule", page="schedule", query={"task": task})
            yield Alert(problem % {"task": task}, [rename, delete])


def overdue(queue: str) -> Alert:
    problem = gettext("Schedules of the queue “%(name)s” are overdue.") % {"name": queue}
    step = gettext("check that a worker of this release serves the queue, and read its log")
    return Alert(problem, [Remedy(step)])


def of_new_redis() -> Alert:
    problem = gettext("Schedules do not fire, since this Redis was empty and has a new address.")
    step = gettext("let them fire into this Redis, if it replaces the one that they used")
    return Alert(problem, [Remedy(step, "manage.py delayq restore")])


def of_other_installation(owner: str) -> Alert:
    problem = gettext(
        "Some schedules belong to the installation %(id)s, so the workers here do not fire them."
    )
    step = gettext("adopt them, if they should fire here")
    return Alert(problem % {"id": owner}, [Remedy(step, f"manage.py delayq adopt {owner}")])
