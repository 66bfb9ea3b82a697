"""`JobRecord` and `JobEvent` are public. The other tables are the package's own business."""

from .outbox import CompletionMarker as CompletionMarker
from .outbox import OutboxRow as OutboxRow
from .records import DeadLetterList as DeadLetterList
from .records import JobEvent, JobRecord
from .records import QueueList as QueueList
from .recovery import Checkpoint as Checkpoint
from .recovery import LostJob as LostJob
from .recovery import OutboxInUse as OutboxInUse
from .recovery import Pause as Pause
from .recovery import SpentRow as SpentRow

__all__ = ["JobEvent", "JobRecord"]
