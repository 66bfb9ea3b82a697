"""Handles on a job and on a key. They hold no state: every read looks the job up again."""

import asyncio
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async

from ..broker import Cancel, Command, Reschedule, Target, monotonic
from ..core import codec, fields, ids, runtime
from ..core.job import ENDED_STATES, Failure, Outcome, State, StoredJob
from ..core.options import Key, Options
from ..core.runtime_context import ResultWait, signalled_job, waiting_for_result
from ..core.text import WHY_NO_JOB
from ..core.time_values import Duration, When, from_millis, to_seconds
from ..db.outbox import on_commit
from ..db.outbox.operations import Operation
from ..engine import dead_letters, erasure, lookup, replay_checks, workflows
from ..engine.submit import choose_database, submit
from ..exceptions import Deadlock, DelayQError, JobFailed, JobNotFound, KeyTaken, NotReplayable
from .job_info import JobInfo

# If a change reaches several queues, the caller gets the outcome that comes first here.
_PRECEDENCE = (Outcome.PENDING, Outcome.APPLIED, Outcome.RUNNING, Outcome.NOT_FOUND)


class _Handle(ABC):
    __slots__ = ()

    def cancel(self, *, interrupt: bool = False, database: str | None = None) -> Outcome:
        """Cancel the job. A running task is told, and with `interrupt` it gets JobCancelled."""
        if interrupt:
            return self._change(lambda target: Cancel(target).interrupting(), database)
        return self._change(lambda target: [Cancel(target)], database)

    def reschedule(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        database: str | None = None,
    ) -> Outcome:
        when = When.of(delay, at)
        return self._change(lambda target: [Reschedule(target, when)], database)

    def send(self, name: str, value: object = None, id: Key | None = None) -> bool:
        """Give a workflow's run a message, in the caller's transaction. False if it is too late."""
        return self._send(name, value, id)

    async def asend(self, name: str, value: object = None, id: Key | None = None) -> bool:
        return await sync_to_async(self.send)(name, value, id)

    async def acancel(self, *, interrupt: bool = False, database: str | None = None) -> Outcome:
        return await sync_to_async(self.cancel)(interrupt=interrupt, database=database)

    async def areschedule(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        database: str | None = None,
    ) -> Outcome:
        return await sync_to_async(self.reschedule)(delay=delay, at=at, database=database)

    @abstractmethod
    def _send(self, name: str, value: object, sender_id: Key | None) -> bool: ...

    @abstractmethod
    def _targets(self) -> Iterable[tuple[str, Target]]: ...

    def _change(
        self, commands: Callable[[Target], Sequence[Command]], database: str | None
    ) -> Outcome:
        operations = [
            Operation(queue, each) for queue, target in self._targets() for each in commands(target)
        ]
        replies = submit(operations, choose_database(database))
        return min((Outcome(reply or Outcome.PENDING) for reply in replies), key=_PRECEDENCE.index)


class Job(_Handle):
    """One call of a task. Get one from `enqueue()` or `get_job()`."""

    __slots__ = ("_queue", "_token")

    def __init__(self, queue: str, token: str) -> None:
        self._queue = queue
        self._token = token

    @property
    def id(self) -> str:
        return ids.join(self._queue, self._token)

    @property
    def state(self) -> State:
        return self._read().state

    @property
    def due_at(self) -> datetime:
        return from_millis(self._read().due)

    @property
    def attempts(self) -> int:
        return self._read().attempts

    def info(self) -> JobInfo:
        """Everything about the job, in one read."""
        return JobInfo._of(self._read())

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the job to end, and return what its task returned."""
        with ResultWait(threading.get_ident()) as wait:
            intervals = self._poll_intervals(wait, timeout)
            while not (job := self._read_if_ended(wait)):
                time.sleep(next(intervals))
        return _result_of(job)

    def replay(self) -> Outcome:
        """Run a dead letter again. Raises NotReplayable if it would not run, as for a taken key."""
        job = replay_checks.find_even_in_outage(self._queue, self._token)
        if job is None:
            return Outcome.NOT_FOUND
        [outcome] = dead_letters.replay(self._queue, [job])
        if isinstance(outcome, Outcome):
            return outcome
        error = KeyTaken if outcome is replay_checks.ReplayRefusal.KEY_TAKEN else NotReplayable
        raise error(replay_checks.why_refused(job, outcome))

    def discard(self) -> Outcome:
        """Give up a dead letter. Its record stays."""
        return dead_letters.discard(self._queue, {self._token: None})[0]

    def forget(self, *, database: str | None = None) -> Outcome:
        """Cancel or discard the job, and erase its arguments, result and errors everywhere."""
        return erasure.forget(choose_database(database), job_id=self.id)

    async def astate(self) -> State:
        return (await self._aread()).state

    async def adue_at(self) -> datetime:
        return from_millis((await self._aread()).due)

    async def aattempts(self) -> int:
        return (await self._aread()).attempts

    async def ainfo(self) -> JobInfo:
        def read() -> JobInfo:
            info = self.info()
            # Fetch a finished job's arguments off the event loop. If that fails, `args` raises.
            with suppress(Exception):
                info._load_payload()
            return info

        return await sync_to_async(read)()

    async def aresult(self, timeout: Duration | None = None) -> Any:
        with ResultWait() as wait:
            intervals = self._poll_intervals(wait, timeout)
            while not (job := await sync_to_async(self._read_if_ended)(wait)):
                await asyncio.sleep(next(intervals))
        return _result_of(job)

    async def areplay(self) -> Outcome:
        return await sync_to_async(self.replay)()

    async def adiscard(self) -> Outcome:
        return await sync_to_async(self.discard)()

    async def aforget(self, *, database: str | None = None) -> Outcome:
        return await sync_to_async(self.forget)(database=database)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def _send(self, name: str, value: object, sender_id: Key | None) -> bool:
        return workflows.send(name, value, sender_id, job_id=self.id)

    def _targets(self) -> Iterable[tuple[str, Target]]:
        return [(self._queue, Target(self._token))]

    def _read(self) -> StoredJob:
        job, signalled = lookup.by_token(self._queue, self._token), signalled_job.get()
        if signalled and signalled.id == self.id:
            return (job or signalled)._replace(payload=signalled.payload)
        if job is None:
            raise JobNotFound(f"There is no job {self.id}: it {WHY_NO_JOB}")
        return job

    async def _aread(self) -> StoredJob:
        return await sync_to_async(self._read)()

    def _read_if_ended(self, wait: ResultWait) -> StoredJob | None:
        if on_commit.uncommitted_job(self._token):
            raise DelayQError(
                f"Job {self.id} starts only once this transaction commits, so result() would "
                "never return. Call it after the atomic() block, or move the rest of the work to "
                "a task that you enqueue with using(after=job)."
            )
        job = self._read()
        if job.state not in ENDED_STATES and (worker := runtime.eager_worker()):
            worker.run_due()
            job = self._read()
        if job.state in ENDED_STATES:
            return job
        if wait.deadlock:
            raise Deadlock(
                f"Job {self.id} of {job.task} cannot end while this job waits for it: "
                f"{wait.deadlock}. Do not wait inside a task. Move the rest of the work to a task "
                "that you enqueue with using(after=job), and read current_job().results() there."
            )
        wait.awaited = job
        waiting_for_result.send(Job, queue=self._queue, token=self._token)
        return None

    def _poll_intervals(self, wait: ResultWait, timeout: Duration | None) -> Iterator[float]:
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        wait.deadline = wait.began + seconds
        # freezegun stops time.monotonic(), but not this clock.
        began = monotonic()

        def growing(pause: float) -> Iterator[float]:
            while (waited := monotonic() - began) < seconds:
                runtime.current.on_result_wait(self.id, timeout, waited)
                yield min(pause, seconds - waited)
                pause = min(pause * 1.5, 0.25)
            raise TimeoutError(f"Job {self.id} has not ended within {seconds:g} s.")

        return growing(0.002)


def _result_of(job: StoredJob) -> Any:
    if job.state is not State.SUCCEEDED:
        failure, winner = Failure.from_outcome(job.outcome), job.get(fields.SUPERSEDED_BY)
        reason = f": job {winner} has its key" if winner else f": {failure}" if failure else ""
        raise JobFailed(f"Job {job.id} of {job.task} ended {job.state}{reason}", failure)
    return codec.decode_result(job.id, job.outcome)


def get_job(job_id: str) -> Job:
    """Return the job with this id, from any process. Raises JobNotFound."""
    parts = ids.split(job_id)
    if parts is None:
        raise JobNotFound(f"There is no job {job_id!r:.80}: that is not the `id` of a Job.")
    job = Job(*parts)
    job._read()
    return job


async def aget_job(job_id: str) -> Job:
    return await sync_to_async(get_job)(job_id)


class KeyHandle(_Handle):
    """Whichever job of a task holds a key. Get one from `task.by_key()`."""

    __slots__ = ("_key", "_options")

    def __init__(self, options: Options, key: str) -> None:
        self._options = options
        self._key = key

    @property
    def state(self) -> State | None:
        return info.state if (info := self.info()) else None

    @property
    def due_at(self) -> datetime | None:
        return info.due_at if (info := self.info()) else None

    def info(self) -> JobInfo | None:
        job = lookup.by_key(self._options, self._key)
        return JobInfo._of(job) if job else None

    async def astate(self) -> State | None:
        return info.state if (info := await self.ainfo()) else None

    async def adue_at(self) -> datetime | None:
        return info.due_at if (info := await self.ainfo()) else None

    async def ainfo(self) -> JobInfo | None:
        return await sync_to_async(self.info)()

    def __repr__(self) -> str:
        return f"<KeyHandle {self._options.name} {self._key!r}>"

    def _send(self, name: str, value: object, sender_id: Key | None) -> bool:
        if not self._options.workflow:
            raise DelayQError(f"{self._options.name} is not a workflow, so it has no inbox.")
        keys = workflows.key_digests(self._options, self._key)
        return workflows.send(name, value, sender_id, keys=keys)

    def _targets(self) -> Iterable[tuple[str, Target]]:
        return lookup.key_targets(self._options, self._key)
