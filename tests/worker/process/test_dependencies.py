import random
import time

import pytest
from django.db import transaction

from django_delayq.core.ids import new_token
from django_delayq.engine.dependencies import resolver
from django_delayq.worker.process.dependency_resolver import DependencyResolver
from django_delayq.worker.reporting.reporter import Reporter
from tests.db.helpers import Mishaps
from tests.project.flow import add, add_and_forget, add_by_mail, five_a_second
from tests.project.tasks import echo, flaky
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import do_chores
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    wait_for_entries,
    wait_for_record,
    wait_for_state,
    wait_until_drained,
)


@pytest.mark.parametrize("task", [add, add_and_forget], ids=["kept", "forgotten"])
def test_a_dependent_added_just_as_its_prerequisite_finishes_runs_once_each_time(
    workers, journal, task
):
    workers(3)
    randomness = random.Random(29)
    for number in range(1000):
        first = task.enqueue(number)
        # From before its claim until after its end.
        time.sleep(randomness.uniform(0, 0.003))
        add_and_forget.using(after=first).enqueue(1_000_000)

    def sums():
        return sorted(label for label in journal.labels("sum") if label >= 1_000_000)

    wait_for(lambda: len(sums()) >= 1000, 60)
    wait_until_drained()
    assert sums() == list(range(1_000_000, 1_001_000))


def test_a_burst_runs_a_whole_chain_that_one_transaction_made_across_two_queues(burst):
    with transaction.atomic():
        job = add.enqueue(1)
        for _ in range(30):
            job = add.using(after=add_by_mail.using(after=job).enqueue()).enqueue(1)

    burst("--processes", "2")

    assert job.result(0) == 31


def test_fan_out_and_fan_in_of_10000_between_workers_of_different_queues(manage, configure):
    configure(AUDIT="off")
    root = add_by_mail.enqueue()
    total = add_by_mail.using(after=echo.using(after=root).enqueue_many([(2,)] * 10_000)).enqueue()

    for queue in ("default", "default", "mail"):
        manage("runqueue", "--queues", queue, "-v0")

    assert total.result(120) == 20_000


def test_a_replay_resumes_the_dependents_of_a_dead_letter(workers):
    workers(2)
    first = flaky.using(retry=0).enqueue(5, succeed_on=2)
    dependent = add_by_mail.using(after=first).enqueue()
    wait_for_state(first, "dead")
    wait_for_record(dependent, "waiting")

    first.replay()

    assert dependent.result(30) == 5
    events = wait_for_record(dependent, "succeeded").events.values_list("kind", flat=True)
    assert list(events) == ["enqueued", "unblocked", "started", "succeeded"]


def test_a_worker_whose_threads_are_all_busy_still_tells_dependents(workers, journal):
    first = echo.using(delay=3600).enqueue()
    dependent = add_by_mail.using(after=first).enqueue()
    do_chores("mail")
    workers(1, "--queues", "default", "--threads", "1")
    wait_at_gate.enqueue("never")
    wait_for_entries(journal, "began", 1)

    first.cancel()

    wait_for_state(dependent, "cancelled")


def test_a_prerequisite_that_never_appears_is_logged_and_recorded_as_a_death(
    manage, configure, redis_server
):
    configure(LEASE=0.5)
    with Mishaps(redis_server.client).down():
        dependent = add.using(after=f"default.{new_token()}").enqueue()

    worker = manage("runqueue")

    worker.wait_for_output("is now a dead letter: django_delayq.linking.UnknownPrerequisite")
    assert wait_for_record(dependent, "dead").attempts == 0


def test_a_job_with_every_option_survives_a_kill_a_flush_and_a_restore(
    workers, manage, configure, redis_server, journal
):
    configure(LEASE=1)
    [worker] = workers(1)
    with transaction.atomic():
        first = wait_at_gate.enqueue("open")
        job = five_a_second.using(after=first, key=7, delay=1, priority="high").enqueue("all")
    due = job.due_at.timestamp()
    wait_for_record(first, "running")
    wait_for_record(job, "waiting")

    worker.kill()
    redis_server.client.flushall()
    assert manage("delayq", "restore").wait() == 0
    workers(2)
    wait_for_entries(journal, "began", 2)
    assert five_a_second.by_key(7).state == "waiting"
    open_gate("open")

    job.result(30)
    [run], [prerequisite] = journal.entries("limited"), journal.entries("ran")
    assert run["time"] >= max(due, prerequisite["time"])


def test_a_chore_that_comes_up_as_a_round_ends_gets_a_round_of_its_own(monkeypatch):
    rounds, done = [], []
    linker = DependencyResolver(Reporter(0), done.append)

    def do_chores(queue, *callbacks):
        rounds.append(queue)
        if len(rounds) == 1:
            linker.wake_queue(queue)
        return False

    monkeypatch.setattr(resolver, "do_chores", do_chores)

    linker.wake_queue("default")
    wait_for(lambda: done)

    assert (rounds, done) == (["default"] * 2, ["default"])
