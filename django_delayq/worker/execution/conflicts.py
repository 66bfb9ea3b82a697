"""Recognises transaction conflicts that our own queries may have caused. They cost no retry."""

import traceback
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from django.db import OperationalError

from ...db.sql import error_code

# A serialization failure, a deadlock and a lock's timeout: PostgreSQL's codes, and then MySQL's.
_CODES = ("40001", "40P01", "55P03", 1020, 1213, 1205)


def is_conflict(error: BaseException) -> bool:
    return isinstance(error, OperationalError) and error_code(error) in _CODES


def is_from_our_query(error: BaseException) -> bool:
    """Whether a call such as enqueue() met the conflict, and not a query of the task's own."""
    if not is_conflict(error):
        return False
    frames = traceback.walk_tb(error.__traceback__)
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
    return any(
        caller.startswith("django_delayq.")
        and not caller.startswith("django_delayq.worker.")
        and called.startswith("django.db.")
        for caller, called in pairwise(modules)
    )


class ConflictWatch:
    """An execute wrapper that records a conflict once an atomic task has used our tables.

    Our locks can cause a conflict at any later statement, and the task may even catch the error.
    """

    def __init__(self) -> None:
        self.conflict: OperationalError | None = None
        self._is_involved = False

    def __call__(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        self._is_involved = self._is_involved or "django_delayq_" in str(sql)
        try:
            return execute(sql, *arguments)
        except OperationalError as error:
            if self._is_involved and is_conflict(error):
                self.conflict = error
            raise
