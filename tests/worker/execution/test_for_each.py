import os
import signal

import pytest

from django_delayq.worker.execution.outcomes import MAX_LOSSES
from tests.project import durable
from tests.project.models import Effect
from tests.project.troubles import open_gate
from tests.worker.helpers import wait_for_entries, wait_for_result, wait_for_state


@pytest.fixture(autouse=True)
def _declared(_troubles_are_declared, configure, settings):
    configure(IMPORTS=[*settings.DELAYQ["IMPORTS"], "tests.project.durable"])


@pytest.fixture
def start_worker(manage):
    return lambda: manage("runqueue", "--queues", "default")


def add_rows(labels, alias="default"):
    Effect.objects.using(alias).bulk_create(Effect(label=label) for label in labels)


def labels(alias="default"):
    return list(Effect.objects.using(alias).order_by("pk").values_list("label", flat=True))


def test_a_kill_repeats_only_the_chunk_that_had_not_committed(start_worker, journal, each_database):
    add_rows("abc", each_database)
    job = durable.loop_with_gate.enqueue(each_database, "b")
    start_worker()

    os.kill(wait_for_entries(journal, "began", 1)[0]["pid"], signal.SIGKILL)
    open_gate("gate")

    assert (wait_for_result(job), labels(each_database)) == (3, ["ax", "bx", "cx"])
    assert journal.labels("changed") == list("abbc")


def test_a_stopping_worker_commits_the_chunk_and_leaves_the_rest_to_another(start_worker, journal):
    add_rows("abc")
    job = durable.loop_into_a_stop.enqueue("b")
    first = start_worker()
    wait_for_entries(journal, "began", 1)

    assert first.stop() == 0
    assert labels() == ["ax", "bx", "c"]
    start_worker()

    assert (wait_for_result(job), journal.labels("changed")) == (3, list("abc"))


def test_a_loop_that_makes_progress_outlasts_more_kills_than_a_poison_job(start_worker):
    count = MAX_LOSSES + 2
    add_rows([""] * count)
    job = durable.loop_that_dies_in_every_second_chunk.enqueue()
    start_worker()

    assert (job.result(60), job.attempts, labels()) == (count, count, ["x"] * count)


@pytest.mark.postgres
def test_an_interruption_rolls_back_its_chunk_and_keeps_the_earlier_ones(start_worker, journal):
    add_rows("abc", "postgres")
    job = durable.loop_with_gate.enqueue("postgres", "b")
    start_worker()
    wait_for_entries(journal, "began", 1)

    job.cancel(interrupt=True)

    wait_for_state(job, "cancelled")
    assert labels("postgres") == ["ax", "b", "c"]
