"""Masks a job's secrets in its errors, for Redis, the log, Sentry and tracing."""

import traceback
from collections.abc import Mapping

from .. import exception_groups
from ..job import Failure, StoredJob
from ..text import class_name, storable
from .secrets import Secrets, mask
from .stored import TaskSecrets

_LONGEST_LOG_LINE = 300
_LONGEST_MESSAGE = 2_000
_LONGEST_TRACEBACK = 16_000
_SEARCHED_FOR_LOG = 10_000
_NO_MESSAGE = "(its message cannot be shown)"


class Redactor:
    """Masks the errors of one attempt. Text that leaves our stores gets the stricter `mask()`.

    `arguments` are as the task left them, or None if the error is the worker's own. The stored
    arguments are searched too, since the task may have added or removed a secret.
    """

    def __init__(self, job: StoredJob, arguments: Mapping[str, object] | None) -> None:
        task = TaskSecrets(job.task, job.payload)
        self._declared = task.declared
        self._stored = [] if arguments is None else task.quotable_values(job.payload)
        self._values = [self._stored, arguments]
        try:
            self._secrets = Secrets(self._values, self._declared)
        except Exception:
            # The task made its arguments unsearchable, as by a cycle, so search the stored ones.
            self._values, self._secrets = [self._stored], Secrets(self._stored, self._declared)

    def failure(self, error: BaseException, cause: BaseException) -> tuple[Failure, str]:
        """The failure to store, which can outlive the job's arguments, and a line for the log.

        Both have the type and message of `cause`. The traceback is that of the whole `error`.
        """
        try:
            message, trace = str(cause), "".join(traceback.format_exception(error))
            if len(exception_groups.members(error)) > 1:
                # Python shows only a group's first members, and a long traceback is cut.
                trace += "\nThe error that decided:\n" + "".join(traceback.format_exception(cause))
        except BaseException:
            message, trace = _NO_MESSAGE, "".join(traceback.format_tb(error.__traceback__))
        hidden, trace = map(self._secrets.hide_in_error, (message, trace))
        failure = Failure.cleaned(class_name(type(cause)), hidden, trace)
        # Mask before cutting, because half of a secret would not be recognized.
        head = message if len(message) <= _SEARCHED_FOR_LOG else hidden[:_SEARCHED_FOR_LOG]
        line = storable(self._mask(head)[:_LONGEST_LOG_LINE], _LONGEST_LOG_LINE)
        return failure, str(Failure(failure.type, " ".join(line.split())))

    def message(self, error: BaseException) -> str:
        try:
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        except Exception:
            text = _NO_MESSAGE
        return self._text(text, _LONGEST_MESSAGE)

    def traceback(self, error: BaseException) -> str:
        try:
            lines = traceback.format_exception(error)
        except Exception:
            lines = traceback.format_tb(error.__traceback__)
        return self._text("".join(lines), _LONGEST_TRACEBACK)

    def source(self, line: str) -> str:
        """Masks a line of source code, which may contain a secret as a literal."""
        return self._secrets.hide(line, short_too=False)

    def _text(self, text: str, limit: int) -> str:
        if len(text) > _LONGEST_TRACEBACK:
            # Mask before cutting, because half of a secret would not be recognized.
            text = storable(self._secrets.hide(text), _LONGEST_TRACEBACK)
        return storable(self._mask(text), limit)

    def _mask(self, text: str) -> str:
        try:
            return mask(text, self._values, self._declared)
        except Exception:
            return mask(text, self._stored, self._declared)
