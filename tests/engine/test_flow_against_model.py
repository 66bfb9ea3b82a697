"""Limited, expiring and dependent jobs, and mishaps. No job is stranded and no slot leaks.

Each death has one handler, and no handler runs without a death.
"""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product

import pytest
from django.db import transaction

from django_delayq import BrokerUnavailable, CurrentJob, Job
from django_delayq.broker import EventStream, get_server
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.models import JobRecord, LostJob
from tests.broker.choices import pick
from tests.broker.looking import depths, drain, ids, lasting_keys, listed
from tests.broker.walking import draw, step, walk
from tests.db.helpers import catch_up, hour, rows, with_databases
from tests.db.model_of_mishaps import ALIASES, COMMITS, MishapsMachine
from tests.project.models import Effect
from tests.support.claiming import HandWorker, declare_task, do_chores, store_events
from tests.support.indexes import mismatches

pytestmark = pytest.mark.postgres

QUEUES = ("default", "mail")
EXPIRIES = {"never": None, "later": hour(1), "at once": datetime(2020, 1, 1, tzinfo=UTC)}
# Well short of the minute after which a dependent is linked again in any case.
PATIENCE = 15

PICKS = range(60)
ROUTES = list(product(COMMITS, ALIASES))
ANY_QUEUE = ("default", *QUEUES)
NEW_JOB = {
    "route": ROUTES,
    "queue": ANY_QUEUE,
    "group": ("x", "x", "y", None),
    "after": lambda random: random.sample(range(4), random.choice([0, 0, 1, 1, 2])),
    "when": ("succeeded", "succeeded", "finished", "failed"),
    "handler": (None, *QUEUES),
    "expiry": ["never"] * 5 + ["later"] * 4 + ["at once"],
}


@dataclass(eq=False)
class Expected:
    handle: Job
    group: str | None  # without one, the job is not limited
    after: list["Expected"]
    is_overdue: bool
    when: str
    has_handler: bool
    replays: int = 0
    has_died: bool = False
    is_cancelled: bool = False
    is_discarded: bool = False
    has_succeeded: bool = False

    @property
    def id(self):
        return self.handle.id

    def ends(self):
        """The states that it may end in, if every further attempt succeeds."""
        reasons = {
            "succeeded": self.has_succeeded,
            "discarded": self.is_discarded,
            "expired": self.is_overdue,
            "cancelled": self.is_cancelled or not self.may_start(),
        }
        return {state for state, applies in reasons.items() if applies}

    def may_start(self):
        if self.when == "succeeded":
            return all(job.has_succeeded for job in self.after)
        failed = [job for job in self.after if job.has_died or job.ends() - {"succeeded"}]
        have_ended = all(job.has_succeeded or job in failed for job in self.after)
        return have_ended and (self.when == "finished" or bool(failed))

    def final_states(self):
        """A failure may have been replayed, or a cancel may have come too late."""
        is_spared = self.when == "failed" and all(job.has_succeeded for job in self.after)
        return self.ends() | ({"cancelled"} if is_spared else set())


class FlowAndMishaps(MishapsMachine):
    queues = QUEUES

    def __init__(self, redis, limited, free, handlers):
        super().__init__(redis)
        self.limited, self.free, self.handlers = limited, free, handlers
        # Each death as the job's id and its replays so far, and the dead job's id by its handler's.
        self.deaths, self.handled = set(), {}
        self.jobs, self.claims, self.dead = {}, [], set()

    @step(0, batch=lambda random: [draw(random, NEW_JOB) for _ in range(5)])
    def start(self, batch):
        for new_job in batch:
            self.enqueue(**new_job)
        self.claim("default")
        self.do_chores()
        self.snapshot()

    @step(6, **NEW_JOB)
    def enqueue(self, route, queue, group, after, when, handler, expiry):
        commit, alias = route
        known = list(self.jobs.values())
        after = list(dict.fromkeys(pick(known, -1 - back) for back in after if known))
        task = self.limited[queue].using(group=group) if group else self.free
        task = task.using(queue=queue, database=alias, after=ids(after), expires=EXPIRIES[expiry])
        when = when if after else "succeeded"
        task = task.using(when=when, on_dead=self.handlers.get(handler))
        # Without a transaction or a key, a job is only as safe as Redis.
        with commit(alias), transaction.atomic(alias):
            job = task.using(about=Effect(pk=len(known) % 3)).enqueue()
        self.jobs[job.id] = Expected(job, group, after, expiry == "at once", when, bool(handler))

    @step(1, route=ROUTES, number=PICKS)
    def cancel(self, route, number):
        (commit, alias), job = route, pick(list(self.jobs.values()), number)
        is_dead = job.id in self.dead
        with commit(alias):
            job.handle.cancel(database=alias)
        job.is_cancelled |= not (is_dead or job.has_succeeded or job.is_discarded)

    @step(4, queue=ANY_QUEUE)
    def claim(self, queue):
        self.catch_up()
        # After a loss, limited jobs wait for a lease.
        worker = HandWorker(queue, lease=0.001)
        started = drain(worker)
        for claimed in started:
            if claimed.task.startswith("handler"):
                [self.handled[claimed.id]] = claimed.prerequisites
                worker.succeed(claimed)
                continue
            job = self.jobs[claimed.id]
            assert job.ends() == set()
            if job.when == "succeeded":
                assert CurrentJob(claimed).results() == ids(job.after)
            self.claims.append((worker, claimed, job.replays))
        store_events(queue)

    @step(5, number=PICKS, ending=("succeed", "succeed", "retry", "bury", "bury"))
    def settle(self, number, ending):
        """The claim may be one that Redis has lost, or one that a setback has brought back."""
        if not self.claims:
            return
        self.redis.come_back()
        worker, claimed, replays = self.claims.pop(number % len(self.claims))
        if ending == "bury" and self.jobs[claimed.id].is_cancelled:
            # A cancel that is still on its way would find a dead letter, and come to nothing.
            self.catch_up()
        if ending == "succeed":
            state = worker.succeed(claimed, claimed.id)
        else:
            state = getattr(worker, ending)(claimed)
        self.jobs[claimed.id].has_succeeded |= state == "succeeded"
        if state == "dead":
            self.dead.add(claimed.id)
            self.jobs[claimed.id].has_died = True
            self.deaths.add((claimed.id, replays))
        store_events(claimed.queue)

    @step(1, number=PICKS, replay=(False, True))
    def replay_or_discard(self, number, replay):
        self.catch_up()
        if dead := [job for queue in QUEUES for job in listed("dead", queue)]:
            job = pick(dead, number)
            assert (job.replay() if replay else job.discard()) == "applied"
            self.jobs[job.id].is_discarded = not replay
            self.jobs[job.id].replays += replay
            self.dead.discard(job.id)
            self.store()

    @step(3)
    def do_chores(self):
        self.redis.come_back()
        # After a setback, a prerequisite cannot be sent from the outbox until Redis is mended.
        with suppress(BrokerUnavailable):
            assert do_chores(*QUEUES) == []

    @step(1, queue=ANY_QUEUE)
    def restore(self, queue):
        self.redis.come_back()
        restore_queue(EventStream(get_server(), queue))

    @step(4, mishap=("store", "go_down", "snapshot", "snapshot"))
    def notify(self, mishap):
        getattr(self, mishap)()

    @step(3, number=PICKS, everything=(False, False, True))
    def lose_writes(self, number, everything):
        self.lose(number, everything)

    def check(self):
        assert mismatches(self.redis.client) == []
        for queue in QUEUES:
            running = [self.jobs[job.id] for job in listed("running", queue)]
            groups = [job.group for job in running if job.group]
            assert len(groups) == len(set(groups))

    def catch_up(self):
        self.redis.come_back()
        for queue in QUEUES:
            catch_up(queue)

    def drain(self):
        deadline = time.monotonic() + PATIENCE
        while left := [found for queue in QUEUES if (found := depths(queue))]:
            assert time.monotonic() < deadline, f"These are stranded: {left}"
            while self.claims:
                self.settle(0, "succeed")
            if self.dead:
                self.replay_or_discard(0, replay=True)
            self.do_chores()
            for queue in QUEUES:
                self.claim(queue)

    def finish(self):
        for queue in QUEUES:
            self.restore(queue)
        self.drain()
        self.do_chores()
        self.store()
        recorded = dict(JobRecord.objects.values_list("pk", "state"))
        for job in self.jobs.values():
            assert recorded[job.id] in job.final_states()
        owed = Counter(job_id for job_id, _ in self.deaths if self.jobs[job_id].has_handler)
        assert Counter(self.handled.values()) == owed
        assert [*map(rows, ALIASES), LostJob.objects.count()] == [0, 0, 0]
        assert lasting_keys(self.redis.client) == set()


@with_databases
def test_no_mix_of_outages_and_losses_strands_a_job_or_leaks_a_slot(redis, configure):
    configure(OUTBOX=ALIASES, QUEUES={"mail": {"rate_limit": "1000/s"}})
    limits = {"concurrency": 1, "rate_limit": "1000/s"}
    limited = {queue: declare_task(f"limited_{queue}", queue=queue, **limits) for queue in QUEUES}
    free = declare_task("free")
    handlers = {queue: declare_task(f"handler_{queue}", queue=queue) for queue in QUEUES}
    for seed in range(8):
        walk(FlowAndMishaps(redis, limited, free, handlers), seed, length=30)
