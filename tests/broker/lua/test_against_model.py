"""Random operations on real Redis and on a small model, which must agree after every step."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_delayq import get_queue
from django_delayq.broker import Leases, find_damage, get_server
from django_delayq.core.job import EventKind, Settlement
from tests.broker.choices import ENDINGS, error_of, handle, pick, replay_or_discard
from tests.broker.looking import BASE, depths, ids, jobs_about, lasting_keys, listed
from tests.broker.model import Model, ModelJob
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, enqueue_from
from tests.support.indexes import mismatches

LISTED = ("scheduled", "ready", "running", "dead")

keys = st.sampled_from(["a", "b"])
delays = st.sampled_from([0, 0, 1, 2])
picks = st.integers(0, 30)
conflicts = st.sampled_from(["replace", "keep"])
objects = st.sampled_from([Effect(pk=1), Effect(pk=11), None])
new_jobs = st.tuples(st.sampled_from([0, 0, 10, -3]), st.none() | keys, delays, conflicts, objects)


class QueueAndModel(RuleBasedStateMachine):
    def __init__(self, client, clock):
        super().__init__()
        client.flushall()
        clock.advance(0)
        self.client, self.clock, self.model = client, clock, Model(clock)
        self.workers = [(HandWorker(isolated=alone), alone) for alone in (False, False, True)]
        self.leases = Leases(get_server(), "default")
        self.claims, self.ended_claims, self.objects = {}, [], {}

    @initialize(batch=st.lists(new_jobs, min_size=3, max_size=6))
    def start(self, batch):
        for new_job in batch:
            self.enqueue(new_job)

    @rule(new_job=new_jobs)
    def enqueue(self, new_job):
        priority, key, delay, on_conflict, about = new_job
        task = echo.using(priority=priority, delay=delay, about=about)
        job = (task.using(key=key, on_conflict=on_conflict) if key else task).enqueue()
        self.model.enqueue(ModelJob(job.id, priority, key), delay, on_conflict)
        self.objects[job.id] = about and about.pk

    @rule(number=picks, delay=delays, on_conflict=conflicts, ending=st.sampled_from(ENDINGS))
    def enqueue_a_successor(self, number, delay, on_conflict, ending):
        self.claim(number, 1)
        if keyed := [job for job in self.claims if job.key]:
            running = pick(keyed, number)
            task = echo.using(key=running.key, delay=delay, on_conflict=on_conflict)
            job = enqueue_from(self.claims[running][1], task)
            successor = ModelJob(job.id, 0, running.key, predecessor=running)
            self.model.enqueue(successor, delay, on_conflict)
            self.objects[job.id] = None
            if number % 2:
                self.settle(list(self.claims).index(running), ending)

    @rule()
    def let_time_pass(self):
        self.clock.advance(1)

    @rule(subject=picks | keys, delay=st.none() | delays)
    def cancel_or_reschedule(self, subject, delay):
        if isinstance(subject, str):
            real, jobs = echo.by_key(subject), self.model.holders(subject)
        else:
            jobs = [pick(self.model.jobs, subject)]
            real = handle(*jobs)
        if delay is None:
            assert real.cancel() == self.model.cancel(jobs)
        else:
            assert real.reschedule(delay=delay) == self.model.reschedule(jobs, delay)

    @rule(number=picks, want=st.integers(1, 4))
    def claim(self, number, want):
        worker, alone = pick(self.workers, number)
        claimed, expected = worker.claim(want), self.model.claim(worker.owner, want, alone)
        assert ids(claimed) == ids(expected)
        self.claims |= {job: (worker, real) for job, real in zip(expected, claimed, strict=True)}

    @precondition(lambda self: self.claims)
    @rule(number=picks, ending=st.sampled_from(ENDINGS))
    def settle(self, number, ending):
        job, (kind, delay, dead) = pick(list(self.claims), number), ending
        worker, claimed = self.end_claim(job, *ending)
        outcome = error_of(kind, number)
        assert worker.settle(Settlement(claimed, kind, outcome, delay, dead)) is not None

    @rule(number=picks, endings=st.lists(st.sampled_from(ENDINGS), min_size=1, max_size=3))
    def run_attempts(self, number, endings):
        """Reaches in one step what takes the other rules many, such as a job lost twice."""
        for ending in endings:
            self.claim(number, 1)
            if self.claims:
                self.settle(-1, ending)

    @precondition(lambda self: self.ended_claims)
    @rule(number=picks, ending=st.sampled_from(ENDINGS))
    def settle_too_late(self, number, ending):
        (worker, claimed), (kind, delay, dead) = pick(self.ended_claims, number), ending
        assert worker.settle(Settlement(claimed, kind, delay=delay, dead=dead)) is None

    @rule(number=picks, again=st.booleans())
    def reap(self, number, again):
        owner = pick(self.workers, number)[0].owner
        orphans = self.leases.claimed_by(owner, gone=True)
        expected = [job for job in self.model.in_state("running") if job.owner == owner]
        assert ids(orphans) == ids(expected)
        self.leases.settle([Settlement(orphan, EventKind.LOST) for orphan in orphans])
        for job in expected:
            self.end_claim(job, EventKind.LOST, None, False)
        if again:
            self.claim(number, 2)
            self.reap(number, again=False)

    @rule(number=picks, any_job=st.booleans(), replay=st.booleans())
    def replay_or_discard(self, number, any_job, replay):
        job = pick((not any_job and self.model.in_state("dead")) or self.model.jobs, number)
        outcome, expected = replay_or_discard(self.model, job, replay)
        assert outcome == expected

    @invariant()
    def each_job_is_in_exactly_its_state(self):
        expected = {state: ids(self.model.in_state(state)) for state in LISTED}
        listings = {state: ids(listed(state)) for state in LISTED}
        assert {state: sorted(found) for state, found in listings.items()} == expected
        assert listings["ready"] == ids(self.model.next_up(True) + self.model.next_up(False))
        assert depths() == {state: len(jobs) for state, jobs in expected.items() if jobs}
        for job in self.model.jobs:
            info = handle(job).info()
            assert (info.state, info.attempts) == (self.model.state(job), job.attempts)
            assert (info.superseded_by, info.due_at.timestamp()) == (job.winner, job.due / 1000)

    @invariant()
    def each_key_leads_to_its_latest_job(self):
        for key in "ab":
            expected, info = self.model.by_key(key), echo.by_key(key).info()
            assert (info and info.id) == (expected and expected.id)

    @invariant()
    def the_indexes_agree_with_the_jobs(self):
        assert mismatches(self.client) == find_damage(get_server(), "default") == []
        stored = [job.id for state in LISTED for job in self.model.in_state(state)]
        expected = [job_id for job_id in stored if self.objects[job_id] == 1]
        assert sorted(ids(jobs_about(Effect(pk=1)))) == sorted(expected)

    def end_claim(self, job, kind, delay, dead):
        self.model.settle(job, kind, delay, dead)
        self.ended_claims.append(self.claims.pop(job))
        return self.ended_claims[-1]

    def teardown(self):
        self.clock.advance(2)
        for worker, claimed in self.claims.values():
            worker.succeed(claimed)
        for worker, _ in self.workers:
            for claimed in worker.claim(100):
                worker.succeed(claimed)
        get_queue().discard()
        self.clock.advance(60)
        self.leases.renew([])

        assert lasting_keys(self.client) == set()
        assert not self.client.exists(BASE + "leases", BASE + "lanes")


def test_redis_and_the_model_agree_and_nothing_is_left_behind(client, clock, in_process):
    run_state_machine_as_test(
        lambda: QueueAndModel(client, clock),
        settings=settings(max_examples=5 if in_process else 30, stateful_step_count=30),
    )
