"""Translates the options of Celery's `apply_async()`, and names our counterparts of the others."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from ...exceptions import InvalidOption
from ..text import suggest
from ..time_values import to_seconds

_APPLY_ASYNC = ("args", "kwargs", "countdown", "eta", "queue", "expires", "priority")


def _by_name(table: Mapping[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in table.items() for name in names.split()}


_OPTIONS = _by_name(
    {
        "bind": "Remove it and the self parameter, and call current_job() in the task.",
        "base": "Put a decorator under @delayed_task, or use on_dead=, signals or a context hook.",
        "max_retries": "Use retry=3, or retry=Retry(3, ...).",
        "autoretry_for": "Use retry=Retry(3, on=(OSError,)).",
        "dont_autoretry_for": "Use expected=(errors), or raise Fatal.",
        "default_retry_delay": "Use retry=Retry(3, delays=[180]).",
        "retry_backoff retry_backoff_max retry_jitter retry_kwargs": (
            "Use retry=Retry(3, backoff=1, cap=600, jitter=True)."
        ),
        "retry_policy": "Remove it: while Redis is down, the job waits in the outbox.",
        "throws": "Use @delayed_task(expected=(errors)).",
        "acks_late acks_on_failure_or_timeout reject_on_worker_lost": (
            "Remove it: a job is always acknowledged when it ends, and runs again if its worker "
            "dies."
        ),
        "time_limit soft_time_limit": "Use timeout=, which raises JobTimeout in the task.",
        "ignore_result store_errors_even_if_ignored": "Remove it, or use keep_result=0.",
        "track_started send_events trail typing add_to_parent shared lazy": (
            "Remove it: there is no need for it here."
        ),
        "link link_success chain chord on_success": (
            "Enqueue the next task with using(after=job)."
        ),
        "link_error on_failure": (
            'Use @delayed_task(on_dead=task), or using(after=job, when="failed").'
        ),
        "after_return": 'Enqueue the next task with using(after=job, when="finished").',
        "before_start on_retry": "Connect a receiver from django_delayq.signals.",
        "task_id": "Use using(key=...) and by_key(), or store the id of the job that is returned.",
        "countdown": "Use delay=.",
        "eta": "Use using(at=...).",
        "run_every schedule interval crontab": (
            "Use every= or cron=: on the task, or with using(key=...).repeat() for a schedule in "
            "the database."
        ),
        "clocked one_off": "Use using(at=...).enqueue(), which runs once.",
        "solar": "Have the task enqueue its next run, with using(at=...).",
        "start_time last_run_at": "Call count_from() on the schedule that repeat() returns.",
        "enabled": "Call pause() on the schedule that repeat() returns.",
        "expire_seconds": "Use expires=.",
        "routing_key exchange": "Use queue=.",
        "headers": "Pass an argument, or carry the value with a context hook.",
        "serializer compression pydantic": (
            "Remove it: arguments are JSON, and register_type() adds a type."
        ),
        "argsrepr kwargsrepr": "Use @delayed_task(secrets=[...]) to mask arguments.",
        "shadow": "Use @delayed_task(name=...).",
        "connection producer publisher": "Remove it: the DELAYQ setting says which Redis to use.",
    }
)

ATTRIBUTES = _by_name(
    {
        "s si signature subtask": (
            "To chain tasks, use second.using(after=first.enqueue(...)).enqueue(...)."
        ),
        "apply run": "Call the task itself, as task(...).",
        "retry": "Use raise RetryAfter(seconds, spend=True), or let the error propagate.",
        "request": "Use current_job(), which has the id and the attempt.",
        "update_state": "Use current_job().progress().",
        "AsyncResult": "Use get_job(id).",
        "map starmap chunks": "Use enqueue_many().",
        "delay_on_commit apply_async_on_commit": (
            "Use delay() or apply_async(): a job always commits with the transaction."
        ),
    }
)


def advice(option: str) -> str | None:
    """What to do instead of using an option of Celery's, or None if it is not one."""
    return f"It is Celery's. {_OPTIONS[option]}" if option in _OPTIONS else None


def advice_for_apply_async(option: str, is_job_option: bool) -> str:
    if option == "retry":
        return (
            "Celery's is about reaching the broker, which the outbox handles. For the job's own "
            "retries, call using(retry=...).enqueue()."
        )
    if is_job_option:
        return f"Call using({option}=...).enqueue() instead."
    return advice(option) or suggest(option, _APPLY_ASYNC)


def job_options(
    countdown: object, eta: object, queue: object, expires: object, priority: object
) -> dict[str, Any]:
    """The options of `using()` that these stand for, where None is "not given"."""
    if countdown is not None and eta is not None:
        raise InvalidOption("countdown and eta were both given. Pass one of them.")
    delay = None if countdown is None else to_seconds(countdown, "countdown")
    at, expires = _moment(eta), _moment(expires)
    given = {"delay": delay, "at": at, "queue": queue, "expires": expires, "priority": priority}
    return {name: value for name, value in given.items() if value is not None}


def _moment(value: object) -> object:
    """Celery also takes a datetime as ISO 8601 text."""
    if isinstance(value, str) and "-" in value:
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    return value
