"""Questions about a set of dead letters that need no listing of it."""

from collections.abc import Iterable, Iterator
from typing import Any

from .batching import in_batches
from .connection.client import ScriptRunner


class DeadLetterSet:
    """A queue's dead letters that died by a millisecond. `category` is "<task> <error>" or ""."""

    def __init__(self, runner: ScriptRunner, queue: str, category: str, died_by: int) -> None:
        self._runner = runner
        self._arguments = queue, category, died_by

    def count(self) -> int:
        return int(self._run()[0])

    def members_among(self, tokens: Iterable[str]) -> Iterator[str]:
        for batch in in_batches(tokens, len):
            yield from (token.decode() for token in self._run(*batch)[1:])

    def _run(self, *tokens: str) -> Any:
        return self._runner.run("count_dead", *self._arguments, *tokens)
