"""Finds the jobs of one queue that are about an object, and erases jobs' data from Redis."""

from collections.abc import Iterator, Sequence

from ..core.job import FORGOTTEN, Outcome
from .connection.client import ScriptRunner


class Eraser:
    """Runs the erasure scripts. Each is safe to repeat and to run concurrently."""

    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def tokens_about(self, label: str) -> Iterator[str]:
        # In this order, a job that finishes meanwhile is not missed.
        for index in ("stored", "finished"):
            after = b"0"
            while page := self._runner.run("find_about", self._queue, label, index, after):
                yield from (token.decode() for token in page)
                after = page[-1]

    def erase_jobs(self, tokens: Sequence[str], *, record: bool) -> dict[str, Outcome]:
        """End and erase a batch of jobs. With `record`, even an unrecorded job gets an event."""
        replies: list[bytes] = []
        while rest := tokens[len(replies) :]:
            replies += self._runner.run("forget", self._queue, FORGOTTEN, int(record), *rest)
        return {token: Outcome(each.decode()) for token, each in zip(tokens, replies, strict=True)}

    def erase_results(self, job_ids: Sequence[str]) -> None:
        """Erase the results that dependents in this queue have received from a batch of jobs."""
        self._runner.run("forget_results", self._queue, FORGOTTEN, *job_ids)

    def delete_events(self, label: str, tokens: Sequence[str]) -> None:
        """Delete the events of the jobs about `label`, and of those with these tokens."""
        cursor = b"-"
        while cursor:
            cursor = self._runner.run("forget_events", self._queue, cursor, label, " ".join(tokens))
