"""Delayed jobs for Django on Redis.

The public interface is these names, `signals`, and what the modules `admin`, `backend`, `mail`,
`metrics`, `models`, `testing` and `tracing` export. docs/reference/api.md lists it all.
"""

from . import signals
from .api.current_job import CurrentJob, current_job
from .api.erasure import aforget, forget
from .api.job import Job, KeyHandle, aget_job, get_job
from .api.job_info import JobInfo
from .api.overview import QueueInfo, WorkerInfo, aget_queues, aget_workers, get_queues, get_workers
from .api.queue import Queue, get_queue
from .api.task import Task, delayed_task
from .api.workflows.flow import Flow, Message
from .api.workflows.workflow import Workflow, delayed_workflow
from .core.codec import register_type
from .core.hooks.base import ContextHook, EnqueueCall, SendCall
from .core.job import Failure, Outcome, Progress, QueueStats, State
from .core.options.retry import Retry
from .core.runtime_context import JobLogFilter
from .exceptions import (
    BrokerError,
    BrokerUnavailable,
    ConfigurationError,
    Deadlock,
    DelayQError,
    Fatal,
    InvalidLoop,
    InvalidOption,
    JobCancelled,
    JobFailed,
    JobNotFound,
    JobTimeout,
    KeyTaken,
    MailNotSent,
    MailRefused,
    NotReplayable,
    PrerequisiteFailed,
    RetryAfter,
    SerializationError,
    StepFailed,
    UnknownPrerequisite,
    UnknownTask,
    WorkerLost,
    WorkflowDiverged,
    WorkflowError,
)

__all__ = [
    "BrokerError",
    "BrokerUnavailable",
    "ConfigurationError",
    "ContextHook",
    "CurrentJob",
    "Deadlock",
    "DelayQError",
    "EnqueueCall",
    "Failure",
    "Fatal",
    "Flow",
    "InvalidLoop",
    "InvalidOption",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "JobLogFilter",
    "JobNotFound",
    "JobTimeout",
    "KeyHandle",
    "KeyTaken",
    "MailNotSent",
    "MailRefused",
    "Message",
    "NotReplayable",
    "Outcome",
    "PrerequisiteFailed",
    "Progress",
    "Queue",
    "QueueInfo",
    "QueueStats",
    "Retry",
    "RetryAfter",
    "SendCall",
    "SerializationError",
    "State",
    "StepFailed",
    "Task",
    "UnknownPrerequisite",
    "UnknownTask",
    "WorkerInfo",
    "WorkerLost",
    "Workflow",
    "WorkflowDiverged",
    "WorkflowError",
    "aforget",
    "aget_job",
    "aget_queues",
    "aget_workers",
    "current_job",
    "delayed_task",
    "delayed_workflow",
    "forget",
    "get_job",
    "get_queue",
    "get_queues",
    "get_workers",
    "register_type",
    "signals",
]
