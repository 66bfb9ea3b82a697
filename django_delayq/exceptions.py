"""Everything that the package raises, and what a task raises to steer its job."""

from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured


class DelayQError(Exception):
    """The base of this package's errors."""


class ConfigurationError(DelayQError, ImproperlyConfigured):
    """The settings or the set of declared tasks cannot work."""


class InvalidOption(DelayQError, ValueError):
    """An option of a task, a job or a queue has a value that cannot work."""


class SerializationError(DelayQError):
    """A value cannot be carried to or from a worker unchanged."""


class BrokerError(DelayQError):
    """Redis refused an operation."""


class BrokerUnavailable(BrokerError):
    """Redis is unreachable, full or not accepting writes."""

    # The sender and the number of the write, if it may have been applied all the same.
    _origin: tuple[str, int] | None = None


class JobNotFound(DelayQError, LookupError):
    """Neither Redis nor the audit records know the job."""


class JobFailed(DelayQError):
    """The job ended without a result: dead, discarded, cancelled or expired."""


class NotReplayable(DelayQError):
    """A dead letter cannot be replayed."""


class KeyTaken(NotReplayable):
    """A dead letter cannot be replayed while another unstarted job holds its key."""


class Fatal(DelayQError):
    """Raise it in a task to send the job to the dead letters without a retry."""


class RetryAfter(DelayQError):
    """Raise it in a task to run the job again after `delay`, without spending a retry."""

    def __init__(self, delay: float | timedelta) -> None:
        super().__init__(delay)
        self.delay = delay


class JobTimeout(BaseException):
    """Raised inside a task whose time is up.

    Like KeyboardInterrupt it is no Exception, so that a task's `except Exception` cannot
    swallow it by accident.
    """
