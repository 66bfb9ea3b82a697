"""Read-only queries on one queue, for the admin and other operator tools."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.job import StoredJob
from . import wire
from .connection.client import ScriptRunner
from .dependencies import CONDITIONAL


class QueueCounts(NamedTuple):
    """Stored jobs by task, dead letters by "<task> <error>", and timers by horizon."""

    tasks: dict[str, int]
    categories: dict[str, int]
    timers: list[int]


class Inspection:
    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def counts(self, horizons: Iterable[int] = ()) -> QueueCounts:
        """Count the queue's jobs, and the timers due within each of `horizons`, in seconds."""
        millis = [seconds * 1000 for seconds in horizons]
        tasks, categories, timers = self._runner.run("read_counts", self._queue, *millis)
        return QueueCounts(_counts(tasks), _counts(categories), timers)

    def about(self, label: str, most: int) -> list[StoredJob]:
        """The newest of the unfinished jobs and dead letters that are about an object."""
        return self._jobs("list_about", label, str(most))

    def models_in_use(self, models: Iterable[str]) -> list[str]:
        """Those of the models, by label, that an unfinished job or a dead letter is about."""
        return self._texts("filter_models", *models)

    def summaries(self, tokens: Sequence[str]) -> list[StoredJob]:
        """Return the jobs that Redis has, without their outcomes and payloads."""
        return self._jobs("read_summaries", *tokens)

    def dependents(self, token: str, most: int) -> list[str]:
        """The ids of jobs that wait for this one to end."""
        job_ids = self._texts("list_dependents", token, str(most))
        return [job_id.removeprefix(CONDITIONAL) for job_id in job_ids]

    def _jobs(self, script: str, *arguments: str) -> list[StoredJob]:
        now, *found = self._runner.run(script, self._queue, *arguments)
        return [wire.parse_job_at(self._queue, text, now) for text in found]

    def _texts(self, script: str, *arguments: str) -> list[str]:
        found = self._runner.run(script, self._queue, *arguments)
        return [text.decode(errors="replace") for text in found]


def _counts(flat: Sequence[bytes]) -> dict[str, int]:
    pairs = zip(flat[::2], flat[1::2], strict=True)
    return {name.decode(errors="replace"): int(float(count)) for name, count in pairs}
