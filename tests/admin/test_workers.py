from tests.admin.browser import QUEUES, WORKERS
from tests.admin.scenery import heartbeat
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker


def test_with_no_worker_the_page_says_how_to_start_one(operator):
    assert "No worker is running. Ask a developer or system" in operator.open(WORKERS).text


def test_each_worker_is_listed_once_with_the_jobs_that_it_runs(operator):
    jobs = [echo.enqueue(), mark_mail.enqueue("a"), echo.enqueue()]
    processes = [HandWorker(), HandWorker("mail"), HandWorker()]
    for process in processes:
        process.claim()
    heartbeat("busy:1", owners=(processes[0].owner, processes[1].owner))
    heartbeat("idle:2", ["mail"], is_stopping=True)

    busy, idle = operator.open(WORKERS).text.split("idle:2")

    assert busy.count("busy:1 Alive") == 1
    assert [job.id in busy for job in jobs] == [True, True, False]
    assert "Stopping" in idle
    assert "It is running no job. 1 running job belongs to a process that no worker" in idle


def test_a_worker_that_has_gone_silent_does_not_show_as_alive(operator, clock):
    heartbeat("killed:1", lease=15)
    clock.advance(20)
    heartbeat("alive:2", lease=15)

    text = operator.open(WORKERS).text

    assert "killed:1 Silent Last heartbeat 20 s ago" in text
    assert "alive:2 Alive Last heartbeat just now" in text
    assert text.index("killed:1") < text.index("alive:2")


def test_a_resting_worker_shows_as_idle_until_its_heartbeat_is_overdue(operator, clock):
    heartbeat("resting:1", lease=15, rest=300_000)

    clock.advance(314)
    assert "resting:1 Idle Last heartbeat 5 min" in operator.open(WORKERS).text

    clock.advance(1)
    assert "resting:1 Silent" in operator.open(WORKERS).text


def test_a_worker_that_is_held_up_is_shown_with_the_cause(operator):
    cause = "Process 8 is not claiming jobs, because its event loop is blocked."
    heartbeat("stuck:1", stall=cause)

    assert operator.open(QUEUES).text.count(f"“stuck:1” is held up. {cause}") == 1
    text = operator.open(WORKERS).text
    assert "stuck:1 Held up" in text
    assert cause in text
