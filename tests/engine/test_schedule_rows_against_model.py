"""Schedules in rows, under random changes, clock changes and mishaps. Each tick makes one job.

The model finds a cron schedule's ticks by looking at the wall clock every quarter of an hour, so it
shares no arithmetic with the code.
"""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from zoneinfo import ZoneInfo

import pytest
from django.db import connections, transaction

from django_delayq import BrokerUnavailable
from django_delayq.broker import Cancel
from django_delayq.broker.connection.clock import Clock as Estimate
from django_delayq.core import codec, fields, ids
from django_delayq.db import pairing, schedules
from django_delayq.engine.schedules import firing, tick_jobs
from django_delayq.models import Schedule
from tests.broker.choices import pick
from tests.broker.clock import Clock
from tests.broker.looking import depths, drain
from tests.broker.walking import draw, step, walk
from tests.db.helpers import catch_up, rows, with_databases
from tests.db.model_of_mishaps import MishapsMachine
from tests.support.claiming import HandWorker, declare_task

pytestmark = [with_databases, pytest.mark.usefixtures("records_on_postgres")]

ALIAS = "postgres"
# Times are in milliseconds.
MINUTE = 60_000
QUARTER, HOUR = 15 * MINUTE, 60 * MINUTE

# When a zone's clocks change, in UTC. Lord Howe's move by half an hour, and Havana's at midnight.
CLOCK_CHANGES = [
    ("Europe/Berlin", "2040-03-25 01:00"),
    ("Europe/Berlin", "2040-10-28 01:00"),
    ("America/Havana", "2040-03-11 05:00"),
    ("America/Havana", "2040-11-04 05:00"),
    ("Australia/Lord_Howe", "2040-03-31 15:00"),
    ("Australia/Lord_Howe", "2040-10-06 15:30"),
]
# Each expression's minutes and hours.
CRONS = {
    "0 * * * *": ([0], range(24)),
    "*/15 * * * *": ([0, 15, 30, 45], range(24)),
    "*/30 0-2 * * *": ([0, 30], [0, 1, 2]),
    "45 */2 * * *": ([45], range(0, 24, 2)),
    "30 2 * * *": ([30], [2]),
    "0 0 * * *": ([0], [0]),
    "15,45 0-3 * * *": ([15, 45], [0, 1, 2, 3]),
    "0,30 1-4,23 * * *": ([0, 30], [1, 2, 3, 4, 23]),
}
KEYS, PICKS = "abcde", range(60)
SEEDS = 1  # for each change of the clocks
COLUMNS = {
    "rule": [*CRONS, 7 * MINUTE, HOUR, 100 * MINUTE],
    "zone": [None, None, None, "Asia/Kathmandu"],  # None for the zone whose clocks change
    "catch_up": (0, 1, 1, 3, 100),
    "overlap": (False, True),
    "until": (None, None, None, None, -HOUR, HOUR, 3 * HOUR),  # from now
}
TRANSACTION = {"commits": (True, True, True, False), "has_rival": (False, False, True)}


def some_columns(random):
    return draw(random, {name: COLUMNS[name] for name in random.sample(sorted(COLUMNS), 2)})


def moment(millis):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)


@functools.cache
def is_cron_tick(expression, zone, millis):
    minutes, hours = CRONS[expression]
    before, local = (moment(at).astimezone(ZoneInfo(zone)) for at in (millis - QUARTER, millis))
    if "*" in "".join(expression.split()[:2]):
        times = [local]
    elif local.fold:
        times = []
    else:
        # A fixed time that the clocks have just jumped over ticks now.
        quarters = (local.replace(tzinfo=None) - timedelta(minutes=15 * back) for back in count())
        times = [local, *takewhile(before.replace(tzinfo=None).__lt__, quarters)]
    return any(time.minute in minutes and time.hour in hours for time in times)


@dataclass(frozen=True)
class Columns:
    rule: str | int  # a cron expression or an interval
    zone: str
    catch_up: int
    overlap: bool
    until: int | None
    version: int  # the argument
    is_paused: bool = False

    def of_row(self):
        is_cron = self.rule in CRONS
        return {
            "cron": self.rule if is_cron else "",
            "every": None if is_cron else timedelta(milliseconds=self.rule),
            "timezone": self.zone,
            "catch_up": self.catch_up,
            "overlap": self.overlap,
            "until": self.until and moment(self.until),
        }


@dataclass
class Run:
    key: str
    tick: int
    version: int
    has_started: bool = False
    may_be_lost: bool = False  # Redis may have lost its claim, which leaves it as a retry
    is_cancelled: bool = False
    has_ended: bool = False


@dataclass(frozen=True)
class Expected:
    """What one row should do."""

    columns: Columns
    identity: int  # a row that is cancelled and made again is another
    timing: tuple | None = None  # the rule and the zone that it last ran by
    origin: int = 0
    since: int | None = None  # the ticks after this are to come, or none is
    last_run: Run | None = None

    def ticks(self):
        if self.since is None:
            return iter(())
        (rule, zone), until = self.timing, self.columns.until
        if rule in CRONS:
            quarters = count((self.since // QUARTER + 1) * QUARTER, QUARTER)
            ticks = (each for each in quarters if is_cron_tick(rule, zone, each))
        else:
            ticks = (each for each in count(self.origin + rule, rule) if each > self.since)
        return takewhile(lambda tick: until is None or tick <= until, ticks)

    def going_on_from(self, since):
        row = replace(self, since=since)
        return row if next(row.ticks(), None) else replace(row, since=None)

    def with_columns(self, columns, now):
        row, timing = replace(self, columns=columns), (columns.rule, columns.zone)
        if columns.is_paused:
            return replace(row, since=None)
        if timing != self.timing:
            return replace(row, timing=timing, origin=now).going_on_from(now)
        return row.going_on_from(self.since or now)

    def due(self, now):
        passed = list(takewhile(now.__ge__, self.ticks()))
        if self.columns.catch_up:
            return passed[-self.columns.catch_up :]
        return [tick for tick in passed[-1:] if now - tick < MINUTE]


class Death(Exception):
    pass


class Scheduler(threading.local):
    """What the scheduler in this thread has locked and enqueued, and what is to befall it."""

    fate, has_rival = "lives", False


class RowsAndMishaps(MishapsMachine):
    def __init__(self, redis, clock, task, zone, other_thread, monkeypatch):
        super().__init__(redis)
        clock.advance(0)
        Schedule.objects.all().delete()
        self.clock, self.task, self.zone, self.other_thread = clock, task, zone, other_thread
        self.expected, self.instances, self.runs, self.claims = {}, [], {}, []
        self.numbers = count()
        # Whether Redis takes writes, and whether it surely knows the state of each job.
        self.is_up, self.is_current = True, True
        self.scheduler = Scheduler()
        self._watch_schedulers(monkeypatch)

    @property
    def now(self):
        return self.clock.millis

    @step(0, batch=lambda random: [draw(random, COLUMNS) for _ in KEYS])
    def start(self, batch):
        self.catch_up()
        for key, columns in zip(KEYS, batch, strict=True):
            self.repeat(key, columns, commits=True, has_rival=False)
        self.snapshot()

    @step(3, key=KEYS, columns=lambda random: draw(random, COLUMNS), **TRANSACTION)
    def repeat(self, key, columns, **how):
        columns = Columns(**self._resolved(columns), version=next(self.numbers))
        self._repeat(key, columns, **how)

    @step(2, key=KEYS, **TRANSACTION)
    def repeat_the_same(self, key, **how):
        """After a while without a scheduler, so that the row may have a tick to keep."""
        self._advance(QUARTER)
        if row := self.expected.get(key):
            columns = replace(row.columns, version=next(self.numbers), is_paused=False)
            self._repeat(key, columns, **how)

    def _repeat(self, key, columns, **how):
        row = self.expected.get(key) or Expected(columns, next(self.numbers))
        if columns.rule not in CRONS:
            row = replace(row, timing=None)
        options = {name: value for name, value in columns.of_row().items() if value != ""}
        task = self.task.using(key=key, **options)
        changed = row.with_columns(columns, self.now)
        instance = self._change(key, lambda: task.repeat(columns.version), changed, **how)
        if how["commits"]:
            self.instances.append((instance, row.identity, columns))

    @step(2, key=KEYS, changes=some_columns, **TRANSACTION)
    def update(self, key, changes, **how):
        if row := self.expected.get(key):
            columns = replace(row.columns, **self._resolved(changes))
            found, changed = Schedule.objects.filter(key=key), row.with_columns(columns, self.now)
            assert self._change(key, lambda: found.update(**columns.of_row()), changed, **how) == 1

    @step(2, number=PICKS, changes=some_columns, **TRANSACTION)
    def save(self, number, changes, **how):
        """The instance may be outdated. Its columns all count, but its timer does not."""
        instance, row, columns = self._instance(number)
        columns = replace(columns, **self._resolved(changes))
        for name, value in {**columns.of_row(), "args": [columns.version]}.items():
            setattr(instance, name, value)
        instance.is_paused = columns.is_paused
        if row:
            self._change(instance.key, instance.save, row.with_columns(columns, self.now), **how)
        else:
            with pytest.raises(Schedule.DoesNotExist):
                instance.save()

    @step(4, number=PICKS, verb=("pause", "resume", "resume", "cancel"), **TRANSACTION)
    def call(self, number, verb, **how):
        instance, row, _ = self._instance(number)
        if row is None:
            assert getattr(instance, verb)() is False
            return
        changed = row.with_columns(replace(row.columns, is_paused=verb == "pause"), self.now)
        after = None if verb == "cancel" else changed
        assert self._change(instance.key, getattr(instance, verb), after, **how) is True

    def _resolved(self, columns):
        columns = dict(columns)
        if "zone" in columns:
            columns["zone"] = columns["zone"] or self.zone
        if columns.get("until"):
            columns["until"] += self.now
        return columns

    def _instance(self, number):
        instance, identity, columns = pick(self.instances, number)
        row = self.expected.get(instance.key)
        return instance, row if row and row.identity == identity else None, columns

    def _change(self, key, call, row, commits, has_rival):
        """A rival scheduler runs before the transaction ends, and must leave the row alone."""
        self.scheduler.cancelled = []
        with transaction.atomic(ALIAS):
            result = call()
            if has_rival:
                self.other_thread.submit(self._fire_all, locked={key}).result()
            transaction.set_rollback(not commits, ALIAS)
        if commits:
            self._account_for_cancels(key, row)
        if commits and row:
            self.expected[key] = row
        elif commits:
            del self.expected[key]
        return result

    def _account_for_cancels(self, key, row):
        """Only a pause or a cancel cancels jobs: the row's own, and always its unstarted last."""
        cancelled = {ids.join("default", token) for token in self.scheduler.cancelled}
        runs = [self.runs[job_id] for job_id in cancelled & self.runs.keys()]
        if row and not row.columns.is_paused:
            assert not cancelled
        elif (last := self.expected[key].last_run) and self.is_current:
            assert last.has_started or last.is_cancelled or last in runs
        for run in runs:
            assert run.key == key
            run.is_cancelled = True
            run.has_ended |= not run.has_started

    @step(
        10,
        millis=(0, 59_999, MINUTE, QUARTER, QUARTER, 50 * MINUTE, 130 * MINUTE),
        offset=(None, None, -1, 0, 0),
        fate=("lives",) * 4 + ("sleeps", "dies before its commit", "dies before it sends"),
        has_rival=(False, False, True),
    )
    def pass_time(self, millis, offset, fate, has_rival):
        """With an `offset`, go to the next tick of any row, or to the millisecond before it."""
        ticks = [next(row.going_on_from(self.now).ticks(), 0) for row in self.expected.values()]
        if offset is not None and any(ticks):
            millis = min(filter(None, ticks)) + offset - self.now
        self._advance(millis)
        if fate != "sleeps":
            self._fire_all(fate=fate, has_rival=has_rival)

    def _advance(self, millis):
        self.redis.come_back()
        self.clock.advance(millis / 1000)
        if not self.is_up:
            self.redis.go_down()

    def _watch_schedulers(self, monkeypatch):
        lock_due, submit, scheduler = schedules.lock_due, tick_jobs.submit, self.scheduler

        def lock_and_meet_rival(*arguments):
            locked = lock_due(*arguments)
            scheduler.keys = {row.key for row in locked}
            if scheduler.has_rival:
                self.other_thread.submit(self._fire_all, locked=scheduler.keys).result()
            return locked

        def submit_and_meet_fate(operations, alias):
            submit(operations, alias)
            if isinstance(operations[0].command, Cancel):
                scheduler.cancelled += [each.command.target.token_or_key for each in operations]
                return
            scheduler.enqueues = [operation.command for operation in operations]
            if scheduler.fate == "dies before its commit":
                raise Death
            if scheduler.fate == "dies before it sends":
                connections[alias].run_on_commit.clear()

        monkeypatch.setattr(schedules, "lock_due", lock_and_meet_rival)
        monkeypatch.setattr(tick_jobs, "submit", submit_and_meet_fate)

    def _fire_all(self, fate="lives", has_rival=False, locked=frozenset()):
        scheduler, installation = self.scheduler, pairing.installation_id()
        scheduler.fate, scheduler.has_rival, scheduler.keys = fate, has_rival, None
        while scheduler.keys != set():
            scheduler.enqueues = []
            try:
                firing.fire_due(installation, "default", self.now)
            except Death:
                return
            except BrokerUnavailable:
                assert not self.is_up
                return
            assert scheduler.keys.isdisjoint(locked)
            self._account_for(scheduler.keys, scheduler.enqueues)
            if scheduler.enqueues and fate == "dies before it sends":
                self.is_current = False
                return
        for key in self.expected.keys() - locked:
            assert next(self.expected[key].ticks(), self.now + 1) > self.now

    def _account_for(self, keys, enqueues):
        """Check one committed batch: which ticks it must have fired, and which it may have."""
        fired = {key: {} for key in keys}
        for enqueue in enqueues:
            [(token, payload)] = enqueue.jobs
            key = codec.decode_call(payload).overrides[fields.SCHEDULE.name]
            fired[key][ids.join("default", token)] = enqueue.extras[fields.TICK.name]
        assert sum(map(len, fired.values())) == len(enqueues)
        for key, ticks in fired.items():
            row = self.expected[key]
            due, run = row.due(self.now), row.last_run
            if row.columns.overlap or run is None:
                allowed = [due]
            elif not self.is_current or run.may_be_lost:
                allowed = [due, []]
            else:
                is_running = any(self.runs[job.id] is run for _, job in self.claims)
                is_going = is_running or not (run.has_started or run.has_ended)
                allowed = [[] if is_going else due]
            assert list(ticks.values()) in allowed, row
            for job_id, tick in ticks.items():
                assert job_id not in self.runs
                run = self.runs[job_id] = Run(key, tick, row.columns.version)
            self.expected[key] = replace(row, last_run=run).going_on_from(self.now)

    @step(
        6, ends=lambda random: random.choices(["succeed", "retry", "bury", None], [5, 1, 1, 1], k=7)
    )
    def work(self, ends):
        """Start what can start, and end each attempt in some way, unless it runs long."""
        self.catch_up()
        worker = HandWorker(lease=0)
        for claimed in drain(worker):
            run = self.runs[claimed.id]
            assert not run.has_ended
            run.has_started = True
            assert (claimed.get(fields.SCHEDULE), claimed.get(fields.TICK)) == (run.key, run.tick)
            assert codec.decode_call(claimed.payload).args == [run.version]
            self.claims.append((worker, claimed))
        claims, self.claims = self.claims, []
        for number, (worker, claimed) in enumerate(claims):
            run, end = self.runs[claimed.id], pick(ends, number)
            if end is None:
                self.claims.append((worker, claimed))
            elif end != "retry":
                run.has_ended |= getattr(worker, end)(claimed) is not None
            else:
                worker.retry(claimed, delay=HOUR / 1000)
        self.store()

    @step(2, mishap=("go_down", "snapshot", "snapshot"))
    def notify(self, mishap):
        getattr(self, mishap)()
        if mishap == "go_down":
            self.is_up = self.is_current = False

    @step(2, number=PICKS, everything=(False, False, True))
    def lose_writes(self, number, everything):
        self.lose(number, everything)
        for _, claimed in self.claims:
            self.runs[claimed.id].may_be_lost = True
        self.is_up, self.is_current = True, False
        self._advance(0)

    def catch_up(self):
        self.redis.come_back()
        catch_up(unasked=True)
        self.is_up = self.is_current = True

    def check(self):
        ticks = {key: next(row.ticks(), None) for key, row in self.expected.items()}
        found = {row.key: row.next_at for row in Schedule.objects.all()}
        assert found == {key: tick and moment(tick) for key, tick in ticks.items()}

    def finish(self):
        """Each tick's job ends, and no schedule has stopped."""
        self.catch_up()
        self.pass_time(HOUR, None, "lives", has_rival=False)
        self.check()
        self._run_dry()
        assert rows(ALIAS) == 0

    def _run_dry(self):
        for _ in range(200):
            if all(run.has_ended for run in self.runs.values()):
                break
            self._advance(HOUR)
            self.work(["succeed"])
        assert [run for run in self.runs.values() if not run.has_ended] == []
        assert depths().keys() <= {"dead"}


@pytest.fixture
def other_thread():
    with ThreadPoolExecutor(1) as thread:
        yield thread
        thread.submit(connections.close_all).result()


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
def test_each_tick_makes_one_job_whatever_happens(redis, monkeypatch, other_thread, zone, change):
    changes_at = round(datetime.fromisoformat(f"{change}Z").timestamp() * 1000)
    offsets = {moment(changes_at - back).astimezone(ZoneInfo(zone)).utcoffset() for back in (0, 1)}
    assert len(offsets) == 2
    clock, task = Clock(redis.client, monkeypatch), declare_task("digest")
    monkeypatch.setattr(Estimate, "not_before", lambda self, moment: clock.millis / 1000)
    monkeypatch.setattr(Estimate, "not_after", lambda self, moment: clock.millis * 1000)
    monkeypatch.setattr(firing, "BATCH", 2)
    for seed in range(SEEDS):
        clock.millis = changes_at - 2 * HOUR - 12_345
        with monkeypatch.context() as patches:
            machine = RowsAndMishaps(redis, clock, task, zone, other_thread, patches)
            walk(machine, f"{change} {seed}", length=60)
