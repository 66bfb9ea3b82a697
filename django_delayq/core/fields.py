"""The table of a job's optional fields. Read one with `job.get(fields.GROUP)`.

Lua's lists, the audit record, the admin and `delayq show` all follow this table. The names are
stored, so they never change. "Adding an option" in docs/architecture.md says how to add a row.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from django.utils.translation import gettext_lazy

T = TypeVar("T")

ALL: list["Field[Any]"] = []


@dataclass(frozen=True, slots=True)
class Field(Generic[T]):
    name: str
    type: type[T]
    _: KW_ONLY
    in_payload: bool = False  # else it is among the job's extras, which Lua can read and change
    is_option: bool = False  # copied from the attribute of `Options` that has this name
    survives_replay: bool = True
    is_recorded: bool = True  # kept in `JobRecord.extras` until the job finishes, for a restore
    column: str = ""  # the column of `JobRecord` that keeps it for good
    label: object = None  # shows it as plain text on the job's page and in `delayq show`

    def __post_init__(self) -> None:
        ALL.append(self)


# What the caller asked for. Times are in milliseconds.
KEY = Field("key", str, is_recorded=False, column="key")
ABOUT = Field("about", str, is_option=True, is_recorded=False, column="about")
GROUP = Field("group", str, is_option=True, label=gettext_lazy("Group"))
PREREQUISITES = Field("after", list, in_payload=True, is_option=True)
HIDDEN_PREREQUISITES = Field("awaits", list, in_payload=True)  # see core/conditional.py
CONDITION = Field("condition", str, in_payload=True, is_option=True, label=gettext_lazy("When"))
ON_DEAD = Field("on_dead", str, in_payload=True, is_option=True, label=gettext_lazy("On dead"))
HAS_OWN_HANDLER = Field("own_handler", int, in_payload=True)  # flag: using() set its `on_dead`
PREREQUISITE_COUNT = Field("after", int)
EXPIRES_AT = Field("expires", int)
EXPIRES_IN = Field("expires_in", int)  # counted from the due time
CEILING = Field("ceiling", int, survives_replay=False)  # the latest due time that max_wait allows
TICK = Field("tick", int)  # of the schedule that made the job
# The key of the schedule row that made the job.
SCHEDULE = Field("schedule", str, in_payload=True, label=gettext_lazy("Schedule"))
LOCK = Field("lock", int)  # below 1e14; no two jobs with the same number run at once
# Only on a job that its key's running job enqueued: `ids.number_of` the first job of that series.
SERIES = Field("series", int)
SERIES_POSITION = Field("position", int)  # the first job's successor has 1
IS_LIMITED = Field("limited", int)  # flag: it has a group, or its task has a limit or was held
SECRETS = Field("secrets", list, in_payload=True)  # the names and positions to mask
AUDIT_LEVEL = Field("audit", int)  # only where it differs from the queue's

# Where the job of an ordered task is in its group's order. See broker/lua/lib/order.lua.
IS_ORDERED = Field("ordered", int)  # flag
ORDER_ROW = Field("row", int)  # the id of the outbox row that added it
CALLED_AFTER = Field("called", int)  # no later than its enqueue(), until it has a place
ORDER_SOURCE = Field("source", int, survives_replay=False)  # that row's database, if it was due
ORDER_PLACE = Field("place", int, survives_replay=False)  # when it committed or falls due
ORDER_TIE = Field("tie", int, survives_replay=False)  # orders the jobs of one millisecond
ARRIVED_AT = Field("arrived", int, survives_replay=False)  # if it reached Redis after its due time
HAS_BEGUN = Field("begun", int, survives_replay=False)  # flag: it stays its group's head

# What the job of an `on_dead` handler has. See core/handlers.py.
IS_HANDLER = Field("handles", int)  # flag
CAUSE = Field("cause", list, in_payload=True)  # the dead job's error
HANDLER_QUEUE = Field("handler_queue", str, in_payload=True)  # only a placeholder has it

# What a workflow's run, and the job of one of its steps, have. See api/workflows/.
WORKFLOW = Field("workflow", int, is_option=True)  # marks a run, with the version at its enqueue
IS_WOKEN = Field("woken", int, survives_replay=False)  # flag: woken while it was running
STEP = Field("step", list, in_payload=True, is_option=True)  # the step's own id, and its run's

# What has happened to the job. A flag is 1 or absent.
WAITING_SINCE = Field("waits", int)  # for its prerequisites
HAD_TROUBLE = Field("troubled", int)  # flag: AUDIT="failures" records it from now on
SUPERSEDED_BY = Field("winner", str, survives_replay=False, column="superseded_by")  # a job id
CANCEL_REQUESTED = Field("cancel", int, survives_replay=False)  # 1 or INTERRUPT, once it started
INTERRUPT = 2
IS_FORGOTTEN = Field("forgotten", int)  # flag: erased, so its attempt's outcome is not stored
SLOT = Field("slot", str, survives_replay=False)  # the concurrency slot that its attempt holds
COUNTS_FOR_RATE = Field("paced", int, survives_replay=False)  # 1 or PREFETCHED: in a rate window
PREFETCHED = 2
PREFETCH_MILLIS = 100  # how long after its claim a PREFETCHED job's start is counted
HOLDS_UNTIL = Field("holds", int, survives_replay=False)  # when the hold that it asked for ends
PROGRESS = Field("progress", str, survives_replay=False, is_recorded=False)
MAY_BE_RUNNING = Field("adrift", int, survives_replay=False)  # flag: Redis lost its claim
DIED_AT_VERSION = Field("dead_since", int, survives_replay=False)  # its version when it died
IS_HANDLED = Field("handled", int, survives_replay=False)  # flag: this death has its handler's job
DEATHS = Field("deaths", int, in_payload=True)  # counted only if it has a handler
FAILURES = Field("failures", int, is_option=True, survives_replay=False)
POSTPONEMENTS = Field("postponements", int, survives_replay=False)
DEFERRALS = Field("deferrals", int, survives_replay=False)  # by workers that lacked its task
LOSSES = Field("losses", int, survives_replay=False)  # attempts in a row whose process died

EXTRAS = [field for field in ALL if not field.in_payload]
OPTIONS = [field for field in ALL if field.is_option]
LABELLED = [field for field in ALL if field.label is not None]
