"""Registers Django's tasks, and derives the options of their jobs."""

import inspect
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, cast

from asgiref.sync import iscoroutinefunction
from django.apps import apps
from django.conf import settings
from django.utils import timezone

from ..core import registry, wrappers
from ..core.conf import DEFAULT_QUEUE, queue_name
from ..core.options import Options
from ..core.options.validators import VALIDATORS
from ..core.registry import Declaration
from ..core.time_values import When, to_seconds
from ..exceptions import ConfigurationError, InvalidOption
from . import running
from .aliases import Alias, all_aliases, choose_alias
from .framework import AnyTask, is_task
from .values import to_json_types


@dataclass(frozen=True, slots=True)
class _JobOptions(Options):
    """Adds the arguments of Django's using() that a TaskResult has to report back."""

    backend: str | None = None
    run_after: datetime | None = None

    def overrides(self) -> dict[str, Any]:
        overrides = Options.overrides(self)
        if self.backend:
            overrides["backend"] = self.backend
        if self.run_after:
            overrides["run_after"] = self.run_after.isoformat()
        return overrides


def discover(imports: Iterable[str]) -> None:
    """Declare the backend's queues, and the other backends' tasks in the discovered modules.

    Django never shows us those tasks in a worker, but using(backend=...) can send us their jobs.
    """
    # The cache may lack a backend whose module was half imported when a task was declared.
    all_aliases.cache_clear()
    for alias in all_aliases().values():
        registry.declare_queues(alias.queues)
    if not all_aliases():
        return
    roots = (*(f"{app.name}.tasks." for app in apps.get_app_configs()), *map("{}.".format, imports))
    for name, module in sys.modules.copy().items():
        if module and f"{name}.".startswith(roots):
            for task in filter(is_task, list(vars(module).values())):
                # The task may be valid for its own backend. Enqueueing it here raises the error.
                with suppress(ConfigurationError, InvalidOption):
                    declare(task)


def find(name: str) -> "AnyTask | None":
    declaration = registry.find(name)
    return cast(AnyTask, declaration.task) if declaration and is_task(declaration.task) else None


def declare(task: AnyTask) -> Declaration:
    """Registers a task. One declaration serves it and every copy that using() makes."""
    original = _original(task)
    if original.takes_context != task.takes_context:
        raise InvalidOption("it is declared both with and without takes_context. Keep one of them.")
    options = _task_options(original)
    known = registry.find(options.name)
    if known and known.task is original and known.options == options:
        return known
    signature, inner_signature = wrappers.signatures(original.func)
    declaration = Declaration(
        running.as_job_function(original),
        _without_context(original, signature),
        iscoroutinefunction(original.func),
        options,
        original,
        on_end=partial(running.send_finished, original),
        inner_signature=inner_signature and _without_context(original, inner_signature),
        normalize=to_json_types,
    )
    registry.register(declaration)
    return declaration


def job_options(task: AnyTask, declaration: Declaration, alias: Alias) -> Options:
    """A job's options. Those that differ from the declaration are stored with the job."""
    declared = declaration.options
    is_own_backend = alias.name == cast(AnyTask, declaration.task).backend
    chosen = set() if is_own_backend else {"retry", "timeout"}
    if task.priority != declared.priority:
        chosen.add("priority")
    run_after = run_after_of(task)
    options = _JobOptions(
        declared.name,
        queue=queue_name(task.queue_name, "queue_name"),
        when=When() if run_after is None else When.of(None, run_after),
        priority=int(task.priority),
        chosen=frozenset(chosen),
        backend=None if is_own_backend else alias.name,
        run_after=run_after,
        **alias.options,
    )
    if options.atomic != declared.atomic:
        raise InvalidOption(
            f"it runs with atomic={declared.atomic or False!r}, which the backend {alias.name!r} "
            f"cannot change for one job. Declare it with @task(backend={alias.name!r})."
        )
    return options


def run_after_of(task: AnyTask) -> datetime | None:
    """The task's `run_after` as a moment. A timedelta counts from now."""
    run_after: object = task.run_after
    if isinstance(run_after, timedelta):
        moment = datetime.now(UTC) + timedelta(seconds=to_seconds(run_after, "run_after"))
        return (
            moment
            if settings.USE_TZ
            else timezone.make_naive(moment, timezone.get_default_timezone())
        )
    if run_after is None or isinstance(run_after, datetime):
        return run_after
    raise InvalidOption(f"run_after must be a datetime or a timedelta, not {run_after!r}.")


def _without_context(task: AnyTask, signature: inspect.Signature) -> inspect.Signature:
    """The signature without the context parameter, which is not a job's argument."""
    parameters = list(signature.parameters.values())
    if task.takes_context and parameters and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return signature.replace(parameters=parameters)


def _original(task: AnyTask) -> AnyTask:
    """The task as `@task` made it, before any using(). During decoration, that is `task`."""
    in_module = getattr(sys.modules.get(task.func.__module__), task.name, None)
    for known in (find(task.module_path), in_module):
        if is_task(known) and cast(AnyTask, known).func is task.func:
            return cast(AnyTask, known)
    return task


def _task_options(task: AnyTask) -> Options:
    alias = choose_alias(task.backend)
    # Our workers must not serve a queue that belongs only to another backend.
    is_served = alias.name == task.backend or task.queue_name in alias.queues
    options = Options(
        VALIDATORS["name"](task.module_path),
        queue=queue_name(task.queue_name, "queue_name") if is_served else DEFAULT_QUEUE,
        priority=int(task.priority),
        **alias.options,
    )
    # Masking does not know which alias enqueued a job, so use the secrets of every alias.
    secrets = (other.options.get("secrets", ()) for other in all_aliases().values())
    return replace(options, secrets=options.secrets.union(*secrets))
