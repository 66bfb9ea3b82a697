"""Changes the schedules that are rows, and writes each change in the ledger."""

import time
from datetime import timedelta

from django_delayq.models import Schedule
from tests.tools.chaos.ledger import note
from tests.tools.chaos.project import tasks
from tests.tools.chaos.project.models import Lock, Mark
from tests.tools.chaos.schedule_rows import LONGEST_INTERVAL

KEYS, BUSY_KEYS = 100, 10
# The first few tick so often that every outage leaves them several ticks to catch up at once.
QUICK_KEYS = 3
# More than fall into any outage, so that no tick may be dropped for being late.
CATCH_UP = 100


def change_one(call, random):
    """Only inside a transaction. Any producer may change any schedule."""
    key = str(random.randrange(random.choice([KEYS, KEYS, BUSY_KEYS])))
    Lock.take(f"schedule {key}")
    schedule = tasks.row_tick.get_schedule(key)
    if schedule is None:
        verb = "repeat"
    elif schedule.is_paused:
        verb = random.choice(["resume", "resume", "resume", "repeat", "cancel"])
    else:
        verb = random.choice(["repeat", "save", "update", "pause", "pause", "cancel"])

    began = time.time()
    match verb:
        case "repeat":
            every = 0.5 if int(key) < QUICK_KEYS else LONGEST_INTERVAL
            timing = {"every": every, "catch_up": CATCH_UP, "overlap": random.random() < 0.4}
            queue = random.choice(["plain", "atomic"])
            schedule = tasks.row_tick.using(key=key, queue=queue, **timing).repeat(key, call)
        case "save":
            schedule.args = (key, call)
            schedule.save()
        case "update":
            every = timedelta(seconds=LONGEST_INTERVAL if schedule.every.seconds == 4 else 4)
            Schedule.objects.filter(pk=schedule.pk).update(every=every)
            schedule.refresh_from_db()
        case _:
            getattr(schedule, verb)()
    _note(call, verb, began, schedule)


def cancel_all():
    """Only inside a transaction, and with no producer left."""
    for schedule in Schedule.objects.all():
        began = time.time()
        schedule.cancel()
        _note(f"end-{schedule.key}", "end", began, schedule)


def _note(call, verb, began, schedule):
    note(
        "change",
        key=schedule.key,
        call=call,
        verb=verb,
        began=began,
        version=schedule.args[1],
        first_tick=round(schedule.next_at.timestamp() * 1000) if schedule.next_at else 0,
        every=schedule.every // timedelta(milliseconds=1),
        overlap=schedule.overlap,
    )
    Mark.objects.create(call=call)
