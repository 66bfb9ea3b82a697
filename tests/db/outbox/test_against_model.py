"""Random operations and mishaps. However they mix, Redis ends as if there had been no mishap."""

from contextlib import nullcontext

import pytest
from django.db import connections, transaction
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from django_delayq.broker import EventStream, get_server
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.models import LostJob
from tests.broker.looking import drain, ids, jobs_about, listed
from tests.db.helpers import catch_up, hour, rows, with_databases
from tests.db.model_of_mishaps import ALIASES, COMMITS, MishapsMachine
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events
from tests.support.indexes import mismatches

pytestmark = pytest.mark.postgres

NOW = 0
ORDER = Effect(pk=1)

keys = st.sampled_from(["a", "b"])
hours = st.sampled_from([NOW, 1, 2, 3])
picks = st.integers(0, 20)
routes = st.tuples(st.sampled_from(COMMITS), st.sampled_from(ALIASES))


def when(number):
    return {"at": hour(number)} if number else {"delay": 0}


class QueueAndModel(MishapsMachine, RuleBasedStateMachine):
    store = rule()(MishapsMachine.store)
    go_down = rule()(MishapsMachine.go_down)
    snapshot = rule()(MishapsMachine.snapshot)
    lose = rule(pick=picks, everything=st.booleans())(MishapsMachine.lose)

    def __init__(self, redis):
        super().__init__(redis)
        self.jobs = []
        self.waiting = {}  # the model: job -> [key, hour]

    def holder(self, key):
        return next((job for job, (own, _) in self.waiting.items() if key and own == key), None)

    def subject(self, key, pick):
        if key or not self.jobs:
            return echo.by_key(key or "a"), self.holder(key or "a")
        job = self.jobs[-1 - pick % len(self.jobs)]
        return job, job if job in self.waiting else None

    @rule(route=routes, key=st.none() | keys, number=hours, keep=st.booleans())
    def enqueue(self, route, key, number, keep):
        commit, alias = route
        options = {"key": key, "on_conflict": "keep" if keep else "replace"} if key else {}
        with commit(alias), nullcontext() if key else transaction.atomic(alias):
            job = echo.using(database=alias, about=ORDER, **when(number), **options).enqueue()
        self.jobs.append(job)
        if not (keep and self.holder(key)):
            self.waiting.pop(self.holder(key), None)
            self.waiting[job] = [key, number]

    @rule(route=routes, key=st.none() | keys, pick=picks)
    def cancel(self, route, key, pick):
        (commit, alias), (handle, job) = route, self.subject(key, pick)
        with commit(alias):
            outcome = handle.cancel(database=alias)
        assert outcome in ("pending", "applied" if job else "not_found")
        self.waiting.pop(job, None)

    @rule(route=routes, key=st.none() | keys, pick=picks, number=hours)
    def move(self, route, key, pick, number):
        (commit, alias), (handle, job) = route, self.subject(key, pick)
        with commit(alias):
            outcome = handle.reschedule(database=alias, **when(number))
        assert outcome in ("pending", "applied" if job else "not_found")
        if job:
            self.waiting[job][1] = number

    @rule()
    def work(self):
        self.redis.come_back()
        catch_up()
        worker, by_id = HandWorker(), {job.id: job for job in self.waiting}
        for claimed in drain(worker):
            assert self.waiting.pop(by_id[claimed.id])[1] == NOW
            worker.succeed(claimed)
        store_events()

    @rule()
    def restore(self):
        self.redis.come_back()
        restore_queue(EventStream(get_server(), "default"))
        found = dict.fromkeys(listed("ready"), NOW)
        found |= {job: job.due_at.hour for job in listed("scheduled")}
        assert found == {job: number for job, (_, number) in self.waiting.items()}
        assert sorted(ids(jobs_about(ORDER))) == sorted(ids(self.waiting))
        assert [*map(rows, ALIASES), LostJob.objects.count()] == [0, 0, 0]

    @invariant()
    def the_indexes_agree_with_the_jobs(self):
        assert mismatches(self.redis.client) == []

    def teardown(self):
        if not any(database.in_atomic_block for database in connections.all()):
            self.restore()


@with_databases
def test_no_mix_of_outages_and_losses_changes_what_is_waiting(redis, configure):
    configure(OUTBOX=ALIASES)
    run_state_machine_as_test(
        lambda: QueueAndModel(redis), settings=settings(max_examples=15, stateful_step_count=30)
    )
