"""The models. Only `JobRecord`, `JobEvent` and `Schedule` are public."""

from .durable import Cursor, JournalEntry, WorkflowMessage, WorkflowRun
from .outbox import CompletionMarker, OutboxRow
from .pages import DeadLetterList, JobList, QueueList, ScheduleList, WorkerList
from .records import Dependency, JobEvent, JobRecord
from .recovery import Checkpoint, Installation, LostJob, OutboxInUse, Pause, SpentRow, Watermark
from .schedules import Schedule

__all__ = ["JobEvent", "JobRecord", "Schedule"]
