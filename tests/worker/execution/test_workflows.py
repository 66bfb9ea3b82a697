import os
import signal

import pytest
from django.db import connections

from django_delayq import get_job
from django_delayq.db import tables
from tests.project import durable
from tests.project.models import Effect
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    history,
    wait_for_entries,
    wait_for_record,
    wait_for_result,
    wait_for_state,
    wait_until_drained,
)


@pytest.fixture(autouse=True)
def _declared(_troubles_are_declared, configure, settings):
    configure(IMPORTS=[*settings.DELAYQ["IMPORTS"], "tests.project.durable"])


@pytest.fixture
def start_worker(manage):
    return lambda: manage("runqueue", "--queues", "default")


def effects(alias):
    return list(Effect.objects.using(alias).order_by("pk").values_list("label", flat=True))


def wait_until_recorded_asleep(run):
    wait_for(lambda: ("suspended", 1) in history(wait_for_record(run, "waiting")), 30)


def test_a_kill_on_either_side_of_an_atomic_steps_commit_leaves_its_writes_once(
    records_on_each_database, start_worker, journal
):
    alias, boundaries = tables.records_alias(), ["before committing", "after committing"]
    start_worker()

    for boundary in boundaries:
        run = durable.write_and_die.enqueue(alias, boundary)
        assert (wait_for_result(run), run.attempts > 1) == (boundary, True)
        wait_until_drained()

    assert effects(alias) == journal.labels() == boundaries
    assert journal.labels("wrote") == [boundaries[0], *boundaries]


def test_a_step_whose_commit_is_not_acknowledged_is_neither_failed_nor_repeated(
    records_on_each_database, start_worker, journal
):
    alias = tables.records_alias()
    run = durable.write_and_miss_the_reply.enqueue(alias)
    start_worker()

    assert [wait_for_result(run)] == effects(alias) == journal.labels("wrote") == ["once"]
    assert len(journal.entries("missed the reply")) == 1


def test_a_kill_before_a_plain_steps_record_repeats_it_with_the_same_id(start_worker, journal):
    start_worker()

    for boundary in "before recording", "after recording":
        assert wait_for_result(durable.tell_and_die.enqueue(boundary)) == boundary

    first, again, other = (entry["step"] for entry in journal.entries("told"))
    assert first == again != other


def test_a_step_that_times_out_spends_its_own_retries_and_none_of_the_runs(start_worker, journal):
    run = durable.survive_timeouts.enqueue()
    start_worker()

    assert wait_for_result(run) == ["django_delayq.exceptions.JobTimeout"] * 2
    assert len(journal.entries("began")) == 3


@pytest.mark.parametrize("options", [{}, {"priority": 1}], ids=["inline", "own job"])
def test_an_interruption_stops_the_step_and_the_body_undoes_its_work(
    start_worker, journal, options
):
    run = durable.undo_if_cancelled.enqueue(**options)
    start_worker()
    wait_for_entries(journal, "began", 1)

    run.cancel(interrupt=True)

    wait_for_state(run, "cancelled")
    assert [entry["what"] for entry in journal.entries()] == ["began", "cleaned up", "told"]


def test_a_stopping_worker_finishes_the_step_and_leaves_the_next_to_another(start_worker, journal):
    run = durable.step_into_a_stop.enqueue()
    first = start_worker()
    wait_for_entries(journal, "began", 1)

    assert first.stop() == 0
    assert journal.labels("told") == []
    start_worker()

    assert wait_for_result(run) == "second"
    assert [entry["what"] for entry in journal.entries()] == ["began", "told"]


def test_a_flush_loses_no_waiting_run_nor_its_key_nor_a_message_or_cancel_sent_after_it(
    start_worker, configure, redis_server, journal
):
    configure(LEASE=2)
    paid, cancelled = (durable.await_payment.using(key=key).enqueue() for key in (1, 2))
    worker = start_worker()
    wait_until_recorded_asleep(paid)
    wait_until_recorded_asleep(cancelled)
    worker.stop()

    redis_server.client.flushall()
    assert durable.await_payment.using(key=1).enqueue() == paid
    assert durable.await_payment.by_key(1).send("paid", "by card")
    cancelled.cancel()
    start_worker()

    assert wait_for_result(paid) == "by card"
    wait_for_state(cancelled, "cancelled")
    assert journal.labels("told") == ["reserved", "reserved", "by card"]
    last = tables.JournalEntry.objects.filter(job_id=cancelled.id).latest("number")
    assert last.state == "cancelled"


def test_a_database_restart_in_a_step_or_a_wait_costs_no_retry_and_repeats_no_write(
    start_worker, postgres_server, records_on_postgres, journal
):
    waiting = durable.await_payment.enqueue()
    worker = start_worker()
    wait_until_recorded_asleep(waiting)
    stepping = durable.write_at_gate.enqueue("postgres")
    wait_for_entries(journal, "began", 1)
    waking = durable.await_payment.using(delay=3600).enqueue()

    connections["postgres"].close()
    postgres_server.stop()
    try:
        open_gate("gate")
        waking.reschedule(delay=0, database="default")
        wait_for(lambda: min(stepping.attempts, waking.attempts) > 1, 30, lambda: worker.output)
    finally:
        postgres_server.start()

    assert list(wait_for_result(stepping)) == effects("postgres") == ["first", "second"]
    for run in waiting, waking:
        assert run.send("paid", "by card")
        assert wait_for_result(run) == "by card"


@pytest.mark.parametrize("alias", ["postgres", "mysql"])
def test_two_attempts_that_overlap_commit_each_step_once(
    request, alias, start_worker, configure, journal
):
    request.getfixturevalue(f"records_on_{alias}")
    configure(LEASE=2)
    run = durable.write_at_gate.enqueue(alias)
    frozen = start_worker()
    child = wait_for_entries(journal, "began", 1)[0]["pid"]
    for pid in frozen.pid, child:
        os.kill(pid, signal.SIGSTOP)
    try:
        start_worker()
        wait_for(lambda: run.attempts > 1, 30)
        open_gate("gate")
    finally:
        for pid in child, frozen.pid:
            os.kill(pid, signal.SIGCONT)

    assert list(wait_for_result(run)) == effects(alias) == ["first", "second"]


def test_a_step_whose_timeout_costs_its_connection_still_runs_out_of_retries(
    records_on_mysql, start_worker, journal
):
    run = durable.outlast.enqueue("query")
    start_worker()

    assert (run.result(60).endswith("JobTimeout"), len(journal.entries("began"))) == (True, 2)


def test_a_step_that_ignores_its_timeout_fails_and_its_run_goes_on(start_worker):
    run = durable.outlast.enqueue("hang")
    start_worker()

    assert run.result(90).endswith("JobTimeout")


def test_a_later_interruption_spares_the_steps_that_undo_a_run(start_worker, journal):
    run = durable.undo_at_gate.enqueue()
    start_worker()
    wait_for_state(run, "waiting")
    run.cancel()
    wait_for_entries(journal, "began", 1)

    run.cancel(interrupt=True)
    # Once this interruption has arrived, so has the one before it.
    other = wait_at_gate.enqueue("never")
    wait_for_entries(journal, "began", 2)
    other.cancel(interrupt=True)
    wait_for_state(other, "cancelled")
    open_gate("gate")

    wait_for_state(run, "cancelled")
    assert len(journal.entries("ran")) == 1


def test_a_run_that_makes_progress_between_kills_is_no_poison_job(start_worker):
    run = durable.die_in_each_step.enqueue()
    start_worker()

    wait_for_state(run, "succeeded", 120)


def test_an_interruption_after_a_plain_cancel_reaches_a_steps_own_job(start_worker, journal):
    run = durable.await_gate_as_step.enqueue()
    start_worker()
    [began] = wait_for_entries(journal, "began", 1)
    run.cancel()
    wait_for(lambda: get_job(began["id"]).info().cancel_requested, 30)

    run.cancel(interrupt=True)

    wait_for_state(run, "cancelled")
