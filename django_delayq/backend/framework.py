"""Django's Tasks framework or its backport, under one set of names.

Both read TASKS and load the same class, which can answer in the types of only one. A project that
has both says which by listing the backport in INSTALLED_APPS, as its instructions ask.
"""

import importlib
import importlib.util
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeAlias

from django.conf import settings

from ..core import discovery

__all__ = [
    "AnyResult",
    "AnyTask",
    "BaseTaskBackend",
    "InvalidTask",
    "Task",
    "TaskContext",
    "TaskError",
    "TaskResult",
    "TaskResultDoesNotExist",
    "TaskResultStatus",
    "is_task",
    "normalize_json",
    "signals",
    "unvalidated_copy",
]

_DJANGO, _BACKPORT = "django.tasks", "django_tasks"


def _choose() -> str:
    is_listed = any(app.partition(".")[0] == _BACKPORT for app in settings.INSTALLED_APPS)
    for name in (_BACKPORT, _DJANGO) if is_listed else (_DJANGO, _BACKPORT):
        if importlib.util.find_spec(name):
            return name
    raise ImportError(
        "DelayQBackend needs django.tasks, which came with Django 6.0. On Django 5.2, install its "
        'backport: pip install "django-tasks>=0.12", or the extra "tasks" of django-delayq.'
    )


discovery.task_packages.add(_choose())

if TYPE_CHECKING or _choose() == _DJANGO:
    from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.base import TaskError
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
    from django.utils.json import normalize_json
else:
    from django_tasks import BaseTaskBackend, TaskContext, TaskResult, TaskResultStatus, signals
    from django_tasks.base import Task, TaskError
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.exceptions import TaskResultDoesNotExist
    from django_tasks.utils import normalize_json

    # Register the backport's system checks, in case it is not in INSTALLED_APPS.
    importlib.import_module("django_tasks.checks")

# These are strings, because the classes are generic only in their type stubs.
AnyTask: TypeAlias = "Task[..., Any]"
AnyResult: TypeAlias = "TaskResult[..., Any]"


def is_task(value: object) -> bool:
    """Whether `value` is a Task of either package. isinstance() would evaluate a lazy object."""
    bases = {(base.__module__, base.__name__) for base in type(value).__mro__}
    return not bases.isdisjoint((f"{package}.base", "Task") for package in (_DJANGO, _BACKPORT))


def unvalidated_copy(task: AnyTask, **changes: object) -> AnyTask:
    """Like dataclasses.replace(), but without asking the backend to validate the copy."""
    copy = object.__new__(type(task))
    for name, value in ({f.name: getattr(task, f.name) for f in fields(task)} | changes).items():
        object.__setattr__(copy, name, value)
    return copy
