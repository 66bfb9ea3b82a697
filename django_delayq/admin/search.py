"""Free-text search. It matches only text that the user may see, so it cannot reveal secrets."""

import re

from django.utils.text import smart_split

from ..core import ids, registry
from ..core.job import Failure, StoredJob
from ..core.redaction import job_text
from .access import Access

_MAX_LENGTH = 500
_MAX_WORDS = 10
_RUNS = re.compile(r"[^\W_]+")


class Search:
    """A search query. A job matches if it contains every word and every quoted phrase."""

    def __init__(self, text: str, may: Access) -> None:
        self.text = text.replace("\x00", "").strip()[:_MAX_LENGTH]
        self.queue = (ids.split(self.text) or [""])[0]  # if the text is a job's id
        self._may = may
        words = (word.strip("\"'").removeprefix("#") for word in smart_split(self.text.lower()))
        self._words = list(filter(None, words))[:_MAX_WORDS]

    def __bool__(self) -> bool:
        return bool(self._words)

    def needles(self) -> list[str]:
        """Substrings that a matching job's stored form must contain, for prefiltering."""
        if not self:
            return []
        queues = " ".join([*registry.queue_names(), self.queue])
        never_stored = f"{job_text.added_words()} {queues.lower()}"
        runs = dict.fromkeys(_RUNS.findall(" ".join(self._words)))
        # Redis and SQLite ignore case only for ASCII letters.
        usable = (run for run in runs if run.isascii() or run == run.upper())
        return [run for run in usable if run not in never_stored][:_MAX_WORDS]

    def matches(self, job: StoredJob) -> bool:
        if not self:
            return True
        failure = Failure.from_outcome(job.outcome) or Failure("", "")
        parts = [job.id, job.task, job.key or "", job.about or "", failure.type]
        if self._may.payload:
            shown = job_text.Display(job.task, job.payload)
            parts += [shown.arguments(), str(Failure(failure.type, shown.text(failure.message)))]
        text = "\n".join(parts).lower()
        return all(word in text for word in self._words)
