"""The models. Only `JobRecord` and `JobEvent` are public."""

from .outbox import CompletionMarker, OutboxRow
from .pages import DeadLetterList, JobList, QueueList, ScheduleList, WorkerList
from .records import Dependency, JobEvent, JobRecord
from .recovery import Checkpoint, Installation, LostJob, OutboxInUse, Pause, SpentRow, Watermark

__all__ = ["JobEvent", "JobRecord"]
