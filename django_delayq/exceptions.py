"""Everything that the package raises, and what a task raises to steer its job."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from .core.job import Failure


class DelayQError(Exception):
    """The base of this package's errors."""


class ConfigurationError(DelayQError, ImproperlyConfigured):
    """The settings or the set of declared tasks cannot work."""


class InvalidOption(DelayQError, ValueError):
    """An option of a task, a job or a queue has a value that cannot work."""


class SerializationError(DelayQError):
    """A value cannot be sent to or from a worker unchanged."""


class BrokerError(DelayQError):
    """Redis refused an operation."""


class BrokerUnavailable(BrokerError):
    """Redis is unreachable, full or not accepting writes."""

    # The client's name and the write's number, if Redis may have applied it despite the error.
    _write_id: tuple[str, int] | None = None


class JobNotFound(DelayQError, LookupError):
    """Neither Redis nor the audit records know the job."""


class JobFailed(DelayQError):
    """The job ended without a result: dead, discarded, cancelled or expired."""

    def __init__(self, message: str = "", error: "Failure | None" = None) -> None:
        super().__init__(message)
        self.error = error  # the job's last failure, if it had one


class Deadlock(DelayQError, TimeoutError):
    """A job waits in `result()` for a job that cannot end until that wait does."""


class NotReplayable(DelayQError):
    """A dead letter cannot be replayed."""


class KeyTaken(NotReplayable):
    """A dead letter cannot be replayed while another unstarted job holds its key."""


class Fatal(DelayQError):
    """Raise it in a task to send the job to the dead letters without a retry."""


class RetryAfter(DelayQError):
    """Raise it in a task to run the job again after `delay`. Only with `spend` is that a retry.

    `delay` is a duration, a datetime or the text of an HTTP Retry-After header.
    With `group`, the task's other jobs in the same group wait that long too.
    """

    spend = False
    group = False

    def __init__(
        self, delay: float | timedelta | datetime | str, *, spend: bool = False, group: bool = False
    ) -> None:
        super().__init__(delay)
        self.delay = delay
        self.spend = spend
        self.group = group


class JobTimeout(BaseException):
    """Raised inside a task whose time is up.

    Like KeyboardInterrupt it is not an Exception, so that a task's `except Exception` cannot
    swallow it by accident.
    """


class JobCancelled(BaseException):
    """Raised inside a task whose job was cancelled. Like JobTimeout, it is not an Exception."""


class RedisFull(BrokerUnavailable):
    """Redis is at its maxmemory, and accepts only commands that need no more memory."""


class AccessDenied(BrokerUnavailable):
    """Redis refused the credentials, or its certificate is unfit. Retrying will not help."""


class ForeignRedis(BrokerUnavailable):
    """The jobs in Redis belong to another database. Retrying will not help."""


class UnknownTask(DelayQError):
    """The worker has no task of the job's name."""


class WorkerLost(DelayQError):
    """The process that ran the job died without reporting an outcome."""


class PrerequisiteFailed(DelayQError):
    """A job that had to succeed first was cancelled, expired or was discarded."""


class UnknownPrerequisite(DelayQError):
    """A job that had to succeed first does not exist."""


class RolledBack(DelayQError):
    """An atomic task returned, but its transaction could not commit."""


class OpenTransaction(DelayQError):
    """A task returned in the middle of a transaction."""


class InvalidReturnValue(Fatal, TypeError):
    """A task returned what cannot be stored. Its work is done, so it is not retried."""


class UndecodableReturnValue(InvalidReturnValue, ValueError):
    """A Django task returned bytes that are not UTF-8."""


class InvalidLoop(Fatal):
    """for_each() cannot work with what it was given, or cannot go on where it stopped."""


class WorkflowError(Fatal):
    """A workflow's body did something that it must not, such as a query outside a step."""


class WorkflowDiverged(WorkflowError):
    """A workflow's code no longer fits the journal of a run."""


class StepFailed(Fatal):
    """A workflow's step is out of retries. Uncaught, it makes the run a dead letter."""

    def __init__(self, message: str = "", error: "Failure | None" = None) -> None:
        super().__init__(message)
        self.error = error  # the step's last failure


class Suspended(BaseException):
    """Ends the attempt of a workflow's run that waits until the millisecond `due`.

    With None, the database is down, and the run is postponed.
    """

    def __init__(self, due: int | None) -> None:
        super().__init__(due)
        self.due = due


class SimulatedCrash(BaseException):
    """Ends an attempt in a test as the death of its process would."""


class MailNotSent(DelayQError):
    """The real mail backend failed in a way that may pass, so the message is tried again."""


class MailRefused(Fatal):
    """The real mail backend or its server refused a message for good."""


# Failures and retry policies store an error's class by name, and workers of several releases
# compare those names. The name is the class's path, so every error that can be stored lives in
# this module, which never moves. These keep the names under which they were first stored.
STORED_NAMES: dict[type, str] = {
    AccessDenied: "django_delayq.broker.errors.AccessDenied",
    InvalidReturnValue: "django_delayq.backend.values.InvalidReturnValue",
    OpenTransaction: "django_delayq.worker.databases.OpenTransaction",
    PrerequisiteFailed: "django_delayq.linking.PrerequisiteFailed",
    RedisFull: "django_delayq.broker.errors.RedisFull",
    RolledBack: "django_delayq.worker.atomic.RolledBack",
    UnknownPrerequisite: "django_delayq.linking.UnknownPrerequisite",
    UnknownTask: "django_delayq.worker.verdicts.UnknownTask",
    WorkerLost: "django_delayq.worker.verdicts.WorkerLost",
}
