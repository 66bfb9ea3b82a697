"""The sentence on why a job has not started agrees with what a claim then does."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from django_delayq import RetryAfter, get_job, get_queue
from django_delayq.broker import Leases, WorkerRegistry, get_server, task_digests
from django_delayq.core import ids, registry
from django_delayq.core.time_values import from_millis
from django_delayq.db.audit import checkpoints
from django_delayq.db.workflows import read_journal
from django_delayq.engine import lookup
from django_delayq.engine.explanation.causes import Step, StepKind, timestamp
from django_delayq.engine.explanation.sentence import explain
from django_delayq.engine.limits import QueueLimits
from django_delayq.worker.execution import outcomes
from tests.admin.scenery import declare_workflow, heartbeat, run_due_jobs
from tests.broker.clock import Clock
from tests.broker.looking import listed
from tests.db.helpers import catch_up, delayq, hour, relay_all, unsent, with_databases
from tests.engine.test_pairing import inheritance, relocate, restart
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import (
    HandWorker,
    dead_letter,
    declare_task,
    do_chores,
    enqueue_locked,
    store_events,
)
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result

__all__ = ["inheritance", "relocate", "restart"]

pytestmark = [with_databases, pytest.mark.usefixtures("redis", "scratch_registry")]

NO_CAUSE = "It is due, and nothing was found that keeps it from starting."


@pytest.fixture
def clock(redis, monkeypatch):
    return Clock(redis.client, monkeypatch)


@pytest.fixture
def worker(clock):
    """A process of a live worker, whose registry entry outlasts every test."""
    process = HandWorker()
    heartbeat(owners=(process.owner,), lease=10**6)
    return process


def explained(job):
    return explain(lookup.by_token(*ids.split(job.id)))


def why(job):
    return explained(job).sentence


def claimed(worker):
    return [job.id for job in worker.claim()]


def test_a_job_that_nothing_holds_back_gets_no_guess_and_a_finished_one_no_sentence(worker):
    job = echo.enqueue()
    assert explained(job) == (NO_CAUSE, ())

    worker.run_all()
    assert explained(job) is None


def test_a_job_that_finishes_while_it_is_explained_is_not_called_lost(worker):
    stale = lookup.by_token(*ids.split(echo.enqueue().id))
    worker.run_all()

    assert explain(stale) is None


def test_a_job_that_is_sent_while_it_is_explained_is_not_placed_in_the_outbox(worker):
    with unsent():
        job = echo.enqueue()
    stale = lookup.by_token(*ids.split(job.id))
    relay_all()

    assert explain(stale).sentence == NO_CAUSE


def test_a_timer_names_its_due_time_with_the_zone(worker, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    job = echo.using(at=hour(20)).enqueue()

    assert explained(job) == (
        "It has not started because it is not due until 2050-01-02 05:00:00 JST.",
        (Step(StepKind.RUN_NOW, job.id),),
    )
    assert claimed(worker) == []


def test_a_retry_and_a_postponement_are_told_apart(worker, clock):
    def postpone():
        [job] = worker.claim()
        worker.settle(outcomes.raised(job, RetryAfter(60), echo._options, {}))

    failed, postponed = echo.enqueue_many([()] * 2)
    worker.retry(*worker.claim(), delay=60)
    postpone()

    due = timestamp(clock.millis + 60_000)
    assert f"not started again because its retry is not due until {due}." in why(failed)
    assert f"its task has postponed it, and it is not due until {due}." in why(postponed)

    clock.advance(60)
    postpone()
    assert "it has failed and been postponed" in why(failed)


def test_every_cause_is_named_and_each_must_end_before_the_job_starts(clock):
    job = echo.using(at=from_millis(clock.millis + 300_000)).enqueue()
    get_queue().pause()

    assert why(job) == (
        f"It has not started because it is not due until {timestamp(clock.millis + 300_000)}, "
        "the queue “default” is paused, and no worker serves the queue “default”; "
        "it can start once it is due, the queue is resumed, and a worker is started."
    )

    clock.advance(301)
    heartbeat()
    assert explained(job) == (
        "It has not started because the queue “default” is paused; "
        "it can start once the queue is resumed.",
        (Step(StepKind.RESUME, "default"),),
    )
    assert claimed(HandWorker()) == []
    get_queue().resume()
    assert (why(job), claimed(HandWorker())) == (NO_CAUSE, [job.id])


def test_a_concurrency_limit_is_named_with_its_figure_until_a_slot_is_free(worker):
    *_, third = declare_task(concurrency=2).enqueue_many([()] * 3)
    first, _ = worker.claim(3)
    assert "because its task is at its concurrency limit of 2;" in why(third)

    worker.succeed(first)
    assert (why(third), claimed(worker)) == (NO_CAUSE, [third.id])


def test_a_full_group_is_not_blamed_for_the_jobs_of_another(worker):
    task = declare_task(concurrency=1)
    _, held = task.using(group="acme").enqueue_many([()] * 2)
    assert len(worker.claim(2)) == 1
    free = task.using(group="other").enqueue()

    assert "because its group “acme” is at its concurrency limit of 1;" in why(held)
    assert (why(free), claimed(worker)) == (NO_CAUSE, [free.id])


@pytest.mark.parametrize("whose", ["task", "queue"])
def test_a_rate_is_named_with_its_figure_and_the_time_at_which_it_opens(
    worker, clock, configure, whose
):
    rate = {"rate_limit": "2/m"}
    configure(QUEUES={"default": rate if whose == "queue" else {}})
    task, worker = declare_task(**(rate if whose == "task" else {})), HandWorker()
    *_, third = task.enqueue_many([()] * 3)
    much_later = task.using(delay=3600).enqueue()
    assert len(worker.claim(3)) == 2

    assert why(third) == (
        f"It has not started because its {whose} has used up its rate limit of 2 per 1 min; it can "
        f"start once that rate allows another start (from {timestamp(clock.millis + 61_000)})."
    )
    assert "rate" not in why(much_later)
    clock.advance(60.999)
    assert claimed(worker) == []
    clock.advance(0.001)
    assert (why(third), claimed(worker)) == (NO_CAUSE, [third.id])


@pytest.mark.parametrize(
    ("group", "rate", "hold"),
    [
        ("acme", "its group “acme” has used up its rate limit", "its group “acme”"),
        (None, "the jobs without a group have used up their rate", "its task"),
    ],
)
def test_a_groups_hold_and_its_rate_are_each_named_until_they_end(worker, clock, group, rate, hold):
    task, began = declare_task(group_rate_limit="1/m"), clock.millis
    _, second = (task.using(group=group) if group else task).enqueue_many([()] * 2)
    request = RetryAfter(30, group=True)
    worker.settle(outcomes.raised(*worker.claim(2), request, task._options, {}))
    free = task.using(group="other").enqueue()

    assert f"because a job has put {hold} on hold, and {rate} of 1 per 1 min;" in why(second)
    assert f"once the hold ends at {timestamp(began + 30_000)}" in why(second)
    assert (why(free), claimed(worker)) == (NO_CAUSE, [free.id])
    clock.advance(30)
    assert why(second) == (
        f"It has not started because {rate} of 1 per 1 min; it can start once that rate allows "
        f"another start (from {timestamp(began + 61_000)})."
    )
    clock.advance(31)
    assert (why(second), claimed(worker)) == (NO_CAUSE, [second.id])


def test_the_limit_is_that_of_the_workers_code_and_not_of_this_process(worker):
    _, second = declare_task(concurrency=1).enqueue_many([()] * 2)
    worker.claim(2)
    heartbeat(limits=QueueLimits("default")())
    declare_task(concurrency=5)

    assert "concurrency limit of 1;" in why(second)


def test_the_pause_of_limited_jobs_after_a_loss_of_data_is_named(worker, clock, redis):
    job = declare_task(concurrency=1).enqueue()
    redis.client.hset("delayq:{default}:meta", "lost_at", clock.millis)

    assert f"the safety pause ends at {timestamp(clock.millis + 15_000)}" in why(job)
    assert claimed(worker) == []
    clock.advance(15)
    assert (why(job), claimed(worker)) == (NO_CAUSE, [job.id])


def test_a_running_job_with_the_same_key_holds_nothing_back(worker):
    echo.using(key=7).enqueue()
    worker.claim()
    successor = echo.using(key=7).enqueue()

    assert (why(successor), claimed(worker)) == (NO_CAUSE, [successor.id])


def test_a_prerequisite_is_named_with_its_state_until_a_worker_has_seen_it_succeed(worker):
    first, second = echo.enqueue(), echo.enqueue()
    job = echo.using(after=[first, second]).enqueue()
    assert why(job) == (
        f"It has not started because it waits for its prerequisites {first.id} (ready), "
        f"{second.id} (ready); it can start once its prerequisites have all succeeded."
    )

    worker.succeed(*worker.claim())
    do_chores()
    [running] = worker.claim()
    assert f"its prerequisite {second.id} (running);" in why(job)
    worker.succeed(running)
    assert "no worker has yet seen all its prerequisites end" in why(job)
    do_chores()
    assert (why(job), claimed(worker)) == (NO_CAUSE, [job.id])


@pytest.mark.parametrize("when", ["succeeded", "finished"])
def test_more_prerequisites_cost_no_more_commands(worker, redis, when):
    def cost(number):
        job = echo.using(after=echo.enqueue_many([()] * number), when=when).enqueue()
        stored = lookup.by_token(*ids.split(job.id))
        explain(stored)
        redis.client.config_resetstat()
        assert "it waits for its prerequisites" in explain(stored).sentence
        return sum(each["calls"] for each in redis.client.info("commandstats").values())

    assert cost(150) == cost(1500)


def test_prerequisites_that_were_not_read_are_not_taken_to_have_ended(worker):
    ended = echo.enqueue_many([()] * 100)
    timer = echo.using(delay=60).enqueue()
    plain = echo.using(after=[*ended, timer]).enqueue()
    conditional = echo.using(after=[*ended, timer], when="failed").enqueue()
    worker.run_all()
    do_chores()

    assert f"it waits for its prerequisite {timer.id} (scheduled);" in why(plain)
    assert "because it waits for some of its 101 prerequisites;" in why(conditional)


def test_a_dead_prerequisite_comes_first_and_needs_a_replay(worker):
    timer, dead = echo.using(delay=60).enqueue(), dead_letter(echo)
    job = echo.using(after=[timer, dead]).enqueue()
    do_chores()

    assert f"{dead.id} (dead), {timer.id} (scheduled); it can start once each dead" in why(job)
    assert explained(job).steps == (Step(StepKind.REPLAY, dead.id),)


@pytest.mark.parametrize(
    ("when", "rule"),
    [("finished", ", even as dead letters"), ("failed", " and at least one has not succeeded")],
)
def test_a_conditional_job_does_not_wait_for_a_dead_prerequisite(worker, when, rule):
    dead, timer = dead_letter(echo), echo.using(delay=60).enqueue()
    job = echo.using(after=[dead, timer], when=when).enqueue()

    assert why(job) == (
        f"It has not started because it waits for its prerequisite {timer.id} (scheduled); "
        f"it can start once its prerequisites have all ended{rule}."
    )


def test_a_job_that_a_worker_is_bound_to_cancel_is_promised_no_start(worker):
    succeeded, cancelled = echo.enqueue(), echo.using(delay=60).enqueue()
    on_failure = echo.using(after=succeeded, when="failed").enqueue()
    on_success = echo.using(after=cancelled).enqueue()
    worker.succeed(*worker.claim())
    cancelled.cancel()

    assert why(on_failure).startswith("It will not start, because it runs only after a failure")
    assert why(on_success) == (
        f"It will not start, because its prerequisite {cancelled.id} (cancelled) did not succeed."
    )
    do_chores()
    assert (on_failure.state, on_success.state) == ("cancelled", "cancelled")


def test_a_prerequisite_that_redis_lacks_is_sought_in_the_outbox(worker, redis):
    with unsent():
        pending = mark_mail.enqueue("a")
    with redis.down():
        orphan = echo.using(after=(nobody := f"mail.{ids.new_token()}")).enqueue()
    relay_all()

    assert f"{pending.id} (pending)" in why(echo.using(after=pending).enqueue())
    assert f"its prerequisite {nobody} cannot be found" in why(orphan)


def test_a_job_that_died_of_a_missing_prerequisite_needs_more_than_a_replay(worker, clock, redis):
    with redis.down():
        job = echo.using(after=(nobody := f"mail.{ids.new_token()}"), delay=3600).enqueue()
    relay_all()
    clock.advance(20)
    assert do_chores() == [job.id]

    assert f"because it is a dead letter, and its prerequisite {nobody} cannot be found;" in why(
        job
    )


def test_a_handler_in_another_queue_waits_for_both_queues(worker):
    dead_letter(declare_task("export", on_dead=declare_task("handler", queue="mail")))
    [placeholder] = listed("waiting")
    get_queue("mail").pause()

    assert why(placeholder) == (
        "It has not started because it is an on_dead handler that has yet to be enqueued in the "
        "queue “mail”, and the queue “mail” is paused; it can start once a worker of the queue "
        "“default” has enqueued it, and the queue is resumed."
    )


def test_a_worker_of_another_queue_or_one_that_is_silent_or_stopping_does_not_count(clock):
    job = echo.enqueue()
    heartbeat("killed:1", lease=15)
    heartbeat("mailer:2", ["mail"])
    clock.advance(15)
    assert "because no worker serves the queue “default”;" in why(job)

    heartbeat("leaving:3", is_stopping=True)
    assert "because the workers of the queue “default” are stopping;" in why(job)
    assert explained(job).steps == (Step(StepKind.START_WORKER, "default"),)


def test_an_undeclared_queue_is_a_cause_only_while_no_other_code_serves_it(clock):
    job = declare_task(queue="retired").enqueue()
    registry._queues.remove("retired")
    assert "the queue “retired” is not declared and has no worker;" in why(job)

    heartbeat(queues=["retired"])
    assert why(job) == NO_CAUSE


def test_a_stall_is_a_cause_only_if_every_worker_has_one(clock):
    job = echo.enqueue()
    heartbeat("stuck:1", stall="Process 8 keeps jobs waiting, because it is stopped.")
    assert "held up (stuck:1: Process 8 keeps jobs waiting, because it is stopped);" in why(job)

    heartbeat("well:2")
    assert why(job) == NO_CAUSE


def test_idle_workers_that_have_not_woken_are_named(clock):
    heartbeat(lease=15, rest=300_000)
    clock.advance(60)

    assert "the idle workers of the queue have not woken up" in why(echo.enqueue())


def test_a_worker_that_has_claimed_a_job_since_its_last_heartbeat_is_not_called_idle(clock):
    process = HandWorker()
    heartbeat(lease=15, rest=300_000, owners=(process.owner,))
    clock.advance(60)
    *_, last = echo.enqueue_many([()] * 17)
    process.claim(16)

    assert "because the workers of the queue are busy with 16 jobs;" in why(last)


def test_workers_are_busy_once_the_jobs_of_all_their_queues_take_every_thread(worker):
    mailer = HandWorker("mail")
    heartbeat(owners=(worker.owner, mailer.owner))
    mark_mail.enqueue_many([("a",)] * 16)
    mailer.claim(15)
    job = echo.enqueue()
    assert why(job) == NO_CAUSE

    mailer.claim()
    assert "because the workers of the queue are busy with 16 jobs;" in why(job)


def test_the_jobs_ahead_are_those_that_claims_take_first(worker, clock):
    echo.using(delay=1).enqueue()
    cancelled, _ = echo.enqueue_many([()] * 2)
    echo.using(priority=-1).enqueue()
    clock.advance(2)
    job = echo.enqueue()
    echo.enqueue()
    echo.using(priority=1).enqueue()
    cancelled.cancel()

    assert "because at least 3 jobs are ahead of it; it can start once its turn comes" in why(job)
    assert [each.id for each in worker.run_all()].index(job.id) == 3


def test_a_longer_backlog_costs_no_more_commands_or_queries(worker, redis):
    def cost(backlog):
        echo.enqueue_many([()] * backlog)
        stored = lookup.by_token(*ids.split(echo.enqueue().id))
        explain(stored)
        redis.client.config_resetstat()
        with CaptureQueriesContext(connection) as queries:
            assert "jobs are ahead of it" in explain(stored).sentence
        calls = sum(each["calls"] for each in redis.client.info("commandstats").values())
        return len(queries), calls

    assert cost(5) == cost(2000)


def test_only_what_the_workers_report_says_that_none_knows_the_task(clock):
    job = declare_task("new").enqueue()
    heartbeat("old-code:1", tasks=task_digests([echo.name]))
    assert "because no worker of the queue knows the task new;" in why(job)
    assert explained(job).steps == (Step(StepKind.DEPLOY_TASK, "new"),)

    heartbeat("first-release:2")
    del registry._by_name["new"]
    assert why(job) == NO_CAUSE


def test_a_deferral_shows_that_a_worker_lacks_the_task_until_one_reports_it(worker):
    job = echo.enqueue()
    worker.settle(outcomes.unknown_task(*worker.claim()))
    assert "and the last worker that claimed it did not know its task;" in why(job)

    heartbeat("new-code:1", tasks=task_digests([echo.name]))
    assert "because it was put off until" in why(job)
    assert "know" not in why(job)


def test_a_real_worker_reports_its_own_tasks_and_limits(manage, configure):
    configure(IMPORTS=["tests.project.flow"])
    _, second = declare_task("only_here", rate_limit="1/h").using(at=hour(1)).enqueue_many([()] * 2)
    known = echo.using(at=hour(1)).enqueue()
    manage("runqueue", "--queues", "default")
    wait_for_result(echo.enqueue())
    [worker] = wait_for(WorkerRegistry(get_server(), "default").workers)

    assert "no worker of the queue knows the task only_here" in why(second)
    assert "worker" not in why(known)
    assert "hourly_at_most 1 3600000" in worker.limits
    assert "only_here" not in worker.limits


def test_a_poison_job_waits_for_a_process_of_its_own(worker):
    job = echo.enqueue()
    for _ in range(2):
        worker.settle(outcomes.lost(*worker.claim(), "killed"))

    assert "because it must run alone after its process died or hung;" in why(job)
    assert (claimed(worker), claimed(HandWorker(isolated=True))) == ([], [job.id])


def test_a_job_that_will_expire_first_is_promised_no_start(worker, clock):
    task, deadline = declare_task(rate_limit="1/h"), timestamp(clock.millis + 60_000)
    _, doomed = task.using(expires=from_millis(clock.millis + 60_000)).enqueue_many([()] * 2)
    worker.claim(2)
    assert why(doomed) == (
        f"It will expire at {deadline} before it can start, "
        "because its task has used up its rate limit of 1 per 1 h."
    )

    get_queue().pause()
    at_risk = echo.using(expires=from_millis(clock.millis + 60_000)).enqueue()
    assert why(at_risk).endswith(f"the queue is resumed, unless it expires at {deadline}.")

    clock.advance(61)
    assert why(at_risk) == f"It will not start, because it expired at {deadline}."
    worker.claim()
    assert (doomed.state, at_risk.state) == ("expired", "expired")


def test_a_job_in_the_outbox_also_names_what_it_will_meet_in_redis():
    get_queue().pause()
    with unsent():
        job = echo.enqueue()

    assert why(job).startswith(
        "It has not started because it is still in the outbox, the queue “default” is paused, and "
        "no worker serves the queue “default”; it can start once it has been sent to Redis,"
    )


def test_a_job_whose_expiry_passes_in_the_outbox_is_promised_no_start(worker, clock):
    deadline = clock.millis + 60_000
    with unsent():
        job = echo.using(expires=from_millis(deadline)).enqueue()
    clock.advance(61)

    assert why(job) == f"It will not start, because it expired at {timestamp(deadline)}."
    relay_all()
    assert (claimed(worker), job.state) == ([], "expired")


@pytest.mark.parametrize("is_pending", [False, True])
def test_a_due_job_whose_cancel_is_in_the_outbox_is_promised_no_start(is_pending):
    with unsent():
        job = echo.using(key=7).enqueue()
    assert "It will not start" not in why(job)
    if not is_pending:
        relay_all()
    with unsent():
        job.cancel()

    assert why(job) == (
        "It will not start, because its cancellation waits in the outbox, "
        "unless a worker claims the job first."
    )
    relay_all()
    assert job.state == "cancelled"


def test_a_cancel_by_key_does_not_count_for_the_job_that_is_enqueued_after_it(worker):
    with unsent():
        echo.by_key(7).cancel()
        job = echo.using(key=7).enqueue()

    assert why(job).startswith("It has not started because it is still in the outbox;")
    relay_all()
    assert claimed(worker) == [job.id]


def test_a_dead_letter_whose_discard_is_in_the_outbox_is_offered_no_replay(worker):
    job = dead_letter(echo)
    with unsent():
        job.discard()

    assert "a dead letter whose replay or discard waits in the outbox" in why(job)
    assert explained(job).steps == ()


@pytest.mark.parametrize(
    ("change", "start", "state"),
    [
        (lambda job: job.cancel(), "It will not start, because its cancellation", "cancelled"),
        (lambda job: echo.by_key(7).cancel(), "It will not start, because its canc", "cancelled"),
        (lambda job: echo.using(key=7).enqueue(), "It will not start, because a job", "cancelled"),
        (lambda job: job.reschedule(delay=0), "It has not started because a new due", "ready"),
        (
            lambda job: declare_task().using(key=7).enqueue(),
            "It has not started because it is not due",
            "scheduled",
        ),
    ],
)
def test_a_change_that_waits_in_the_outbox_counts_for_its_own_timer(change, start, state):
    job = echo.using(key=7, at=hour(1)).enqueue()
    with unsent():
        change(job)

    assert why(job).startswith(start)
    relay_all()
    assert job.state == state


def test_a_lost_job_says_who_restores_it_and_that_its_queue_comes_back_paused(redis, configure):
    job = echo.enqueue()
    get_queue().pause()
    catch_up()
    store_events()
    redis.flush()
    heartbeat()
    assert why(job) == (
        "It has not started because Redis has lost it, and the queue “default” is paused; "
        "it can start once a worker or “delayq restore” has rebuilt it, and the queue is resumed."
    )

    configure(AUTO_RESTORE=False)
    assert "it can start once “delayq restore” has rebuilt it" in why(job)
    delayq("restore")
    assert "because the queue “default” is paused;" in why(job)


def test_a_restore_in_progress_holds_back_a_job_that_redis_has():
    heartbeat()
    job = echo.enqueue()
    store_events()
    checkpoints.update("default", is_mending=True)

    assert "because Redis has lost its last writes to the queue;" in why(job)


def test_an_inherited_job_is_not_said_to_come_back_by_itself(inheritance):
    recorded, _ = inheritance
    assert "because it came with a database that was copied or moved," in why(recorded)

    delayq("restore")
    assert "because it is not due until" in why(recorded)


def test_a_record_that_is_no_longer_updated_is_not_called_lost(redis, configure):
    job = echo.enqueue()
    store_events()
    stored = lookup.by_token(*ids.split(job.id))
    redis.flush()
    configure(AUDIT="off")

    assert "whether it has run is not known" in explain(stored).sentence


def test_without_redis_the_cause_is_said_to_be_unknown(own_redis):
    server = own_redis()
    stored = lookup.by_token(*ids.split(echo.enqueue().id))
    server.close()

    assert explain(stored).sentence.startswith("Redis is unavailable, so")


def test_a_claimed_job_names_its_worker_until_that_goes_silent(clock):
    job, process = echo.enqueue(), HandWorker()
    process.claim()
    heartbeat("web:7:aa", owners=(process.owner,), lease=15)
    assert why(job) == "The worker web:7:aa has claimed it, and is running it or is about to."
    job.cancel()
    assert "it was cancelled since, and will not be retried" in why(job)

    clock.advance(15)
    assert Leases(get_server(), "default").renew([]).silent_owners == [process.owner]
    assert "web:7:aa has gone silent" in why(job)
    assert explained(job).steps == (Step(StepKind.START_WORKER, "default"),)
    heartbeat("other:8:bb")
    assert "another worker of the queue will count the attempt as lost" in why(job)


def test_a_dead_letter_is_promised_a_replay_only_if_one_would_be_accepted(worker, clock):
    plain, keyed = dead_letter(echo), dead_letter(echo.using(key=7))
    late = dead_letter(echo.using(expires=from_millis(clock.millis + 60_000)))
    echo.using(key=7, delay=3600).enqueue()
    clock.advance(61)

    assert explained(plain) == (
        "It has not started again because it is a dead letter; it can start once it is replayed.",
        (Step(StepKind.REPLAY, plain.id),),
    )
    assert "a dead letter whose key another job has taken" in why(keyed)
    assert why(late).startswith("It will not start, because it is a dead letter that had to start")
    assert (plain.replay(), get_queue().replay()) == ("applied", 0)


def test_eager_mode_is_not_blamed_on_a_missing_worker(settings):
    settings.DELAYQ = {"EAGER": True}
    job = echo.using(delay=3600).enqueue()

    assert "a later call in the same process runs the due jobs" in why(job)
    assert StepKind.START_WORKER not in [step.kind for step in explained(job).steps]


def test_show_prints_the_sentence_in_english():
    job = echo.using(at=hour(1)).enqueue()
    sentence = why(job)

    with translation.override("zh-hans"):
        assert f"Why            {sentence}\n" in delayq("show", job.id)


def test_a_job_that_waits_for_its_lock_names_the_job_that_runs(worker, clock):
    first, second, third = (enqueue_locked(echo, 7) for _ in range(3))
    [running] = worker.claim()
    reason = f"the job {first.id} of the same schedule is still running"
    assert reason in why(second)

    assert worker.claim(2) == []

    assert reason in why(second)
    assert first.id in delayq("show", second.id)
    worker.succeed(running)
    assert "schedule" not in why(second)
    assert "the jobs of its schedule run one at a time" in why(third)
    assert claimed(worker) == [second.id]


def test_a_lock_that_redis_may_have_lost_is_named_as_a_safety_pause(worker, clock, redis):
    redis.client.hset("delayq:{default}:meta", "lost_at", clock.millis)
    job = enqueue_locked(echo, 7)

    assert claimed(worker) == []

    assert "Redis may have lost count of its limits" in why(job)
    assert "schedule" not in why(job)


def asleep(body):
    run = declare_workflow(body).enqueue()
    run_due_jobs()
    return run


@pytest.mark.usefixtures("worker")
@pytest.mark.parametrize(
    ("body", "wait"),
    [
        (lambda flow: flow.sleep(600), "it sleeps until {}"),
        (
            lambda flow: flow.receive("paid", timeout=600),
            "it waits for the message “paid” until {}",
        ),
        (
            lambda flow: flow.receive("yes", "no", timeout=None),
            "it waits for the message “yes” or “no”, with no deadline",
        ),
    ],
)
def test_a_run_that_is_asleep_says_what_it_waits_for_and_offers_no_step(body, wait):
    run = asleep(body)

    [entry] = read_journal(run.id)
    reason = wait.format(timestamp(entry.deadline or 0))
    assert explained(run) == (f"The run has not continued because {reason}.", ())


def test_a_run_names_the_job_of_the_step_that_it_waits_for(worker):
    run = asleep(lambda flow: flow.step(echo.using(delay=600)))
    [entry] = read_journal(run.id)
    assert f"its step {echo.name}, which is the job {entry.step_job} (scheduled)." in why(run)

    get_job(entry.step_job).reschedule(delay=0)
    assert claimed(worker) == [entry.step_job]
    run.cancel()
    run_due_jobs()

    assert f"it was cancelled, and the job {entry.step_job} (running) of its step" in why(run)


def test_a_run_that_is_asleep_also_names_what_would_hold_it_up_afterwards():
    run = asleep(lambda flow: flow.receive("paid", timeout=None))

    assert why(run).endswith("; it can once its wait is over, and a worker is started.")
    assert explained(run).steps == (Step(StepKind.START_WORKER, "default"),)


@pytest.mark.usefixtures("worker")
@pytest.mark.parametrize("wake", [lambda run: run.cancel(), lambda run: run.send("paid")])
def test_a_cancel_or_a_message_in_the_outbox_is_said_to_wake_a_run_and_not_to_end_it(wake):
    run = asleep(lambda flow: flow.receive("paid", timeout=None))

    with unsent():
        wake(run)

    assert "because the call that wakes it waits in the outbox; it can once" in why(run)
    relay_all()
    assert why(run) == NO_CAUSE
