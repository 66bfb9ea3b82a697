"""Runs a scenario with a crash at each boundary in turn, and compares the outcomes."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pprint import pformat
from typing import Generic, NamedTuple, TypeVar

from django.db.models import Model, QuerySet

from ..core import runtime
from ..exceptions import SimulatedCrash

T = TypeVar("T")

__tracebackhide__ = True


class _Trial(NamedTuple, Generic[T]):
    """One call of the scenario."""

    outcome: T
    boundaries: list[str]


def compare(scenario: Callable[[], T], undone: Callable[[], AbstractContextManager[None]]) -> T:
    """Return the outcome that every trial has. `undone` undoes whatever its block does."""
    if not callable(scenario) or inspect.iscoroutinefunction(scenario):
        raise TypeError(
            "crash_everywhere() takes a plain function without parameters, which runs the jobs and "
            f"returns their outcome, not {scenario!r:.80}."
        )

    def attempt(crash_at: int | None = None) -> _Trial[T]:
        with undone():
            return _run(scenario, crash_at)

    expected = attempt()
    if not expected.boundaries:
        raise AssertionError(
            "The scenario ran no workflow and no for_each(), so there is nothing to crash. It must "
            "call delayq.run() or delayq.advance() itself."
        )
    # Otherwise a crash would be blamed for what differs anyway.
    _require_repeatable(expected, attempt())
    for number, boundary in enumerate(expected.boundaries, start=1):
        crash = f"a crash {boundary} (boundary {number} of {len(expected.boundaries)})"
        try:
            found = attempt(number)
        except BaseException as error:
            error.add_note(f"The scenario passes without a crash. This is from {crash}.")
            raise
        if found.outcome != expected.outcome:
            raise AssertionError(
                f"The outcome changes with {crash}.\n"
                f"Without the crash: {pformat(expected.outcome)}\n"
                f"With the crash:    {pformat(found.outcome)}\n"
                "What a crash interrupts runs again. Make that step atomic, or safe to repeat."
            )
    return expected.outcome


def _run(scenario: Callable[[], T], crash_at: int | None) -> _Trial[T]:
    boundaries: list[str] = []

    def on_boundary(description: str) -> None:
        boundaries.append(description)
        if len(boundaries) == crash_at:
            raise SimulatedCrash(f"The test crashed the worker {description}.")

    runtime.current.on_boundary = on_boundary
    outcome = scenario()
    _refuse_rows(outcome)
    # A list that the next trial changes would always equal itself.
    return _Trial(copy.deepcopy(outcome), boundaries)


def _require_repeatable(first: _Trial[T], second: _Trial[T]) -> None:
    for part, one, other in zip(first._fields, first, second, strict=True):
        if one != other:
            raise AssertionError(
                f"Two calls of the scenario differ in their {part}, even without a crash.\n"
                f"First:  {pformat(one)}\n"
                f"Second: {pformat(other)}\n"
                "Make lists and mocks inside the scenario, and return no ids or random values."
            )


def _refuse_rows(value: object) -> None:
    if isinstance(value, Model | QuerySet):
        raise TypeError(
            f"The scenario's outcome has a value of type {type(value).__name__}, whose fields == "
            "ignores. Return plain values, such as order.status or list(rows.values_list(...))."
        )
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            _refuse_rows(item)
