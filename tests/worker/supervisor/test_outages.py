import signal

from django.db import connections

from django_delayq import get_queue
from tests.project.tasks import echo, mark
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    DURABLE,
    wait_for_entries,
    wait_for_record,
    wait_for_result,
    wait_until_serving,
)


def test_a_worker_waits_for_a_redis_that_is_not_up_yet(manage, own_redis):
    server = own_redis()
    server.stop()
    worker = manage("runqueue")
    worker.wait_for_output("Cannot reach Redis")

    server.start()

    wait_until_serving()


def test_a_worker_that_waits_for_redis_can_be_stopped(manage, own_redis):
    own_redis().stop()
    worker = manage("runqueue")
    worker.wait_for_output("Cannot reach Redis")

    assert worker.stop() == 0


def test_a_job_that_ends_during_an_outage_is_settled_and_not_rerun(
    manage, own_redis, configure, journal
):
    server = own_redis(*DURABLE)
    configure(LEASE=2)
    job, timer = wait_at_gate.enqueue("gate", "job"), mark.using(delay=4).enqueue("timer")
    worker = manage("runqueue")
    wait_for_entries(journal, "began", 1)

    server.kill()
    open_gate("gate")
    worker.wait_for_output("Cannot serve the queue default")
    server.start()

    job.result(30)
    timer.result(30)
    assert sorted(journal.labels()) == ["job", "timer"]
    assert wait_for_record(job, "succeeded").attempts == 1


def test_leases_that_ran_out_while_redis_was_frozen_are_not_reaped(
    manage, own_redis, configure, journal
):
    server = own_redis()
    configure(LEASE=1.5)
    jobs = [wait_at_gate.enqueue("gate", n) for n in range(2)]
    workers = [manage("runqueue", "--threads", "1") for _ in jobs]
    wait_for_entries(journal, "began", 2)

    server.process.send_signal(signal.SIGSTOP)
    for worker in workers:
        worker.wait_for_output("Cannot renew leases")
    server.process.send_signal(signal.SIGCONT)
    for worker in workers:
        worker.wait_for_output("Can renew leases")
    open_gate("gate")

    for job in jobs:
        job.result(30)
    assert [job.attempts for job in jobs] == [1, 1]


def test_a_worker_goes_on_after_a_flush_of_scripts_data_and_clients(manage, redis_server):
    manage("runqueue")
    client = redis_server.client
    for disturb in (
        client.script_flush,
        client.flushall,
        lambda: client.client_kill_filter(_type="normal"),
        lambda: client.client_kill_filter(_type="pubsub"),
    ):
        wait_until_serving()
        disturb()

    job = echo.enqueue("still here")

    assert job.result(10) == "still here"
    wait_for_record(job, "succeeded")


def test_killed_connections_in_a_backlog_strand_and_repeat_no_job(
    manage, configure, redis_server, journal
):
    configure(AUDIT="off")
    mark.enqueue_many((n,) for n in range(20_000))
    manage("runqueue", "-v0")
    left_at_kills = [20_000]

    def drained():
        stats = get_queue().stats()
        # A worker reads the outboxes after each reconnect, so kills at a fixed rate can starve it.
        if stats.ready <= left_at_kills[-1] - 400:
            redis_server.client.client_kill_filter(_type="normal")
            left_at_kills.append(stats.ready)
        return stats.ready + stats.running == 0

    wait_for(drained, 90)
    assert sum(left > 0 for left in left_at_kills[1:]) >= 3
    assert sorted(journal.labels()) == list(range(20_000))


def test_jobs_run_while_the_database_is_down_and_records_catch_up(
    manage, postgres_server, records_on_postgres
):
    worker = manage("runqueue")
    wait_until_serving()
    connections["postgres"].close()
    postgres_server.stop()
    try:
        job = echo.enqueue("unhindered")
        assert job.result(30) == "unhindered"
        worker.wait_for_output("Cannot store audit records")
    finally:
        postgres_server.start()

    wait_for_record(job, "succeeded")


def test_a_user_who_may_not_subscribe_is_served_by_polling(manage, own_redis, configure):
    server = own_redis()
    server.client.execute_command("ACL SETUSER app on >secret ~* resetchannels +@all")
    configure(URL=server.url.replace("//", "//app:secret@"))
    worker = manage("runqueue")
    worker.wait_for_output("polling instead")
    wait_until_serving()

    assert echo.enqueue("found").result(10) == "found"


def test_a_user_who_may_not_call_info_is_served(manage, own_redis, configure):
    server = own_redis()
    server.client.execute_command("ACL SETUSER app on >secret ~* &* +@all -info")
    configure(URL=server.url.replace("//", "//app:secret@"))
    timer = echo.using(delay=3).enqueue("found")

    manage("runqueue")

    assert wait_for_result(timer) == "found"
