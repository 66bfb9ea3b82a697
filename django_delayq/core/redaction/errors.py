"""A job's error as text that may leave the process: masked as strictly as the log is."""

import traceback
from collections.abc import Mapping

from .. import registry
from ..job import StoredJob
from ..text import storable
from .job_text import stored_arguments
from .secrets import Secrets, mask

_LONGEST_MESSAGE = 2_000
_LONGEST_TRACEBACK = 16_000


class Redactor:
    """`arguments` are as the task has left them, since it may have added a secret to them."""

    def __init__(self, job: StoredJob, arguments: Mapping[str, object] | None) -> None:
        declaration = registry.find(job.task)
        self._declared = declaration.options.secrets if declaration else ()
        stored = [] if arguments is None else stored_arguments(job.task, job.payload)
        self._arguments: object = [stored, arguments]
        try:
            self._secrets = Secrets(self._arguments, self._declared)
        except Exception:
            # The task has had its way with them, and they can no longer be searched.
            self._arguments, self._secrets = stored, Secrets(stored, self._declared)

    def message(self, error: BaseException) -> str:
        try:
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        except Exception:
            text = "(its message cannot be shown)"
        return self._text(text, _LONGEST_MESSAGE)

    def traceback(self, error: BaseException) -> str:
        try:
            lines = traceback.format_exception(error)
        except Exception:
            lines = traceback.format_tb(error.__traceback__)
        return self._text("".join(lines), _LONGEST_TRACEBACK)

    def source(self, line: str) -> str:
        """A line of code quotes no argument, but may spell out a secret."""
        return self._secrets.hide(line, short_too=False)

    def _text(self, text: str, limit: int) -> str:
        if len(text) > _LONGEST_TRACEBACK:
            # A secret that was cut in two would no longer be found.
            text = storable(self._secrets.hide(text), _LONGEST_TRACEBACK)
        return storable(mask(text, self._arguments, self._declared), limit)
