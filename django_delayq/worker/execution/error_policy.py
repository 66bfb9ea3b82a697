"""Decides what a task's exception does to its job: a retry, a postponement or an end."""

import time
from datetime import datetime
from enum import IntEnum, auto
from typing import NamedTuple

from django.db import Error
from django.utils.http import parse_http_date_safe

from ...core import exception_groups, fields
from ...core.job import StoredJob
from ...core.options import Options
from ...core.options.retry import Retry, postponement
from ...core.time_values import to_millis, to_seconds
from ...exceptions import Fatal, InvalidOption, RetryAfter
from .conflicts import is_from_our_query

# Past this many, a RetryAfter spends a retry like any other error.
MAX_POSTPONEMENTS = 100


class Action(IntEnum):
    """What an error calls for, mildest first. The gravest member decides for a group."""

    DISCARD = auto()
    POSTPONE = auto()
    RETRY_ON_REQUEST = auto()
    RETRY = auto()
    GIVE_UP = auto()


class Decision(NamedTuple):
    action: Action
    cause: BaseException  # the one error that the job's failure is stored and logged as
    delay: float = 0
    hold: float = 0  # for how many seconds the job's whole group waits


def decide(job: StoredJob, error: BaseException, options: Options) -> Decision:
    """Judge an error, or each member of a group, whether or not the job has a retry left."""
    decisions = [_decide_member(job, path, options) for path in exception_groups.paths(error)]
    gravest = max(decisions, key=lambda decision: decision.action)
    return gravest._replace(
        delay=max(decision.delay for decision in decisions),
        hold=max(decision.hold for decision in decisions),
    )


def _decide_member(job: StoredJob, path: tuple[BaseException, ...], options: Options) -> Decision:
    """`path` is the error after its enclosing groups, whose own classes an option may name."""
    error, postponements = path[-1], job.number(fields.POSTPONEMENTS)
    if postponements < MAX_POSTPONEMENTS and isinstance(error, Error) and is_from_our_query(error):
        return Decision(Action.POSTPONE, error, postponement(postponements))
    if isinstance(error, RetryAfter):
        return _decide_request(job, error, options.retry)
    if isinstance(error, Fatal):
        # A broad class such as Exception must not swallow a request for a dead letter.
        expected = tuple(cls for cls in options.expected if issubclass(cls, Fatal))
        return Decision(Action.DISCARD if isinstance(error, expected) else Action.GIVE_UP, error)
    if any(isinstance(each, options.expected) for each in path):
        return Decision(Action.DISCARD, error)
    return _decide_failure(job, path, options.retry)


def _decide_failure(job: StoredJob, path: tuple[BaseException, ...], retry: Retry) -> Decision:
    action = Action.RETRY if any(map(retry.covers, path)) else Action.GIVE_UP
    return Decision(action, path[-1], retry.delay(job.number(fields.FAILURES) + 1))


def _decide_request(job: StoredJob, request: RetryAfter, retry: Retry) -> Decision:
    try:
        delay = max(0, _seconds_of(getattr(request, "delay", None)))
        hold = delay if _holds_group(request) else 0
    except InvalidOption as invalid:
        invalid.__cause__ = request
        return _decide_failure(job, (invalid.with_traceback(None),), retry)
    if request.spend:
        return Decision(Action.RETRY_ON_REQUEST, _cause_of(request), delay, hold)
    if job.number(fields.POSTPONEMENTS) < MAX_POSTPONEMENTS:
        return Decision(Action.POSTPONE, request, delay, hold)
    note = f"The job has used up its {MAX_POSTPONEMENTS} free postponements."
    # Tracing asks for the decision too.
    if note not in getattr(request, "__notes__", ()):
        request.add_note(note)
    return Decision(Action.RETRY, _cause_of(request), delay, hold)


def _seconds_of(delay: object) -> float:
    """Convert a RetryAfter's delay. Like the HTTP header, it is a duration or a moment."""
    name = "RetryAfter's delay"
    if isinstance(delay, datetime):
        delay = to_millis(delay, name) / 1000 - time.time()
    elif isinstance(delay, str) and (moment := parse_http_date_safe(delay.strip())) is not None:
        delay = moment - time.time()
    return to_seconds(delay, name)


def _holds_group(request: RetryAfter) -> bool:
    if not isinstance(request.group, bool):
        raise InvalidOption(
            f"RetryAfter's group must be True or False, not a {type(request.group).__name__}. "
            "True holds the group that the job was given with using(group=...)."
        )
    return request.group


def _cause_of(request: RetryAfter) -> BaseException:
    """The error that the task was handling when it asked for a retry, or else the request."""
    earlier = request.__cause__ if request.__suppress_context__ else request.__context__
    return request if earlier is None else exception_groups.members(earlier)[0]
