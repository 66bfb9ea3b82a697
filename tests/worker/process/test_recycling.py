from collections import Counter

import psutil

from django_delayq import get_queue
from django_delayq.models import JobRecord
from tests.project.leaks import leak, query, take_stock
from tests.project.tasks import echo, mark
from tests.project.troubles import await_gate, mark_after_gate, open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.support.workers import is_running
from tests.worker.helpers import (
    history,
    wait_for_entries,
    wait_for_record,
    wait_for_result,
    wait_for_state,
    wait_until_serving,
)

ONE_RUN = [("enqueued", 0), ("started", 1), ("succeeded", 1)]


def test_each_process_of_a_burst_begins_exactly_max_jobs(burst, journal):
    mark.enqueue_many((n,) for n in range(250))

    worker = burst("-v0", "--max-jobs", "100")

    jobs_by_process = Counter(entry["pid"] for entry in journal.entries())
    assert list(jobs_by_process.values()) == [100, 100, 50]
    assert sorted(journal.labels()) == list(range(250))
    assert set(JobRecord.objects.values_list("state", "attempts")) == {("succeeded", 1)}
    assert worker.output.count("is recycled: it has reached --max-jobs 100.") == 2
    assert "ERROR" not in worker.output


def test_a_retiring_process_is_replaced_at_once_and_its_jobs_outlast_the_grace(manage, journal):
    jobs = [task.enqueue("gate") for task in (wait_at_gate, await_gate)]
    overdue = wait_at_gate.using(timeout=2).enqueue("never opens")
    manage("runqueue", "--max-jobs", "3", "--grace", "0")
    [retiring] = {entry["pid"] for entry in wait_for_entries(journal, "began", 3)}

    mark.enqueue("meanwhile").result(30)
    wait_for_state(overdue, "dead")
    open_gate("gate")

    assert overdue.info().error.type.endswith("JobTimeout")
    assert [history(wait_for_record(job, "succeeded")) for job in jobs] == [ONE_RUN] * 2
    assert journal.entries("ran")[0]["pid"] != retiring
    wait_for(lambda: not is_running(retiring))


def test_a_stop_gives_a_retiring_process_only_the_grace(manage, journal):
    job = wait_at_gate.enqueue("never opens")
    worker = manage("runqueue", "--max-jobs", "1", "--grace", "0.2")
    worker.wait_for_output("is recycled")
    wait_for_entries(journal, "began", 1)

    assert worker.stop() == 0

    assert job.state == "ready"
    assert history(JobRecord.objects.get(pk=job.id))[-1] == ("interrupted", 1)
    assert len(journal.entries("cleaned up")) == 1


def test_a_retiring_process_sends_its_last_signals(manage, journal):
    job = echo.enqueue()
    slow = {"DELAYQ_TEST_SLOW_RECEIVER": "1"}
    manage("runqueue", "--max-jobs", "1", "--grace", "0", environment=slow)
    wait_for_result(job)
    # Longer than a leaving process would wait for its receivers.
    echo.using(delay=1.5).enqueue().result(30)

    open_gate("receiver")

    wait_for(lambda: job.id in journal.labels("signal"))


def test_a_burst_runs_what_a_retiring_process_enqueues_last(manage, journal):
    mark_after_gate.enqueue("gate", "follow-up")
    worker = manage("runqueue", "--burst", "-v2", "--max-jobs", "1")
    worker.wait_for_output("Started process", 2)
    replacement = int(worker.output.split("Started process ")[2].partition(".")[0])
    wait_for(lambda: not psutil.pid_exists(replacement), 30)

    open_gate("gate")

    assert worker.wait() == 0
    assert "follow-up" in journal.labels()


def test_long_jobs_cannot_pile_up_retiring_processes(manage, journal):
    jobs = [wait_at_gate.enqueue(f"gate {n}") for n in range(4)]
    worker = manage("runqueue", "-v2", "--max-jobs", "1")
    worker.wait_for_output("is recycled", 3)

    open_gate("gate 0")

    wait_for_entries(journal, "began", 4)
    while_three_had_started = worker.output.split("Started process")[3]
    assert f"{jobs[0].id}: attempt 1 succeeded" in while_three_had_started


def test_only_the_process_that_leaks_is_recycled(manage, journal):
    bystander = wait_at_gate.enqueue("gate")
    worker = manage("runqueue", "--processes", "2", "--threads", "1", "--max-memory", "200")
    [began] = wait_for_entries(journal, "began", 1)
    leak.enqueue(1).result(30)

    job = leak.enqueue(200)

    [small, large] = wait_for_entries(journal, "leaked", 2)
    assert small["pid"] == large["pid"]
    wait_for(lambda: not is_running(large["pid"]))
    worker.wait_for_output(f"Process {large['pid']} is recycled: it holds 2")
    wait_until_serving()
    open_gate("gate")
    assert history(wait_for_record(job, "succeeded")) == ONE_RUN
    assert history(wait_for_record(bystander, "succeeded")) == ONE_RUN
    assert is_running(began["pid"])
    assert worker.output.count("is recycled") == 1


def test_a_memory_limit_below_a_fresh_process_still_gets_work_done_and_is_named(burst, journal):
    mark.enqueue_many((n,) for n in range(2))

    worker = burst("--threads", "1", "--max-memory", "1")

    assert journal.labels() == [0, 1]
    assert len({entry["pid"] for entry in journal.entries()}) == 2
    assert worker.output.count("before its first job, over --max-memory 1. Raise the limit") == 2


def test_ten_thousand_jobs_under_debug_leave_nothing_growing(manage, configure):
    configure(AUDIT="off")
    manage("runqueue", "-v0", "--threads", "1", DEBUG=True)

    def stock_after(count):
        query.enqueue_many((n % 100 == 0,) for n in range(count))
        wait_for(lambda: (stats := get_queue().stats()).ready + stats.running == 0, 120)
        return take_stock.enqueue().result(30)

    before, after = stock_after(500), stock_after(10_000)

    assert after["queries"] == 0
    # Anything kept for each job would add 10,000 or more.
    assert after["objects"] - before["objects"] < 1000
    assert after["blocks"] - before["blocks"] < 5000
