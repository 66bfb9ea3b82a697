"""One call of a workflow's body: it replays the journal, and goes on to the next wait or the end.

Whatever stops the body, be it a wait, a misuse or an outage, unwinds it with an exception that
`except Exception` does not catch. The reason is kept here and raised once the body has ended.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Never, Protocol, TypeVar

from django.db import InterfaceError, OperationalError, connections

from ...core import fields, runtime
from ...core.job import Settlement, StoredJob
from ...core.journal import NEVER, Call, Entry, EntryState, Kind, Replay
from ...core.options import Options
from ...core.options.retry import postponement
from ...core.runtime_context import body_guard
from ...core.text import counted, lacks_table
from ...core.time_values import When
from ...db import sql, tables
from ...db import workflows as stored
from ...db.outbox import on_commit
from ...engine import workflows
from ...exceptions import Fatal, JobCancelled, RetryAfter, StepFailed, Suspended, WorkflowError

if TYPE_CHECKING:
    from ...models import WorkflowMessage

T = TypeVar("T")

# atomic() alone is no query, and a wait inside it has an error of its own.
_TRANSACTION_CONTROL = re.compile(r"BEGIN|(RELEASE |ROLLBACK TO )?SAVEPOINT")


class Host(Protocol):
    """What a wake needs of the worker's attempt."""

    def now(self) -> int: ...

    def is_cancelled(self) -> bool: ...

    def checkpoint(self) -> None: ...

    def warn(self, message: str, *args: object, step: Settlement | None = None) -> None:
        """Log a line that starts with the run. A plain one would give Sentry the body's values."""

    def run_step(
        self, job: StoredJob, record: Callable[[bytes], None], *, is_cancellable: bool
    ) -> Settlement: ...


class Unwind(BaseException):
    """Leaves a workflow's body. Never catch it."""


class Wake:
    """Without a `host` it is a dry run, which stops where it would first write or run anything."""

    def __init__(self, job: StoredJob, options: Options, host: Host | None) -> None:
        self.job = job
        self.options = options
        self.values: list[object] = []  # of the steps and messages, to mask in the body's error
        self._host = host
        self._is_in_body = False
        self._stop: BaseException | None = None
        self._unwind: Unwind | None = None
        self._replay = Replay([])

    @property
    def version(self) -> int:
        entries = self._replay.entries
        return entries[0].version if entries else self.options.workflow

    @property
    def host(self) -> Host:
        if self._host is None:
            raise Suspended(NEVER)
        return self._host

    @property
    def must_cancel(self) -> bool:
        """Whether the run is cancelled, and its body has yet to be told."""
        is_cancelled = self.job.cancel_requested or self.host.is_cancelled()
        return is_cancelled and not self.has_raised_cancel

    @property
    def has_raised_cancel(self) -> bool:
        return any(entry.state == EntryState.CANCELLED for entry in self._replay.entries)

    def run(self, body: Callable[[], T]) -> T:
        """Return the body's result, or raise its error or whatever has stopped it."""
        with _postponing_in_outage():
            self._load()
        try:
            with self._guarding():
                result = body()
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)
        return result

    def _load(self) -> None:
        run = _reconnecting(partial(stored.read_run, self.job.id))
        if run and run.is_forgotten:
            raise JobCancelled
        if self._host and run and run.woken_at is not None and not run.awaited:
            # Before the journal is read, so that this cannot hide a wake-up for something later.
            # A run that awaits a message does this as it looks at its inbox, which saves a commit.
            stored.mark_awake(self.job.id)
        if self._host and run and run.key and not (run.held_key or run.is_finished):
            with stored.writing():
                if (holder := workflows.take_key(run.pk, [run.key])) != run.pk:
                    raise WorkflowError(f"The run {holder} has taken this run's key since it died.")
        entries = stored.read_journal(self.job.id)
        if entries and entries[-1].state == EntryState.FATAL:
            failed = entries.pop()
            if self._host:
                stored.drop(self.job.id, failed)
        self._replay = Replay(entries)
        newest = max((entry.version for entry in entries), default=0)
        if newest > self.options.workflow:
            # A deploy is under way, and a worker with the newer code has woken this run.
            raise RetryAfter(
                postponement(self.job.number(fields.POSTPONEMENTS))
            ) from WorkflowError(
                f"The run has version {newest}, and this code only {self.options.workflow}."
            )

    def _end(self, error: BaseException | None) -> None:
        if self._stop:
            if isinstance(self._stop, Suspended) and error is not self._unwind:
                raise _swallowed() from error
            # The unwinding's traceback shows the line of the body.
            raise self._stop.with_traceback(getattr(self._unwind, "__traceback__", None))
        if self._host is None:
            if error is None or isinstance(error, JobCancelled):
                self._replay.finish()
            return
        self._host.checkpoint()
        entries = self._replay.entries
        with _postponing_in_outage():
            if error is None or isinstance(error, JobCancelled):
                self._replay.finish()
                self._finish()
            elif entries and entries[-1].state == EntryState.FAILED and self._dies_of(error):
                self.change(entries[-1], EntryState.FATAL)
        if error is None and self.has_raised_cancel:
            raise JobCancelled

    def _dies_of(self, error: BaseException) -> bool:
        retry = self.options.retry
        is_last = self.job.number(fields.FAILURES) >= retry.times or not retry.covers(error)
        return isinstance(error, Fatal) or (isinstance(error, Exception) and is_last)

    def _finish(self) -> None:
        self._write(partial(stored.finish, self.job.id), "the end")
        if names := stored.unread_names(self.job.id):
            self.host.warn(
                " has ended without receiving %s that it had accepted: %s",
                counted(len(names), "message"),
                ", ".join(dict.fromkeys(names)),
            )

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        def refuse_query(execute: Callable[..., Any], statement: object, *rest: Any) -> Any:
            if not _TRANSACTION_CONTROL.match(str(statement)):
                self._refuse("made a query")
            return execute(statement, *rest)

        with ExitStack() as stack:
            for database in connections.all():
                stack.enter_context(database.execute_wrapper(refuse_query))
            stack.callback(body_guard.reset, body_guard.set(self._refuse))
            stack.callback(setattr, self, "_is_in_body", False)
            self._is_in_body = True
            yield

    def _refuse(self, action: str) -> None:
        if self._is_in_body:
            self._leave(
                WorkflowError(
                    f"The workflow's body {action} outside a step. The body runs again at each "
                    "wake, so it would do that each time. Move it into a task, and call "
                    "flow.step()."
                )
            )

    def _leave(self, reason: BaseException) -> Never:
        # A `finally` block or a handler may call again while the body unwinds, to no effect.
        if self._unwind is None:
            self._stop, self._unwind = reason, Unwind()
        elif isinstance(self._stop, Suspended) and not _is_handling(self._unwind):
            self._stop = _swallowed()
        raise self._unwind

    @contextmanager
    def calling(self, method: str) -> Iterator[None]:
        """The block that carries out a call of the body's. Any error in it stops the body."""
        if self._stop:
            self._leave(self._stop)
        if not self._is_in_body:
            raise WorkflowError(f"Only the workflow's own body may call flow.{method}().")
        self._is_in_body = False
        try:
            for database in connections.all(initialized_only=True):
                if on_commit.is_open(database.alias):
                    raise WorkflowError(
                        f"flow.{method}() was called in a transaction on {database.alias!r}, which "
                        "could not last through a wait. Remove atomic(), and make the step atomic."
                    )
            if self._host:
                self._host.checkpoint()
            with _postponing_in_outage():
                yield
        except BaseException as reason:
            self._leave(reason)
        finally:
            self._is_in_body = True

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """A project's decoder may make queries. Its failure must not steer the body."""
        self._is_in_body = False
        try:
            yield
        except Exception as reason:
            self._leave(reason)
        finally:
            self._is_in_body = True

    def raise_unless_done(self, entry: Entry) -> None:
        if entry.state == EntryState.CANCELLED:
            raise JobCancelled
        if entry.state == EntryState.FAILED:
            raise StepFailed(f"Its step {entry.name} failed: {entry.failure}", entry.failure)

    def find(self, call: Call, name: str = "") -> tuple[Entry, bool]:
        """The call's entry, and whether it is new and so has yet to be stored with `append`."""
        if entry := self._replay.find(call):
            return entry, False
        number, began = len(self._replay.entries) + 1, self.host.now()
        state = EntryState.PENDING
        return Entry(
            number, self.options.workflow, call.kind, name, call.digest, state, began=began
        ), True

    def append(self, entry: Entry) -> Entry:
        self._write(partial(stored.append, self.job.id, entry), str(entry))
        return self.note(entry)

    def note(self, entry: Entry) -> Entry:
        """Add an entry that has been stored."""
        self._replay.append(entry)
        return entry

    def change(self, entry: Entry, state: EntryState) -> Entry:
        changed = entry._replace(state=state, ended=entry.ended or self.host.now())
        self._write(partial(stored.change, self.job.id, entry, changed), str(entry))
        self._replay.update(changed)
        return changed

    def _write(self, write: Callable[[], None], label: str) -> None:
        runtime.current.on_boundary(f"before recording {label}")
        if on_commit.is_open(tables.records_alias()):
            write()
        else:
            _reconnecting(write)
        runtime.current.on_boundary(f"after recording {label}")

    def sleep(self, deadline: When) -> Entry:
        entry, is_new = self.find(Call(Kind.SLEEP))
        if is_new:
            entry = self.append(entry._replace(deadline=_fixed(deadline, entry.began)))
        if entry.state != EntryState.PENDING:
            return entry
        if self.must_cancel:
            return self.change(entry, EntryState.CANCELLED)
        assert entry.deadline is not None
        if entry.deadline > self.host.now():
            raise Suspended(entry.deadline)
        return self.change(entry, EntryState.DONE)

    def receive(
        self, names: Sequence[str], deadline: When | None, *, keep_open: bool
    ) -> "tuple[Entry, WorkflowMessage | None]":
        entry, is_new = self.find(Call(Kind.RECEIVE, names), " ".join(names))
        if entry.state != EntryState.PENDING:
            return entry, self._received.get(entry.number)
        host = self.host
        with stored.writing():
            # A sender takes this lock too, so its message is either seen here or refused there.
            run = stored.lock(self.job.id)
            if is_new:
                fixed = _fixed(deadline, entry.began) if deadline else None
                entry = self.append(entry._replace(deadline=fixed))
            closed = set(run.closed.split()).difference(names)
            if message := stored.take_message(self.job.id, names, entry.number):
                entry = self.change(entry, EntryState.DONE)
            elif self.must_cancel:
                entry = self.change(entry, EntryState.CANCELLED)
                closed.update(names)
            elif entry.deadline is not None and entry.deadline <= host.now():
                entry = self.change(entry, EntryState.TIMED_OUT)
                closed.update(() if keep_open else names)
            elif not is_new:
                # In the other cases, change() has checked this.
                stored.require_unchanged(self.job.id, entry)
            awaited = " ".join(names) if entry.state == EntryState.PENDING else ""
            stored.set_names(self.job.id, awaited, " ".join(sorted(closed)))
        runtime.current.on_boundary(f"after committing {entry}")
        if entry.state == EntryState.PENDING:
            raise Suspended(NEVER if entry.deadline is None else entry.deadline)
        return entry, message

    @cached_property
    def _received(self) -> "dict[int | None, WorkflowMessage]":
        messages = stored.messages().filter(job_id=self.job.id).exclude(entry=None)
        return {message.entry: message for message in messages}


@contextmanager
def _postponing_in_outage() -> Iterator[None]:
    try:
        yield
    except stored.Overtaken:
        raise Suspended(0) from None
    except (InterfaceError, OperationalError) as error:
        if lacks_table(error):
            raise
        raise Suspended(None) from error


def _reconnecting(work: Callable[[], T]) -> T:
    """Run `work`, and again if a step or a long sleep has cost the thread its connection."""
    return sql.in_savepoint(tables.records_alias(), work)


def _fixed(deadline: When, now: int) -> int:
    return now + round(deadline.delay * 1000) if deadline.at_millis is None else deadline.at_millis


def _is_handling(error: BaseException) -> bool:
    current = sys.exception()
    while current and current is not error:
        current = current.__context__
    return current is error


def _swallowed() -> WorkflowError:
    return WorkflowError(
        "The workflow's body caught the exception with which a wait leaves it. Catch Exception, "
        "StepFailed or JobCancelled instead of BaseException, and do not return in a finally block."
    )
