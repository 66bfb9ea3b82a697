"""The overview's warnings about one queue: its workers, its pause and its failing jobs."""

from collections import Counter
from collections.abc import Iterator

from django.utils.translation import gettext, ngettext

from ...broker import OTHER, TaskMetrics
from ...core import registry
from ...core.conf import get_config
from ...core.job import MALFORMED
from ...core.labels import span
from ...core.text import class_name
from ...engine.obstacles import Obstacle
from ...exceptions import UnknownTask
from ..advice import Remedy
from ..obstacles import check_workers, describe, start_worker
from .alerts import QUEUE_TABLE, Alert, QueueSnapshot

_TASKS_NAMED = 5
# A task is failing if its failures reach this share of its attempts.
_FAILING_SHARE = 0.1
_RECENT_MINUTES = 10
# Fewer recent failures than this count only while their jobs wait for a retry.
_LEAST_FAILURES = 5


def find(snapshot: QueueSnapshot) -> Iterator[Alert]:
    yield from _paused(snapshot)
    yield from _failing_tasks(snapshot)
    yield from _dead_letters(snapshot)
    if get_config().eager:
        return
    if not snapshot.is_declared:
        yield _undeclared(snapshot)
    yield from _behind(snapshot)
    yield from _removed_tasks(snapshot)
    yield from _tasks_unknown_to_workers(snapshot)
    yield from _dropped_events(snapshot)


def no_worker(snapshot: QueueSnapshot) -> Iterator[Alert]:
    """Reports a queue that has work, now or later, and no worker to take it."""
    stats = snapshot.stats
    has_jobs = any((stats.ready, stats.running, stats.scheduled, stats.waiting))
    has_work = has_jobs or registry.periodic(snapshot.queue)
    if not has_work or not snapshot.is_declared or snapshot.claiming:
        return
    # A worker that is stopping still finishes the jobs that it runs.
    is_due = stats.ready > 0 or (stats.running > 0 and not snapshot.alive)
    if snapshot.alive:
        problem = gettext("The queue “%(name)s” has work, and all its workers are stopping.")
    elif is_due:
        problem = gettext("The queue “%(name)s” has jobs that are due, and no worker.")
    else:
        problem = gettext("The queue “%(name)s” has work coming, and no worker.")
    remedies = [start_worker(snapshot.queue)]
    yield Alert(problem % {"name": snapshot.queue}, remedies, is_due and not stats.paused)


def _undeclared(snapshot: QueueSnapshot) -> Alert:
    problem = gettext("The queue “%(name)s” holds jobs, but is no longer declared.")
    declare = Remedy(gettext("declare the queue again if they are"), 'DELAYQ["QUEUES"]')
    is_urgent = snapshot.stats.ready + snapshot.stats.running > 0
    return Alert(problem % {"name": snapshot.queue}, [_remove(snapshot), declare], is_urgent)


def _remove(snapshot: QueueSnapshot, search: str = "") -> Remedy:
    step, query = gettext("remove the jobs if they are not needed"), {"queue": snapshot.queue}
    if search:
        query["q"] = search
    state = next((state for state, count in snapshot.depths.items() if count), "dead")
    if state == "dead":
        return Remedy(step, needs="discard", page="deadletterlist", query=query)
    return Remedy(step, needs="discard", page="joblist", query=query | {"state": state})


def _paused(snapshot: QueueSnapshot) -> Iterator[Alert]:
    if not snapshot.stats.paused:
        return
    problem, remedy = describe(Obstacle.PAUSED, snapshot.queue)
    yield Alert(problem, [remedy._replace(anchor=QUEUE_TABLE) if remedy.page else remedy])


def _behind(snapshot: QueueSnapshot) -> Iterator[Alert]:
    """Reports a lag that no other warning explains."""
    name, stats, config = snapshot.queue, snapshot.stats, get_config()
    if stats.paused or not snapshot.claiming:
        return
    has_rate = config.queues.get(name) is not None
    is_asleep = all(worker.is_resting for worker in snapshot.claiming)
    if is_asleep and stats.lag > config.lease and not has_rate:
        problem = gettext(
            "The queue “%(name)s” has jobs that are due, and no worker has woken up. "
            "Its idle workers may have been killed."
        )
        yield Alert(problem % {"name": name}, [start_worker(name)], is_urgent=True)
    elif snapshot.is_behind:
        problem = gettext("The queue “%(name)s” is behind: a due job has waited for %(time)s.")
        if has_rate:
            step = gettext("raise its rate limit, if its workers have room")
            remedy = Remedy(step, 'DELAYQ["QUEUES"]')
        else:
            remedy = start_worker(name)._replace(step=gettext("start another worker"))
        yield Alert(problem % {"name": name, "time": span(stats.lag)}, [check_workers(), remedy])


def _failing_tasks(snapshot: QueueSnapshot) -> Iterator[Alert]:
    """Judges each task by itself, since a busy task's successes would hide another's failures."""
    hour, recent = snapshot.last_hour.tasks, snapshot.last_hour.tasks_in_last(_RECENT_MINUTES)
    waiting, failing = _retries(snapshot, of_unknown_tasks=False), Counter[str]()
    for task in sorted({*waiting, *recent}):
        lately = recent.get(task, TaskMetrics())
        fails_now = lately.failed >= _LEAST_FAILURES and _is_much(lately.failed, lately.succeeded)
        if fails_now or _is_much(waiting[task], hour.get(task, TaskMetrics()).succeeded):
            failing[task] = waiting[task] + lately.failed
    for task, _ in failing.most_common(_TASKS_NAMED):
        yield _failing(snapshot.queue, task, waiting[task], recent.get(task, TaskMetrics()))
    if (more := len(failing) - _TASKS_NAMED) > 0:
        problem = ngettext(
            "%(n)d more task is failing in the queue “%(name)s”.",
            "%(n)d more tasks are failing in the queue “%(name)s”.",
            more,
        )
        yield Alert(problem % {"n": more, "name": snapshot.queue}, [_see_retries(snapshot.queue)])


def _is_much(failures: int, successes: int) -> bool:
    return failures > 0 and failures >= _FAILING_SHARE * (failures + successes)


def _failing(queue: str, task: str, waiting: int, recent: TaskMetrics) -> Alert:
    problem = gettext("Jobs of “%(task)s” are failing in the queue “%(name)s”.")
    sentences = [problem % {"task": task, "name": queue}]
    if recent.failed:
        text = gettext("In the last %(minutes)d minutes, %(n)d of %(all)d attempts failed.")
        attempts = recent.failed + recent.succeeded + recent.discarded
        sentences.append(text % {"minutes": _RECENT_MINUTES, "n": recent.failed, "all": attempts})
    remedies = [Remedy(gettext("look for the cause in the worker's log"))]
    if waiting:
        text = ngettext("%(n)d job waits for a retry.", "%(n)d jobs wait for a retry.", waiting)
        sentences.append(text % {"n": waiting})
        remedies.insert(0, _see_retries(queue, task))
    elif task != OTHER and registry.keeps_records():
        step = gettext("see the task's records")
        remedies.insert(0, Remedy(step, "", "view", "jobrecord", {"task": task}))
    is_urgent = max(waiting, recent.failed) >= _LEAST_FAILURES and not recent.succeeded
    return Alert(" ".join(sentences), remedies, is_urgent)


def _see_retries(queue: str, task: str = "") -> Remedy:
    query = {"state": "scheduled", "queue": queue} | ({"q": task} if task else {})
    return Remedy(gettext("see the jobs and their errors"), "", "view", "joblist", query)


def _retries(snapshot: QueueSnapshot, *, of_unknown_tasks: bool) -> Counter[str]:
    """Counts by task the jobs that failed, or else those that a worker had no task for."""
    found = Counter[str]()
    for category, count in snapshot.retries.items():
        task, _, error = category.partition(" ")
        if (error == class_name(UnknownTask)) == of_unknown_tasks:
            found[task] = count
    return found


def _dead_letters(snapshot: QueueSnapshot) -> Iterator[Alert]:
    if count := snapshot.stats.dead:
        problem = ngettext(
            "The queue “%(name)s” has %(n)d dead letter, a job that gave up.",
            "The queue “%(name)s” has %(n)d dead letters, jobs that gave up.",
            count,
        )
        query = {"queue": snapshot.queue}
        look = Remedy(gettext("see what failed"), "", "view", "deadletterlist", query)
        replay = Remedy(gettext("replay what should still run"), needs="replay")
        yield Alert(problem % {"name": snapshot.queue, "n": count}, [look, replay])


def _removed_tasks(snapshot: QueueSnapshot) -> Iterator[Alert]:
    tasks = snapshot.counts.tasks
    unknown = [task for task in tasks if task != MALFORMED and not registry.find(task)]
    for task in unknown[:_TASKS_NAMED]:
        problem = ngettext(
            "The queue “%(name)s” holds %(n)d job of “%(task)s”, a task that no longer exists.",
            "The queue “%(name)s” holds %(n)d jobs of “%(task)s”, a task that no longer exists.",
            tasks[task],
        ) % {"name": snapshot.queue, "n": tasks[task], "task": task}
        step = gettext("give the task that replaced it this option if they are")
        yield Alert(problem, [_remove(snapshot, task), Remedy(step, f'aliases=["{task}"]')])


def _tasks_unknown_to_workers(snapshot: QueueSnapshot) -> Iterator[Alert]:
    put_back = _retries(snapshot, of_unknown_tasks=True)
    for task in [task for task in put_back if registry.find(task)][:_TASKS_NAMED]:
        problem = ngettext(
            "A worker of “%(name)s” does not know the task “%(task)s”, and put %(n)d job back.",
            "A worker of “%(name)s” does not know the task “%(task)s”, and put %(n)d jobs back.",
            put_back[task],
        ) % {"name": snapshot.queue, "n": put_back[task], "task": task}
        step = gettext("restart the workers with this site's code, or list the task's module here")
        yield Alert(problem, [Remedy(step, 'DELAYQ["IMPORTS"]')], is_urgent=True)


def _dropped_events(snapshot: QueueSnapshot) -> Iterator[Alert]:
    if count := snapshot.stats.dropped_events:
        problem = ngettext(
            "The queue “%(name)s” has dropped %(n)d audit event, so a record is incomplete.",
            "The queue “%(name)s” has dropped %(n)d audit events, so some records are incomplete.",
            count,
        ) % {"name": snapshot.queue, "n": count}
        step = gettext("keep a worker running that can reach the database, or raise this setting")
        yield Alert(problem, [Remedy(step, 'DELAYQ["AUDIT_BACKLOG"]')])
