"""Operations on one queue: direct writes, look-ups, statistics and pauses."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..core.job import QueueStats, Report, State, StoredJob
from . import wire
from .commands import Command, Enqueue, Target
from .connection.client import ScriptRunner, Server
from .listings import Listing, jobs_of


class QueueStore:
    def __init__(self, server: Server, queue: str, runner: ScriptRunner | None = None) -> None:
        self._server = server
        self._runner = runner or server
        self._queue = queue

    def apply(
        self, command: Command, *, fail_fast: bool = False, client_name: str | None = None
    ) -> str:
        """Apply a command directly, bypassing the outbox, and return the script's reply."""
        clients = self._server.breaker if fail_fast else self._server.clients
        name = command.script if isinstance(command, Enqueue) else command.verb
        return str(
            clients.run(name, self._queue, *command.arguments(), client_name=client_name).decode()
        )

    def lookup(self, target: Target) -> StoredJob | None:
        now, *found = self._runner.run("lookup", self._queue, str(target))
        return wire.parse_job_at(self._queue, found[0], now) if found else None

    def existing(self, tokens: Sequence[str]) -> set[str]:
        """The tokens whose job is unfinished or a dead letter."""
        return {
            token.decode() for token in self._runner.run("filter_existing", self._queue, *tokens)
        }

    def stats(self) -> QueueStats:
        *depths, lag, paused, dropped = self._runner.run("read_stats", self._queue)
        scheduled, waiting, ready, running, dead = depths
        return QueueStats(
            scheduled, waiting, ready, running, dead, lag / 1000, bool(paused), dropped
        )

    def retries(self) -> dict[str, int]:
        """How many jobs wait to run again after a failure, by "<task> <its next retry's error>"."""
        found = self._runner.run("read_retries", self._queue)
        return {category.decode(errors="replace"): count for category, count in found}

    def jobs(self, state: State) -> Iterator[StoredJob]:
        return jobs_of(Listing(self._runner, self._queue).in_state(state))

    def scan(self) -> Iterator[list[StoredJob]]:
        """Yield pages of all the queue's jobs, in no order. A job may appear twice."""
        cursor = None
        while cursor != b"0":
            cursor, *found = self._runner.run("scan", self._queue, cursor or 0)
            yield [wire.parse_job(self._queue, text) for text in found]

    def now(self) -> int:
        """Read Redis's clock in milliseconds. This works even while Redis refuses writes."""
        return int(self._runner.run("list_lanes", self._queue)[0])

    def cancels(self, owner: str) -> dict[str, int]:
        """The process's claims whose jobs were cancelled, by claim id, with `CANCEL_REQUESTED`."""
        found = self._runner.run("read_cancels", self._queue, owner)
        return dict(zip(map(bytes.decode, found[::2]), map(int, found[1::2]), strict=True))

    def save_progress(self, reports: Iterable[Report]) -> None:
        lines = [
            f"{job.token} {job.attempts} {job.claim} {has_committed:d} {progress.as_text()}"
            for job, progress, has_committed in reports
        ]
        self._runner.run("save_progress", self._queue, *lines)


class PauseState(NamedTuple):
    """A pause or a resume. Of two, the one with the higher `stamp` holds."""

    is_paused: bool
    stamp: int
    epoch: str


class Pauses:
    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def decide(self, *, pause: bool) -> PauseState:
        stamp, epoch = self._runner.run("pause", self._queue, f"{pause:d} - -").split()
        return PauseState(pause, int(stamp), epoch.decode())

    def has_lost(self, decision: PauseState) -> bool:
        """Whether Redis has neither this decision nor a later one."""
        return int(self._runner.run("read_pause", self._queue)) < decision.stamp

    def repeat(self, decision: PauseState, *, any_epoch: bool) -> bool:
        """Apply an earlier pause or resume again, and return whether Redis had lost it."""
        pause, stamp, epoch = decision
        header = f"{pause:d} {stamp} {'-' if any_epoch else epoch}"
        return bool(self._runner.run("pause", self._queue, header))
