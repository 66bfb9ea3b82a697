"""One queue's side of job dependencies. lua/lib/dependents.lua describes what Redis stores."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from ..core.job import Handling, State, StoredJob
from . import wire
from .batching import in_batches
from .connection.client import ScriptRunner
from .connection.topology import Argument

T = TypeVar("T")

# Ids are given a weight in bytes, so that a batch ends at about this many.
_IDS_PER_BATCH = 400
_BYTES_PER_ID = 1024 * 1024 // _IDS_PER_BATCH
# Precedes the id of a conditional job (core/conditional.py). The first release skips such an id.
CONDITIONAL = "!"


class Ending(NamedTuple):
    """A prerequisite's result. `state` is None until it ends. Only conditional jobs see dead."""

    state: State | None = None
    outcome: bytes = b""

    @classmethod
    def parse(cls, text: bytes) -> "Ending":
        state, _, outcome = text.partition(b" ")
        return cls() if text == b"+" else cls(State(state.decode()), outcome)


class Notification(NamedTuple):
    """A prerequisite's end, for the dependents in `tokens`. Unless it succeeded, they end too."""

    tokens: Sequence[str]
    prerequisite: str
    # Succeeded, cancelled or dead. For conditional dependents, "relink" has them linked again, and
    # "keep" only stores the outcome.
    end_state: State | Literal["relink", "keep"]
    outcome: bytes


class UnresolvedJob(NamedTuple):
    job: StoredJob
    met: int  # how many of its prerequisites it knows to have succeeded


class Chores(NamedTuple):
    """The pending dependency updates that a worker has taken."""

    now: int
    held_until: int  # the millisecond from which other workers are given them again
    unresolved_jobs: list[UnresolvedJob]
    ends: list[tuple[str, Ending, list[str]]]  # by token, with some of the dependents' ids
    has_more: bool


class Dependencies:
    """Runs the dependency scripts. Every write is safe to repeat and to run concurrently."""

    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def watch(
        self, dependents: Mapping[str, Sequence[str]], *, link: bool
    ) -> dict[str, Ending | None]:
        """Register dependents, and return each prerequisite's `Ending`, or None if unknown."""
        mode = "link" if link else "announce"
        replies = self._for_each(
            "watch_prerequisites", [mode], dependents.items(), _with_ids, _weight
        )
        return {token: Ending.parse(text) if text else None for (token, _), text in replies}

    def mark_notified(self, dependents: Mapping[str, Sequence[str]]) -> None:
        for batch in in_batches(dependents.items(), _weight):
            self._runner.run("mark_notified", self._queue, *map(_with_ids, batch))

    def mark_needed(self, token: str, seconds: float) -> None:
        """Flag that a job holding a database connection waits for this job's result."""
        self._runner.run("mark_needed", self._queue, token, round(seconds * 1000))

    def is_needed(self, token: str) -> bool:
        return bool(self._runner.run("mark_needed", self._queue, token, 0))

    def chores(self, lease: float) -> Chores:
        reply = self._runner.run("take_chores", self._queue, round(lease * 1000))
        now, held_until, links, ends, has_more = reply
        return Chores(
            now,
            held_until,
            [UnresolvedJob(wire.parse_job(self._queue, text), met) for text, met in links],
            [
                (token.decode(), Ending.parse(ending), [job_id.decode() for job_id in dependents])
                for token, ending, *dependents in ends
            ],
            bool(has_more),
        )

    def relink(self, held_until: int, delays: Mapping[str, float]) -> None:
        lines = [f"{token} {round(delay * 1000)}" for token, delay in delays.items()]
        self._runner.run("schedule_relink", self._queue, held_until, *lines)

    def notify(self, notifications: Iterable[Notification]) -> int:
        """Notify dependents, and return how many of them became dead letters."""
        deaths = 0
        for batch in in_batches(notifications, _notification_weight):
            left = [
                (token, notification) for notification in batch for token in notification.tokens
            ]
            while left:
                states = wire.parse_states(
                    self._runner.run("notify_dependents", self._queue, *_notify_arguments(left))
                )
                deaths += states.count(State.DEAD)
                del left[: len(states)]
        return deaths

    def make_dead_letter(
        self, token: str, prerequisite: str, outcome: bytes, handling: Handling | None
    ) -> bool:
        """Make a waiting job a dead letter, and return whether it was still waiting."""
        outcome = wire.with_handling(outcome, handling)
        return bool(self.notify([Notification([token], prerequisite, State.DEAD, outcome)]))

    def sweep_deaths(self, handle: Callable[[StoredJob, bytes], Handling | None]) -> None:
        """Add the handlers' jobs of the dead letters that were made without them."""
        arguments: list[Argument] = ["-"]
        while reply := self._runner.run("sweep_deaths", self._queue, *arguments):
            jobs = [wire.parse_job(self._queue, text) for text in reply[1:]]
            arguments = [reply[0]] + [
                wire.with_handling(f"{job.token} {job.version}".encode(), handling)
                for job in jobs
                if (handling := handle(job, job.outcome))
            ]

    def outcomes(self, token: str, prerequisites: Iterable[str]) -> dict[str, bytes]:
        """Return the outcomes that the dependent has received, by prerequisite id."""
        replies = self._for_each("read_results", [token], prerequisites, str, len)
        return {job_id: outcome for job_id, outcome in replies if outcome is not None}

    def find_dependents(self, tokens: Sequence[str], most: int) -> list[str]:
        """Return up to `most` ids, with repeats, of jobs that may wait for one of these."""
        found = self._runner.run("find_dependents", self._queue, most, *tokens)
        return [job_id.decode(errors="replace").removeprefix(CONDITIONAL) for job_id in found]

    def still_waiting(self, tokens: Iterable[str]) -> Iterator[tuple[StoredJob, bool]]:
        """Yield each job that waits for prerequisites, and whether it is conditional."""
        for _, text in self._for_each("read_dependents", [], tokens, str, len):
            if text:
                yield wire.parse_job(self._queue, text[1:]), text.startswith(b"1")

    def _for_each(
        self,
        script: str,
        head: Sequence[Argument],
        items: Iterable[T],
        as_argument: Callable[[T], Argument],
        weight: Callable[[T], int],
    ) -> Iterator[tuple[T, Any]]:
        """Yield each item with its reply, resending the items that a script had no budget for."""
        for batch in in_batches(items, weight):
            while batch:
                replies = self._runner.run(script, self._queue, *head, *map(as_argument, batch))
                yield from zip(batch, replies, strict=False)
                del batch[: len(replies)]


def _with_ids(item: tuple[str, Sequence[str]]) -> str:
    return " ".join([item[0], *item[1]])


def _weight(item: tuple[str, Sequence[str]]) -> int:
    return len(item[1]) * _BYTES_PER_ID


def _notification_weight(notification: Notification) -> int:
    return len(notification.outcome) + len(notification.tokens) * _BYTES_PER_ID


def _notify_arguments(notifications: Iterable[tuple[str, Notification]]) -> Iterator[Argument]:
    """Yield the script's arguments. An outcome can be large, so it is sent only once."""
    last = None
    for token, notification in notifications:
        _, prerequisite, end_state, outcome = notification
        yield (
            token
            if notification is last
            else f"{token} {end_state} {prerequisite}\n".encode() + outcome
        )
        last = notification
