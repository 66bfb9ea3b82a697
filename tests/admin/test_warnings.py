"""Each warning appears with a step that its reader can take, and goes when that is taken."""

import html
import re

import pytest
from django.db import connection
from django.db.models import F

from django_delayq import get_queue
from django_delayq.broker import Pauses, get_server
from django_delayq.core import registry
from django_delayq.db.audit import fingerprints
from django_delayq.models import OutboxRow
from django_delayq.worker.execution import outcomes
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, Browser
from tests.admin.scenery import count_attempts, heartbeat
from tests.db.helpers import delayq, relay_all, unsent
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import HandWorker, dead_letter, declare_task, store_events

pytestmark = pytest.mark.django_db(transaction=True)

HEALTHY = "All queues are healthy."


@pytest.fixture
def superuser(admin_user, redis_server):
    return Browser(admin_user)


@pytest.fixture
def support(staff):
    return staff("view_jobrecord")


@pytest.fixture
def overview(superuser, support):
    """Reads the page as a superuser, and checks that its advice would suit a support agent too."""

    def read():
        full, limited = superuser.open(QUEUES), support.open(QUEUES)
        own, asked = advice_on(full), advice_on(limited)
        assert len(own) == len(asked)
        for steps, requests in zip(own, asked, strict=True):
            assert steps
            assert "Ask " not in steps
            # All that a support agent can do alone is to look at a page.
            rest = re.sub(r'<a href="[^"]*">See [^<]*</a>\. ?', "", requests)
            assert rest.startswith("Ask ") or not rest
            assert "<a " not in rest
            assert re.findall("<code>.*?</code>", rest) == re.findall("<code>.*?</code>", steps)
        for url in re.findall('href="(/.*?)"', "".join(own)):
            assert superuser.open(html.unescape(url)).status == 200
        return full.text

    return read


def advice_on(page):
    warning = r'<p class="delayq-notice(?: delayq-urgent)?">\s*<strong>.*?</strong>\s*(.*?)\s*</p>'
    return re.findall(warning, page.html, re.DOTALL)


def fail_all(task, count, delay=7200):
    jobs, worker = [task.enqueue() for _ in range(count)], HandWorker(task.queue)
    while claimed := worker.claim(100):
        for job in claimed:
            worker.retry(job, delay)
    return jobs


def test_healthy_queues_say_what_that_means(overview):
    heartbeat()
    echo.enqueue()

    assert f"{HEALTHY} Each queue with work has a worker, none is paused" in overview()


def test_dead_letters_are_not_healthy(overview, superuser, support):
    heartbeat()
    job = dead_letter(explode)

    assert "“default” has 1 dead letter, a job that gave up. See what failed" in overview()
    assert HEALTHY not in overview()
    assert "Ask someone who may replay and reschedule jobs to replay" in support.open(QUEUES).text
    assert support.open(QUEUES).follow("See what failed").shows([job]) == [job]

    job.discard()
    assert HEALTHY in overview()


def test_jobs_that_all_failed_warn_for_as_long_as_their_retries_wait(overview, support, clock):
    heartbeat(lease=10_000)
    jobs = fail_all(echo, 300)
    count_attempts(echo, failed=300)
    assert (
        f"Jobs of “{echo.name}” are failing in the queue “default”. In the last 10 minutes, "
        "300 of 300 attempts failed. 300 jobs wait for a retry."
    ) in overview()
    assert support.open(QUEUES).follow("See the jobs and their errors").shows(jobs)

    clock.advance(4000)
    assert "are failing in the queue “default”. 300 jobs wait for a retry." in overview()

    clock.advance(3201)
    heartbeat()
    HandWorker().run_all()
    assert HEALTHY in overview()


def test_waiting_retries_still_warn_after_a_restore(overview, redis_server):
    fail_all(echo, 3)
    store_events()
    redis_server.client.flushall()
    delayq("restore")

    assert "3 jobs wait for a retry." in overview()


def test_one_failure_among_thousands_of_successes_is_no_alarm(overview):
    heartbeat()
    fail_all(echo, 1)
    count_attempts(echo, succeeded=5000, failed=1)

    assert HEALTHY in overview()
    assert "Only 1 job waits for a retry." in overview()


def test_a_busy_tasks_successes_do_not_hide_another_tasks_failures(overview, clock):
    heartbeat(lease=10_000)
    count_attempts(echo, succeeded=50_000)
    count_attempts(explode, succeeded=2, failed=8)
    assert f"“{explode.name}” are failing" in overview()
    assert "8 of 10 attempts failed. See the task's records" in overview()

    clock.advance(600)
    assert HEALTHY in overview()


def test_failing_tasks_past_the_fifth_are_counted(overview, scratch_registry):
    for number in range(7):
        fail_all(declare_task(f"task{number}"), 1)

    assert overview().count("” are failing") == 5
    assert "2 more tasks are failing in the queue “default”." in overview()


def test_a_task_that_the_site_has_and_a_worker_lacks(overview):
    heartbeat()
    echo.enqueue()
    worker = HandWorker()
    worker.settle(outcomes.unknown_task(*worker.claim())._replace(delay=600))

    assert f"does not know the task “{echo.name}”, and put 1 job back." in overview()
    assert "are failing" not in overview()


def test_no_worker_at_all_is_not_healthy_even_with_no_job(overview, support):
    assert "No worker is taking jobs, so a new job would not start. Start a worker:" in overview()
    assert "Ask a developer or system administrator to start a worker" in support.open(QUEUES).text

    heartbeat()
    assert HEALTHY in overview()


def test_workers_that_redis_lost_with_its_data_are_unknown_and_not_absent(overview, redis_server):
    heartbeat()
    echo.using(delay=600).enqueue()
    store_events()

    redis_server.client.flushall()
    assert "Redis lists no worker, but may have lost that list too." in overview()
    assert "No worker is taking jobs" not in overview()

    heartbeat()
    assert "lists no worker" not in overview()


def test_a_worker_that_is_stopping_takes_no_more_jobs(overview):
    heartbeat(is_stopping=True)
    echo.enqueue()

    assert "“default” has work, and all its workers are stopping." in overview()


def test_a_paused_queue_with_no_worker_has_both_warnings(overview, support):
    echo.enqueue()
    get_queue().pause()

    assert "is paused, so none of its jobs starts. Resume the queue" in overview()
    assert "“default” has jobs that are due, and no worker." in overview()
    assert (
        "Ask someone who may pause and resume queues to resume the queue"
        in support.open(QUEUES).text
    )


@pytest.mark.parametrize(
    ("auto_restore", "effect"),
    [(None, ". A worker will restore the pause before it starts any job."), (False, ", so its")],
)
def test_a_lost_pause(overview, superuser, redis_server, configure, auto_restore, effect):
    configure(AUTO_RESTORE=auto_restore)
    get_queue().pause()
    redis_server.client.flushall()
    heartbeat()
    assert f"Redis has lost the pause of the queue “default”{effect}" in overview()

    superuser.open(QUEUES).press("Pause")
    assert "has lost the pause" not in overview()


def test_a_resume_that_the_database_missed_is_no_lost_pause(overview):
    heartbeat()
    get_queue().pause()
    Pauses(get_server(), "default").decide(pause=False)

    assert HEALTHY in overview()


def test_without_records_a_loss_cannot_be_ruled_out(overview, configure, monkeypatch):
    configure(AUDIT="off")
    monkeypatch.setattr(registry, "audit_levels", lambda: {"off"})
    heartbeat()

    assert "not everything could be checked. No records are kept" in overview()
    assert HEALTHY not in overview()


def test_a_redis_that_hides_its_eviction_policy_has_not_passed_that_check(overview, own_redis):
    own_redis("--rename-command", "INFO", "")
    heartbeat()

    assert "could be checked. Redis does not tell whether it deletes jobs when full." in overview()
    assert HEALTHY not in overview()


def test_a_queue_behind_its_rate_limit_is_not_told_to_add_a_worker(overview, clock, configure):
    configure(QUEUES={"default": {"rate_limit": "1/h"}})
    heartbeat()
    echo.enqueue()
    clock.advance(300)

    assert "Raise its rate limit, if its workers have room" in overview()
    assert "another worker" not in overview()


def test_a_queue_with_work_and_no_worker(overview, clock):
    echo.enqueue()
    cancel_unpaid.enqueue(1)
    due = "“default” has jobs that are due, and no worker. Start a worker: manage.py runqueue"
    assert due in overview()
    assert "“orders” has work coming, and no worker." in overview()
    assert "“mail”" not in overview()

    heartbeat(lease=15)
    assert HEALTHY in overview()

    clock.advance(15)
    assert due in overview()


def test_a_resting_worker_counts_until_it_sleeps_through_a_due_job(overview, clock):
    heartbeat(lease=15, rest=300_000)
    echo.using(delay=100).enqueue()

    clock.advance(110)
    assert HEALTHY in overview()

    clock.advance(10)
    assert "“default” has jobs that are due, and no worker has woken up." in overview()

    heartbeat("busy:2")
    assert HEALTHY in overview()


def test_a_queue_that_is_behind_or_paused(overview, clock):
    heartbeat()
    echo.enqueue()
    clock.advance(300)
    assert "“default” is behind: a due job has waited for 5 min." in overview()

    get_queue().pause()
    assert "“default” is paused" in overview()
    assert "behind" not in overview()


def test_an_outbox_backlog(overview):
    with unsent():
        echo.enqueue()
        echo.enqueue()
    assert "backlog" not in overview()

    OutboxRow.objects.update(called=F("called") - 600 * 10**6)
    assert "has a backlog of 2, of which the oldest has waited for 10 min. Start a" in overview()

    relay_all()
    assert "backlog" not in overview()


def test_a_stuck_row(overview):
    with unsent():
        echo.enqueue()
    OutboxRow.objects.update(body="from the future", called=F("called") - 600 * 10**6)

    assert "1 row in the outbox of “default” is stuck" in overview()
    assert OutboxRow._meta.db_table in overview()
    assert "backlog" not in overview()

    with unsent():
        echo.enqueue()
    assert "is stuck" in overview()
    assert "has a backlog of 2" in overview()


def test_dropped_audit_events(overview, configure):
    configure(AUDIT_BACKLOG=2, OUTBOX=False)
    for number in range(5):
        echo.enqueue(number)

    assert "has dropped 3 audit events" in overview()
    assert "AUDIT_BACKLOG" in overview()


def test_a_redis_that_has_lost_its_data(overview, redis_server):
    job = echo.using(delay=600).enqueue()
    store_events()
    assert "has lost data" not in overview()

    redis_server.client.flushall()
    assert "“default” are missing from it. Start a worker, which restores them" in overview()

    delayq("restore")
    assert "has lost data" not in overview()
    assert job.state == "scheduled"


@pytest.mark.django_db(transaction=True)
def test_a_copy_of_the_database(overview, redis_server, monkeypatch, configure):
    echo.using(delay=600).enqueue()
    store_events()
    monkeypatch.setattr(fingerprints, "read", lambda: fingerprints.Fingerprint("copy", "copy"))
    configure()
    assert "belong to another database, so Redis refuses this one" in overview()

    redis_server.client.flushall()
    configure()
    assert "the jobs it came with do not run" in overview()

    delayq("disown")
    assert "came with" not in overview()


@pytest.mark.parametrize(("policy", "loss"), [("allkeys-lru", "jobs"), ("volatile-ttl", "figures")])
def test_eviction(overview, own_redis, policy, loss):
    server = own_redis("--maxmemory-policy", policy)
    assert f"eviction on ({policy}): when full, it deletes {loss}" in overview()

    server.client.config_set("maxmemory-policy", "noeviction")
    assert "eviction" not in overview()


def test_stored_jobs_whose_task_no_longer_exists(overview, scratch_registry):
    declare_task("old.name", delay=600).enqueue_many([(1,), (2,)])
    del registry._by_name["old.name"]
    assert "holds 2 jobs of “old.name”, a task that no longer exists." in overview()
    assert 'aliases=["old.name"]' in overview()

    declare_task("new.name", aliases=["old.name"])
    assert "no longer exists" not in overview()


def test_a_database_that_is_not_migrated(overview):
    table = OutboxRow._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} RENAME COLUMN sent TO away")
        try:
            text = overview()
        finally:
            cursor.execute(f"ALTER TABLE {table} RENAME COLUMN away TO sent")

    assert "The records or the outbox cannot be read" in text
    assert "Not everything could be checked. Lost jobs, lost pauses" in text
    assert "Dead letters 0" in text


def test_a_queue_that_is_no_longer_declared_is_shown_while_it_holds_jobs(
    overview, operator, scratch_registry
):
    task = declare_task("send", queue="webhooks")
    dead, ready = dead_letter(task), task.enqueue()
    store_events("webhooks")
    del registry._by_name["send"]
    registry._queues.discard("webhooks")

    assert "“webhooks” holds jobs, but is no longer declared" in overview()
    assert operator.open(QUEUES).follow("Remove the jobs if they are not needed").shows([ready])
    assert operator.open(DEAD_LETTERS, q=dead.id).shows([dead]) == [dead]
    assert operator.open(JOBS, state="ready").shows([ready]) == [ready]

    operator.open(DEAD_LETTERS).press("Discard all").press("Yes, discard")
    operator.open(JOBS, state="ready").follow("Cancel").press("Yes, cancel it")
    assert "webhooks" not in operator.open(QUEUES).text


def test_a_worker_that_is_held_up(overview):
    heartbeat(stall="Its log handler is stuck.")
    assert "is held up. Its log handler is stuck. Read its log" in overview()

    heartbeat()
    assert HEALTHY in overview()


def test_eager_mode_hides_no_other_warning(overview, configure):
    configure(EAGER=True)
    get_queue().pause()

    assert "Eager mode is on" in overview()
    assert "“default” is paused" in overview()
    assert "no worker." not in overview()
