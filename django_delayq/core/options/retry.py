"""Retry policies: whether and when a failed job runs again."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from ...exceptions import InvalidOption
from ..text import class_name
from ..time_values import Duration, to_positive_seconds

_LONGEST_POSTPONEMENT = 60

_MAX_JITTER = 1.25

ErrorClass = type[BaseException]


@dataclass(frozen=True, slots=True, init=False)
class Retry:
    """Allows `times` further attempts after an error that is one of `on`.

    The n-th waits `backoff * factor ** (n - 1)` seconds, up to a quarter more with `jitter`, and
    never more than `cap`. `delays` gives the exact waits instead; its last one repeats if `times`
    asks for more.
    """

    times: int
    backoff: float
    factor: float
    cap: float
    jitter: bool
    # Class names, so that a policy can be stored with a job and read without importing anything.
    on: tuple[str, ...]
    delays: tuple[float, ...]

    def __init__(
        self,
        times: int | None = None,
        backoff: Duration = 60,
        factor: float = 2,
        cap: Duration = 3600,
        jitter: bool = True,
        on: ErrorClass | Iterable[ErrorClass] = (Exception,),
        *,
        delays: Iterable[Duration] | None = None,
    ) -> None:
        waits = () if delays is None else _read_delays(delays)
        if times is None and waits:
            times = len(waits)
        if type(times) is not int or times < 0:
            raise InvalidOption(
                f"Retry needs a count of 0 or more, as in Retry(3), or delays=[...]; got {times!r}."
            )
        if type(factor) not in (int, float) or not 1 <= factor < math.inf:
            raise InvalidOption(f"Retry's factor must be a number of 1 or more, not {factor!r}.")
        if not isinstance(jitter, bool):
            raise InvalidOption(f"Retry's jitter must be True or False, not {jitter!r}.")
        self._fill(
            times,
            to_positive_seconds(backoff, "Retry's backoff", zero=True),
            float(factor),
            to_positive_seconds(cap, "Retry's cap", zero=True),
            jitter,
            tuple(map(class_name, error_classes(on, "Retry's on"))),
            waits,
        )

    def _fill(self, *values: object) -> None:
        for field, value in zip(fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    def delay(self, retry: int) -> float:
        """The seconds to wait before the retry with this number, counted from 1."""
        if self.delays:
            return self.delays[min(retry, len(self.delays)) - 1]
        try:
            seconds = self.backoff * self.factor ** (retry - 1)
        except OverflowError:
            seconds = self.cap if self.backoff else 0
        if self.jitter:
            seconds *= random.uniform(1, _MAX_JITTER)
        return min(seconds, self.cap)

    def covers(self, error: BaseException) -> bool:
        """Whether `error` is worth a retry. Timeouts and exits count as an Exception here."""
        return "Exception" in self.on or any(
            class_name(cls) in self.on for cls in type(error).__mro__
        )


def dump_retry(retry: Retry) -> list[Any]:
    return [getattr(retry, field.name) for field in fields(retry)]


def load_retry(values: list[Any]) -> Retry:
    times, backoff, factor, cap, jitter, on, delays = values
    retry = Retry(times, backoff, factor, cap, jitter, delays=delays or None)
    object.__setattr__(retry, "on", tuple(on))
    return retry


def _read_delays(delays: object) -> tuple[float, ...]:
    if isinstance(delays, Iterable) and not isinstance(delays, str | bytes):
        name = "Each of Retry's delays"
        if waits := tuple(to_positive_seconds(delay, name, zero=True) for delay in delays):
            return waits
    raise InvalidOption(f"Retry's delays must be a list such as [1, 5, 30], not {delays!r}.")


def error_classes(value: object, name: str) -> tuple[ErrorClass, ...]:
    classes = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise InvalidOption(f"{name} must be exception classes, such as (OSError,), not {value!r}.")
    return classes


def postponement(earlier: int) -> float:
    """The backoff in seconds when we postpone a job ourselves, after `earlier` postponements."""
    return float(min(2**earlier, _LONGEST_POSTPONEMENT))
