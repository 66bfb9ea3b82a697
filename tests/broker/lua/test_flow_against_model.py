"""Random operations on limited, dependent, expiring and periodic jobs, judged by a model."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from unittest import mock

import pytest

from django_delayq import CurrentJob, get_queue
from django_delayq.broker import Leases, find_damage, get_server
from django_delayq.core.ids import join, token_of_tick
from django_delayq.core.job import EventKind, Hold, Settlement
from django_delayq.engine.dependencies import resolver
from django_delayq.engine.limits import QueueLimits
from django_delayq.engine.schedules.in_code import Ticker
from tests.broker.choices import ENDINGS, error_of, handle, pick, replay_or_discard
from tests.broker.flow_model import FINAL, FlowJob, FlowModel, Scope
from tests.broker.looking import depths, ids, lasting_keys, listed
from tests.broker.walking import draw, step, walk
from tests.project.models import Effect
from tests.support.claiming import HandWorker, do_chores, enqueue_locked
from tests.support.indexes import mismatches

DEFAULT, MAIL = QUEUES = Scope("default"), Scope("mail", starts=3)
FORGETFUL = Scope("forgetful")
PERIODIC = Scope("periodic", concurrency=1)
# Each task with its queue.
TASKS = {
    Scope("single", concurrency=1): DEFAULT,
    Scope("paced", starts=2): DEFAULT,
    Scope("paced_pair", starts=3, seconds=2, concurrency=2): DEFAULT,
    Scope("free"): DEFAULT,
    FORGETFUL: DEFAULT,
    Scope("letter"): MAIL,
    Scope("single_letter", starts=2, concurrency=1): MAIL,
}
TENANT_TASKS = {
    Scope("tenant", group_starts=1): DEFAULT,
    Scope("tenant_pair", starts=3, seconds=2, concurrency=2, group_starts=2): DEFAULT,
    Scope("tenant_letter", group_starts=2): MAIL,
    Scope("free_tenant", has_groups=True): DEFAULT,
}
TASKS |= TENANT_TASKS
# Only a walk that has one of these as its focus uses it.
ORDERED_TASKS = {
    Scope("in_order", concurrency=1, is_ordered=True): DEFAULT,
    Scope("paced_in_order", starts=3, concurrency=1, group_starts=2, is_ordered=True): DEFAULT,
    Scope("letter_in_order", concurrency=1, is_ordered=True): MAIL,
}
ROOMY_TASKS = {
    Scope("roomy", starts=9, concurrency=6): DEFAULT,
    Scope("roomy_rate", starts=6): DEFAULT,
    Scope("roomy_slots", concurrency=5): DEFAULT,
    Scope("roomy_letter", starts=4, concurrency=4): MAIL,
}
QUEUE_OF = TASKS | ORDERED_TASKS | ROOMY_TASKS
OBJECTS = (Effect(pk=1), Effect(pk=2), None)
EVERY = 2
MAX_WAIT = 2
# A dead worker's chores come up again after this many milliseconds.
HOLD = 5000
LISTED = ("scheduled", "waiting", "ready", "running", "dead")
SUCCESS = (EventKind.SUCCEEDED, None, False)
LOSS = (EventKind.LOST, None, False)

PICKS = range(60)
EITHER = (False, True)
DELAYS = (0, 0, 0, 1, 2)
MOSTLY_SUCCESS = [SUCCESS] * 4 + ENDINGS
NEW_JOB = {
    "number": PICKS,
    "priority": (0, 0, 0, 10, -3),
    "delay": DELAYS,
    "group": (None, "x", "x", "y"),
    "key": (None, None, None, None, "a", "b"),
    "conflict": ("replace", "keep", "debounce"),
    "after": lambda random: random.sample(range(6), random.choice([0, 0, 0, 0, 1, 1, 2, 3])),
    "when": ("succeeded", "succeeded", "finished", "failed"),
    "expires": (None, None, None, None, "duration", "moment"),
}


def new_jobs(count):
    return lambda random: [draw(random, NEW_JOB) for _ in range(count)]


class Died(BaseException):
    pass


class Dying:
    """Stands in for the server in a worker that dies after so many scripts."""

    def __init__(self, scripts):
        self.scripts = scripts

    def run(self, *arguments):
        if self.scripts == 0:
            raise Died
        self.scripts -= 1
        return get_server().run(*arguments)


class Child(HandWorker):
    """`alarm` is the millisecond at which a real one would next make an exchange unasked."""

    def __init__(self, queue, alone):
        super().__init__(queue.name, isolated=alone)
        self.queue, self.alone, self.alarm = queue, alone, 0


class FlowAndModel:
    def __init__(self, client, clock, tasks, hints, focus=None, locks=(None,)):
        # Ticks then fall at the same steps, and their tokens after all others, on every run.
        clock.advance(7200 - clock.millis // 1000 % 3600)
        self.client, self.clock, self.tasks, self.hints = client, clock, tasks, hints
        self.model, self.focus, self.locks = FlowModel(clock), focus, locks
        self.children = [Child(queue, alone) for alone in (False, False, True) for queue in QUEUES]
        self.leases = {
            each: Leases(get_server(), each.name, QueueLimits(each.name)) for each in QUEUES
        }
        self.tickers = [Ticker(tasks[PERIODIC]._options) for _ in range(2)]
        self.tickers[0].fire(clock.millis)
        self.claims, self.chores_held_until = {}, 0

    @step(0, in_use=lambda random: random.choices(list(TASKS), k=2), batch=new_jobs(8))
    def start(self, in_use, batch):
        """With only a few tasks in use, their jobs get in each other's way."""
        self.in_use = [self.focus, self.focus, in_use[0]] if self.focus else in_use
        self.enqueue(batch)

    @step(5, batch=new_jobs(2))
    def enqueue(self, batch):
        for new_job in batch:
            self.enqueue_one(**new_job)

    @step(1, batch=new_jobs(2), seconds=(0.25, 1, 2.04))
    def debounce(self, batch, seconds):
        for new_job in batch:
            self.enqueue_one(
                **new_job | {"number": 0, "key": "a", "conflict": "debounce", "delay": 2}
            )
            self.clock.advance(seconds)

    def enqueue_one(self, *, number, priority, delay, group, key, conflict, after, when, expires):
        task, now = pick(self.in_use, number), self.clock.millis
        job = FlowJob("", priority, key and (task, key), task=task, queue=QUEUE_OF[task])
        options = {"priority": priority, "delay": delay, "about": pick(OBJECTS, number // 2)}
        if group and task.takes_groups:
            options["group"] = job.group = group
        if key and conflict == "debounce":
            options |= {"key": key, "max_wait": MAX_WAIT}
            job.ceiling = now + MAX_WAIT * 1000
        elif key:
            options |= {"key": key, "on_conflict": conflict}
        if after and (known := [other for other in self.model.jobs if not is_forgotten(other)]):
            job.after = tuple(dict.fromkeys(pick(known, -1 - back) for back in after))
            options["after"] = ids(job.after)
            options["when"] = job.when = when
        if expires == "duration":
            options["expires"], job.lifetime = 1, 1000
        elif expires == "moment":
            options["expires"] = datetime.fromtimestamp(now // 1000 + 3, UTC)
            job.deadline = (now // 1000 + 3) * 1000
        real = self.tasks[task].using(**options)
        if not job.after and (lock := pick(self.locks, number // 3)):
            job.lock = f"{job.queue.name} {lock}"
            job.id = enqueue_locked(real, lock).id
        else:
            job.id = real.enqueue().id
        self.model.enqueue(job, delay, conflict)

    @step(5, seconds=(0.001, 0.02, 0.25, 0.25, 1, 1, 1.02, 2.04, 5))
    def let_time_pass(self, seconds):
        self.clock.advance(seconds)

    @step(3, number=PICKS, target=("running", "unstarted", "a"), delay=(None, None, 0, 2))
    def cancel_or_reschedule(self, number, target, delay):
        if candidates := self.model.in_phase(target):
            jobs = [pick(candidates, number)]
            real = handle(*jobs)
        else:
            task, key = pick(self.in_use, number), "a"
            real, jobs = self.tasks[task].by_key(key), self.model.holders((task, key))
        self.change(real, jobs, delay)

    def change(self, real, jobs, delay):
        if delay is None:
            assert real.cancel() == self.model.cancel(jobs)
        else:
            assert real.reschedule(delay=delay) == self.model.reschedule(jobs, delay)

    @step(6, number=PICKS, want=(1, 2, 4), idle=(4, 4, 4, 1, 0))
    def claim(self, number, want, idle):
        self.exchange(self.child(number), want, idle)

    @step(6, number=PICKS, ending=MOSTLY_SUCCESS, want=(0, 0, 1, 2), began_late=EITHER)
    def settle(self, number, ending, want, began_late):
        if self.claims:
            job = pick(list(self.claims), number)
            began_late = began_late and self.model.since_start(job) < 1000 and not job.is_prefetched
            if began_late:
                self.model.begin(job)
            self.exchange(self.end_attempt(job, ending, duration=0 if began_late else None), want)

    @step(2, number=PICKS, seconds=([1], [1, 2], [3, 1]), dead=(False, False, True), want=(0, 2))
    def hold_group(self, number, seconds, dead, want):
        """Several running jobs of a group each ask for a hold, as when all get a 429."""
        self.claim(number, 4, 4)
        chosen = self.claims and pick(list(self.claims), number)
        jobs = [job for job in self.claims if job.slot == chosen.slot]
        for job, delay in zip(jobs, seconds, strict=False):
            ending = (EventKind.FAILED if dead else EventKind.POSTPONED, delay, dead)
            self.model.hold(job, delay)
            self.exchange(self.end_attempt(job, ending, hold=Hold(delay, (job.task.name,))), want)

    @step(3, number=PICKS, ending=MOSTLY_SUCCESS, chores=EITHER)
    def run_attempt(self, number, ending, chores):
        self.claim(number, 2, 2)
        self.settle(-1, ending, want=0, began_late=False)
        if chores:
            self.do_all_chores()

    @step(3, number=PICKS, again=(False, True, True))
    def reap(self, number, again):
        """If it happens again, the jobs are suspects."""
        child = self.child(number)
        for _ in range(1 + again):
            self.exchange(child, 1)
            orphans = self.leases[child.queue].claimed_by(child.owner, gone=True)
            lost = [job for job in self.claims if job.owner == child.owner]
            assert sorted(ids(orphans)) == sorted(ids(lost))
            self.leases[child.queue].settle([Settlement(job, EventKind.LOST) for job in orphans])
            for job in lost:
                del self.claims[job]
                self.model.settle(job, *LOSS)

    @step(2, number=PICKS, replay=EITHER)
    def replay_or_discard(self, number, replay):
        if not self.model.in_phase("dead"):
            self.run_attempt(number, (EventKind.FAILED, None, True), chores=True)
        job = pick(self.model.in_phase("dead") or self.model.jobs, number)
        outcome, expected = replay_or_discard(self.model, job, replay)
        assert outcome == expected

    @step(2, number=PICKS, pause=(False, False, False, True))
    def pause_or_resume(self, number, pause):
        self.set_paused(self.child(number).queue, pause)

    @step(3, number=PICKS)
    def tick(self, number):
        pick(self.tickers, number).fire(self.clock.millis)
        for tick in self.model.tick(EVERY * 1000):
            job_id = join(DEFAULT.name, token_of_tick(PERIODIC.name, tick))
            self.model.add_tick(FlowJob(job_id, 0, None, task=PERIODIC, queue=DEFAULT), tick)

    @step(2)
    def do_all_chores(self):
        assert do_chores(*(queue.name for queue in QUEUES)) == []
        self.follow_dependents()
        if self.clock.millis >= self.chores_held_until:
            assert list(filter(self.model.news_for, self.model.jobs)) == []

    @step(2, number=PICKS, scripts=range(1, 6))
    def do_some_chores_and_die(self, number, scripts):
        server, deaths = Dying(scripts), []
        with mock.patch.object(resolver, "get_server", return_value=server), suppress(Died):
            resolver.do_chores(self.child(number).queue.name, lambda *death: deaths.append(death))
        assert deaths == []
        if server.scripts == 0:
            self.chores_held_until = self.clock.millis + HOLD
        self.follow_dependents()

    @step(1)
    def compare_every_job(self):
        """Too slow to follow every step."""
        states = {}
        for job in self.model.jobs:
            if not is_forgotten(job):
                info = handle(job).info()
                states[job] = info.state
                assert info.state in self.model.shown_states(job)
                assert (info.attempts, info.superseded_by) == (job.attempts, job.winner)
                assert job.phase in FINAL or round(info.due_at.timestamp() * 1000) == job.due
        for queue in QUEUES:
            own = [(state, job.id) for job, state in states.items() if job.queue == queue]
            found = [(state, job.id) for state in LISTED for job in listed(state, queue.name)]
            assert sorted(found) == sorted(entry for entry in own if entry[0] in LISTED)
            assert depths(queue.name) == Counter(state for state, _ in found)

    def check(self):
        """The indexes agree with the jobs, and nobody sleeps through a start or an expiry."""
        assert mismatches(self.client) == []
        assert not any(find_damage(get_server(), queue.name) for queue in QUEUES)
        self.hear_hints()
        for child in self.children:
            owed = self.model.next_start(child.queue, child.alone)
            if not child.alone:
                owed = min(owed, self.model.next_expiry(child.queue))
                assert child.alarm <= max(owed, self.clock.millis)
            elif owed <= self.clock.millis:
                assert self.leases[child.queue].renew([]).has_poison_jobs
        # One that is awake misses no hint, so one in each queue tries to go back to sleep.
        for child in self.children[: len(QUEUES)]:
            if child.alarm <= self.clock.millis:
                self.exchange(child, 0)

    def child(self, number):
        """One of a queue that is in use."""
        queues = {job.queue for job in self.model.jobs if job.phase not in FINAL} or QUEUES
        return pick([child for child in self.children if child.queue in queues], number)

    def hear_hints(self):
        self.hints.ping()
        while (message := self.hints.get_message(timeout=10))["type"] != "pong":
            for child in self.children:
                if f"{{{child.queue.name}}}".encode() in message["channel"]:
                    child.alarm = 0

    def set_paused(self, queue, pause):
        real = get_queue(queue.name)
        (real.pause if pause else real.resume)()
        (self.model.paused.add if pause else self.model.paused.discard)(queue)
        assert real.stats().paused == pause

    def end_attempt(self, job, ending, duration=None, hold=None):
        """Returns the child, whose next exchange tells Redis. A job's result is its id."""
        (child, claimed), (kind, delay, dead) = self.claims.pop(job), ending
        outcome = f'="{job.id}"'.encode() if ending == SUCCESS else error_of(kind, job.attempts)
        started = None if duration is None else self.clock.millis
        settlement = Settlement(claimed, kind, outcome, delay, dead, started, duration, hold=hold)
        child.claims.settle(settlement)
        self.model.settle(job, *ending)
        return child

    def exchange(self, child, want, idle=4):
        self.hear_hints()
        model, queue, now = self.model, child.queue, self.clock.millis
        # The model takes a process for suspects to be always on its way.
        self.client.hset(f"delayq:{{{queue.name}}}:meta", "alone_until", now + 1)
        exchanged = child.claims.exchange(want, idle)
        assert all(state for _, state in exchanged.settled)
        expired = [join(queue.name, token) for token, _ in exchanged.expired]
        assert sorted(expired) == sorted(ids(model.expire(queue) if want else []))

        for position, claimed in enumerate(exchanged.jobs):
            [job] = [job for job in model.jobs if job.id == claimed.id]
            assert model.objections(job, child.alone) == []
            assert position < (want if model.may_prefetch(job) else idle)
            assert [not error for error in CurrentJob(claimed).errors()] == list(job.successes)
            if all(job.successes):
                assert CurrentJob(claimed).results() == ids(job.after)
            model.start(job, child.owner, position >= idle)
            self.claims[job] = child, claimed
        if not child.alone:
            model.note_exchange(queue)

        owed = model.next_start(queue, child.alone)
        if len(exchanged.jobs) < want and owed <= now:
            assert len(exchanged.jobs) >= idle
            assert exchanged.needs_idle
        # Its own hint is no excuse for a wrong wait.
        self.hear_hints()
        child.alarm = inf if exchanged.wait is None else now + round(exchanged.wait * 1000)
        assert child.alarm <= max(owed, now)
        return exchanged

    def follow_dependents(self):
        """When each hears is up to the chores. What it hears is not."""
        for job in self.model.in_phase("unstarted"):
            if news := self.model.news_for(job):
                # A job that a limit holds back shows as waiting too, so its state does not tell.
                blocked = f"delayq:{{{job.queue.name}}}:waiting"
                if self.client.zscore(blocked, job.id[-20:]) is None:
                    self.model.hear(job)
                    if (news, job.when) == ("cancelled", "succeeded") and not is_forgotten(job):
                        assert handle(job).info().error.type.endswith("PrerequisiteFailed")

    def work_until_idle(self):
        """Does all that Redis asks for at this moment."""
        for _ in range(200):
            is_busy = False
            for child in self.children:
                for job in [job for job in self.claims if job.owner == child.owner]:
                    self.end_attempt(job, SUCCESS)
                exchanged = self.exchange(child, 4)
                if exchanged.has_chores:
                    self.do_all_chores()
                is_busy |= any([exchanged.jobs, exchanged.settled, exchanged.has_chores])
                is_busy |= bool(exchanged.expired) or exchanged.wait == 0
            if not is_busy:
                return
        raise AssertionError("The workers are never left to sleep.")

    def drain(self):
        """Time only moves to where a worker was told to wake up."""
        for queue in set(self.model.paused):
            self.set_paused(queue, False)
        for job in self.model.in_phase("dead"):
            assert replay_or_discard(self.model, job, replay=False) == ("applied", "applied")
        for _ in range(200):
            self.work_until_idle()
            alarm = min(child.alarm for child in self.children)
            if alarm == inf:
                return
            if any(map(self.model.news_for, self.model.jobs)):
                assert alarm <= self.chores_held_until
            self.clock.advance((alarm - self.clock.millis) / 1000)
        raise AssertionError("The workers are never done.")

    def finish(self):
        self.compare_every_job()
        self.drain()
        assert [job for job in self.model.jobs if job.phase not in FINAL] == []
        assert [depths(queue.name) for queue in QUEUES] == [{}, {}]
        assert lasting_keys(self.client) == {"schedules"}
        assert self.client.keys("delayq:*:starts:*:*") == self.client.keys("delayq:*:lock*") == []


class OrderAndModel(FlowAndModel):
    """Also meddles with heads, which an even choice among all the jobs seldom hits."""

    @step(8, number=PICKS, retry=EITHER, delay=(None, None, 0, 2))
    def move_a_head(self, number, retry, delay):
        if retry:
            self.run_attempt(number, (EventKind.FAILED, 20, False), chores=False)
        unstarted = [job for job in self.model.in_phase("unstarted") if job.task.is_ordered]
        if heads := [job for job in unstarted if job in self.model.heads(job)]:
            self.claim(number, 1, 0)
            head = pick(heads, number)
            self.change(handle(head), [head], delay)


class BacklogAndModel(FlowAndModel):
    """Keeps lines long and asks for many jobs, so that claims take several and prefetch them."""

    @step(5, batch=new_jobs(6), is_bare=EITHER)
    def enqueue_backlog(self, batch, is_bare):
        # The number picks the focus, no object and no lock.
        bare = {"key": None, "expires": None, "number": 10} if is_bare else {}
        for new_job in batch:
            self.enqueue_one(
                **new_job | {"priority": 0, "delay": 0, "group": None, "after": []} | bare
            )

    @step(8, number=PICKS, want=(3, 8), idle=(0, 1, 2, 8), ending=MOSTLY_SUCCESS)
    def settle_all_and_claim(self, number, want, idle, ending):
        child = self.child(number)
        for job in [job for job in self.claims if job.owner == child.owner]:
            self.end_attempt(job, ending)
        self.exchange(child, want, idle)


def is_forgotten(job):
    return job.task == FORGETFUL and job.phase in FINAL


@pytest.fixture
def tasks(client, configure, declare, small_reserve):
    configure(AUDIT="off", QUEUES={MAIL.name: {"rate_limit": MAIL.rate_limit}})
    tasks = {PERIODIC: declare(PERIODIC.name, every=EVERY)}
    for task, queue in QUEUE_OF.items():
        limits = {"rate_limit": task.rate_limit, "concurrency": task.concurrency or None}
        limits |= {"group_rate_limit": task.group_rate_limit, "ordered": task.is_ordered}
        keep_result = 0 if task == FORGETFUL else 3600
        tasks[task] = declare(task.name, queue=queue.name, keep_result=keep_result, **limits)
    return tasks


@pytest.fixture
def hints(client):
    with client.pubsub() as hints:
        hints.psubscribe("delayq:*:work")
        yield hints


@pytest.mark.parametrize(
    "seed",
    [*range(4), *(pytest.param(seed, marks=pytest.mark.real_redis) for seed in range(4, 25))],
)
def test_every_start_is_allowed_none_is_late_and_nothing_is_left_behind(
    client, clock, tasks, hints, seed
):
    walk(FlowAndModel(client, clock, tasks, hints), seed, length=80)


@pytest.mark.real_redis
@pytest.mark.parametrize("seed", range(100, 112))
def test_so_it_is_with_a_rate_and_holds_for_each_group(client, clock, tasks, hints, seed):
    focus = pick(list(TENANT_TASKS), seed)
    walk(FlowAndModel(client, clock, tasks, hints, focus), seed, length=80)


@pytest.mark.real_redis
@pytest.mark.parametrize("seed", range(200, 213))
def test_so_it_is_with_locks(client, clock, tasks, hints, seed):
    focus = pick(list(TASKS), seed)
    walk(FlowAndModel(client, clock, tasks, hints, focus, locks=(1, 1, 2, None)), seed, length=80)


@pytest.mark.parametrize(
    "seed", [300, *(pytest.param(seed, marks=pytest.mark.real_redis) for seed in range(301, 316))]
)
def test_so_it_is_with_an_order_for_each_group(client, clock, tasks, hints, seed):
    focus = pick(list(ORDERED_TASKS), seed)
    walk(OrderAndModel(client, clock, tasks, hints, focus), seed, length=80)


@pytest.mark.parametrize(
    "seed", [400, *(pytest.param(seed, marks=pytest.mark.real_redis) for seed in range(401, 416))]
)
def test_so_it_is_with_backlogs_under_wide_limits(client, clock, tasks, hints, seed):
    focus, locks = pick(list(ROOMY_TASKS), seed), (1, None, None, None) if seed % 3 else (None,)
    walk(BacklogAndModel(client, clock, tasks, hints, focus, locks), seed, length=60)
