"""The models. Only `JobRecord` and `JobEvent` are public."""

from .outbox import CompletionMarker as CompletionMarker
from .outbox import OutboxRow as OutboxRow
from .pages import DeadLetterList as DeadLetterList
from .pages import JobList as JobList
from .pages import QueueList as QueueList
from .pages import ScheduleList as ScheduleList
from .pages import WorkerList as WorkerList
from .records import Dependency as Dependency
from .records import JobEvent, JobRecord
from .recovery import Checkpoint as Checkpoint
from .recovery import Installation as Installation
from .recovery import LostJob as LostJob
from .recovery import OutboxInUse as OutboxInUse
from .recovery import Pause as Pause
from .recovery import SpentRow as SpentRow
from .recovery import Watermark as Watermark

__all__ = ["JobEvent", "JobRecord"]
