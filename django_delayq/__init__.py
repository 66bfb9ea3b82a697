"""Delayed jobs for Django on Redis.

These names, `django_delayq.models` and `django_delayq.signals` are the public interface.
"""

from . import signals
from .codec import register_type
from .context import JobLogFilter
from .current import CurrentJob, current_job
from .exceptions import (
    BrokerError,
    BrokerUnavailable,
    ConfigurationError,
    DelayQError,
    Fatal,
    InvalidOption,
    JobFailed,
    JobNotFound,
    JobTimeout,
    KeyTaken,
    NotReplayable,
    PrerequisiteFailed,
    RetryAfter,
    SerializationError,
    UnknownPrerequisite,
    UnknownTask,
    WorkerLost,
)
from .handles import Job, JobInfo, KeyHandle, aget_job, get_job
from .hooks import ContextHook, EnqueueCall
from .jobs import Failure, Outcome, Progress, QueueStats, State
from .policies import Retry
from .queues import Queue, get_queue
from .tasks import Task, delayed_task

__all__ = [
    "BrokerError",
    "BrokerUnavailable",
    "ConfigurationError",
    "ContextHook",
    "CurrentJob",
    "DelayQError",
    "EnqueueCall",
    "Failure",
    "Fatal",
    "InvalidOption",
    "Job",
    "JobFailed",
    "JobInfo",
    "JobLogFilter",
    "JobNotFound",
    "JobTimeout",
    "KeyHandle",
    "KeyTaken",
    "NotReplayable",
    "Outcome",
    "PrerequisiteFailed",
    "Progress",
    "Queue",
    "QueueStats",
    "Retry",
    "RetryAfter",
    "SerializationError",
    "State",
    "Task",
    "UnknownPrerequisite",
    "UnknownTask",
    "WorkerLost",
    "aget_job",
    "current_job",
    "delayed_task",
    "get_job",
    "get_queue",
    "register_type",
    "signals",
]
