"""Runs the guide's script on django-celery-beat's tables. Beat itself says what has to run."""

import io
import json
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from celery import Celery
from django.db import transaction
from django.test import TestCase
from django.utils import timezone
from django_celery_beat.models import (
    ClockedSchedule,
    CrontabSchedule,
    IntervalSchedule,
    PeriodicTask,
    SolarSchedule,
)
from django_celery_beat.schedulers import ModelEntry
from from_beat import move_all
from kombu.utils.json import dumps
from shop import tasks
from time_machine import travel

from django_delayq import get_job, get_queue
from django_delayq.models import Schedule
from django_delayq.testing import DelayQTestMixin

# ruff: noqa: PT009 - without pytest, only these show what differs.

app = Celery("shop")
app.conf.beat_schedule = {"in code": {"task": "shop.tasks.old_digest", "schedule": 60}}

STEP = timedelta(minutes=30)
START = datetime(2030, 5, 29, tzinfo=UTC)
BEAT_STOPS = START + timedelta(days=1, minutes=40)
SCRIPT_RUNS = BEAT_STOPS + timedelta(minutes=30)
END = START + timedelta(days=7)


def crontab(minute="0", hour="*", **fields):
    return {"crontab": CrontabSchedule.objects.create(minute=minute, hour=hour, **fields)}


def every(hours):
    return {"interval": IntervalSchedule.objects.create(every=hours, period="hours")}


def clocked(moment):
    return {"clocked": ClockedSchedule.objects.create(clocked_time=moment), "one_off": True}


def add(name, **fields):
    defaults = {"task": "shop.tasks.old_digest", "args": json.dumps([name])}
    return PeriodicTask.objects.create(name=name, **defaults | fields)


def beat(first, last):
    """The runs that beat makes if it wakes once in each step."""
    rows, runs = PeriodicTask.objects.filter(enabled=True), []
    entries = [ModelEntry(row, app=app) for row in rows]
    for step in range((last - first) // STEP + 1):
        with travel(moment := first + step * STEP, tick=False):
            for number, entry in enumerate(entries):
                if entry.is_due().is_due:
                    runs.append((entry.name, moment))
                    entries[number] = next(entry)
    for entry in entries:
        entry.save()
    return runs


def report():
    with redirect_stdout(io.StringIO()) as output:
        move_all()
    lines = (line.removeprefix("Left ") for line in output.getvalue().splitlines())
    return dict(line.split(": ", 1) for line in lines)


class Moving(DelayQTestMixin, TestCase):
    maxDiff = None

    def setUp(self):
        super().setUp()
        self.delayq.start_at(START)
        tasks.runs.clear()

    def test_the_runs_are_those_that_beat_would_have_made(self):
        later = START + timedelta(days=3, hours=2)
        rows = {
            "in its zone": crontab("30", "8", timezone="Asia/Kolkata"),
            "weekdays": crontab("0", "9", day_of_week="fri-mon"),
            "days of June": crontab("0", "9", day_of_month="*/2", month_of_year="6"),
            "a step over midnight": crontab("*/30", "21-3/2"),
            "a step of weekdays": crontab("0", "9", day_of_week="*/2", day_of_month="1-31"),
            "due during the cut-over": crontab("0", "1"),
            "due just before it": crontab("30", "0"),
            "interval": every(7),
            "interval due during the cut-over": every(25),
            "interval that starts later": every(11) | {"start_time": later},
            "interval that has started": every(11) | {"start_time": START + STEP},
            "expiring": crontab() | {"expires": later + STEP},
            "disabled": every(1) | {"enabled": False},
            "clocked": clocked(later),
            "clocked during the cut-over": clocked(START + timedelta(hours=25)),
            "clocked before it": clocked(START + STEP),
            "one-off": crontab("0", "5", day_of_week="sun") | {"one_off": True},
        }
        for name, fields in rows.items():
            add(name, **fields)
        with transaction.atomic():
            expected = beat(START, END)
            transaction.set_rollback(True)

        by_beat = beat(START, BEAT_STOPS)
        self.delayq.advance_to(SCRIPT_RUNS)
        self.assertEqual(list(report()), ["clocked before it"])
        self.assertEqual(list(report()), ["clocked before it"])
        self.delayq.advance_to(END)

        late = [
            (name, SCRIPT_RUNS if BEAT_STOPS < at < SCRIPT_RUNS else at) for name, at in expected
        ]
        self.assertEqual(sorted(by_beat + tasks.runs), sorted(late))
        self.assertEqual({name for name, _ in expected}, rows.keys() - {"disabled"})
        self.assertEqual(beat(SCRIPT_RUNS, SCRIPT_RUNS + 4 * STEP), [])
        self.assertTrue(tasks.digest.get_schedule("disabled").is_paused)

    def test_a_crontab_waits_for_its_start(self):
        add("a", **crontab("0", "9"), start_time=START + timedelta(days=2, hours=9))
        report()
        self.assertEqual(Schedule.objects.get().next_at, START + timedelta(days=2, hours=9))

    def test_arguments_and_options_arrive(self):
        kwargs = dumps({"amount": Decimal("1.50")})
        add("a", **every(1), kwargs=kwargs, queue="mail", priority=0, expire_seconds=90)
        self.assertEqual(report(), {})

        [job] = self.delayq.advance(hours=1)

        info = get_job(job.id).info()
        self.assertEqual((job.args, job.kwargs), (("a",), {"amount": Decimal("1.50")}))
        self.assertEqual((info.queue, info.priority), ("mail", 10))
        self.assertEqual(Schedule.objects.get().options["expires"], 90)

    def test_a_one_off_becomes_a_timer_with_its_key_or_its_queue(self):
        add("a", **clocked(END), expires=END + STEP)
        add("b", **clocked(END + STEP), queue="mail")
        report()

        self.assertEqual(tasks.digest.by_key("a").due_at, END)
        jobs = [(job.queue, job.due_at) for job in self.delayq.jobs()]
        self.assertEqual(jobs, [("default", END), ("mail", END + STEP)])

        get_queue().pause()
        self.delayq.advance_to(END + 2 * STEP)
        get_queue().resume()
        self.delayq.run()
        self.assertEqual(tasks.runs, [("b", END + STEP)])

    def test_what_cannot_be_moved_is_reported_and_left_to_beat(self):
        sunrise = SolarSchedule.objects.create(event="sunrise", latitude=1, longitude=1)
        reasons = {
            "in code": (every(1), "beat_schedule"),
            "solar": ({"solar": sunrise}, "solar"),
            "both days": (crontab(day_of_month="1-7", day_of_week="mon"), "both a day"),
            "bad crontab": (crontab("61"), "61"),
            "empty part": (crontab("1,,2"), "empty part"),
            "unknown": (every(1) | {"task": "gone"}, "TASKS lacks gone"),
            "priority": (every(1) | {"priority": 5}, "PRIORITIES lacks 5"),
            "queue": (every(1) | {"queue": "nowhere"}, "nowhere"),
            "routed": (every(1) | {"routing_key": "x"}, "routing"),
            "headers": (every(1) | {"headers": '{"tenant": 1}'}, "headers"),
            "no JSON": (every(1) | {"args": "['a']"}, "Expecting value"),
            "text": (every(1) | {"args": '"a"'}, "not a list"),
            "misfit": (every(1) | {"kwargs": '{"colour": 1}'}, "colour"),
            "expired": (every(1) | {"expires": timezone.now()}, "expired"),
            "too late": (every(2) | {"one_off": True, "expires": START + STEP}, "expires before"),
            "unstarted": (every(1) | {"enabled": False, "start_time": END}, "yet to start"),
        }
        for name, (fields, _) in reasons.items():
            add(name, **fields)
        add("celery.backend_cleanup", task="celery.backend_cleanup", **crontab())
        before = list(PeriodicTask.objects.values())

        left = report()

        self.assertEqual(left.keys(), reasons.keys())
        for name, (_, reason) in reasons.items():
            self.assertIn(reason, left[name])
        self.assertEqual(list(PeriodicTask.objects.values()), before)
        self.assertEqual((Schedule.objects.count(), self.delayq.jobs()), (0, []))
