"""Which jobs failed yesterday? The record list answers from the jobs' events."""

import re
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_delayq.admin import paging
from django_delayq.admin.records import failures
from django_delayq.core.job import EventKind, Failure, Settlement
from django_delayq.db import tables
from django_delayq.models import JobEvent, JobRecord
from django_delayq.worker.execution import outcomes
from tests.admin.browser import QUEUES, RECORDS
from tests.admin.scenery import count_attempts
from tests.admin.test_large_lists import FILTERS, add_records, listed, pages_of
from tests.broker.looking import BASE
from tests.project.tasks import echo, explode
from tests.support.claiming import HandWorker, dead_letter, declare_task, enqueue_from, store_events

pytestmark = pytest.mark.django_db(transaction=True)

DAY = datetime(2030, 1, 2, tzinfo=UTC)
THAT_DAY = {"time": "failed", "from": "2030-01-02", "to": "2030-01-02"}


def failure_of(record, version, at, **columns):
    usual = {"kind": "failed", "failed_task": record.task, "error": "ValueError: boom"}
    return JobEvent(record=record, version=version, at=at, due_at=at, **usual | columns)


def take_small_steps(monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_STEP", 3)
    monkeypatch.setattr(failures, "_STEP", 7)


def add_failures():
    """Returns the records that failed on DAY, by their last failure on it, the latest first."""
    failed = []
    for n, record in enumerate(add_records().order_by("pk")):
        failure_of(record, 1, DAY - timedelta(milliseconds=1)).save()
        if n % 5:
            # The first release stores no task. Several failures share each instant.
            columns = {"failed_task": record.task * (n % 2), "kind": "failed" if n % 3 else "lost"}
            failure_of(record, 2, DAY).save()
            (last := failure_of(record, 3, DAY + timedelta(hours=n % 4), **columns)).save()
            failed.append((last.at, last.pk, record))
        failure_of(record, 4, DAY + timedelta(hours=5), kind="postponed", failed_task="").save()
        failure_of(record, 5, DAY + timedelta(days=1), error="KeyError: later").save()
    return [record for *_, record in sorted(failed, reverse=True)]


@pytest.mark.usefixtures("records_on_each_database")
def test_yesterday_s_failures_include_jobs_that_have_moved_on(operator, clock):
    worker = HandWorker()
    clock.advance(-86_400)
    replayed, discarded, twice, dead = (dead_letter(echo) for _ in range(4))
    other_task = dead_letter(explode)
    retried = echo.enqueue()
    worker.retry(*worker.claim(), delay=60)
    clock.advance(86_400)
    replayed.replay()
    discarded.discard()
    fine = echo.enqueue()
    worker.run_all()
    twice.replay()
    worker.bury(*worker.claim(), KeyError("today"))
    today = dead_letter(echo)
    store_events()
    jobs = [replayed, discarded, twice, dead, other_task, retried, fine, today]

    page = operator.open(RECORDS, task=echo.name).follow("Failed yesterday")

    assert page.shows(jobs) == [retried, dead, twice, discarded, replayed]
    assert f"Task: {echo.name}" in page.text
    assert page.text.count("attempt 1 ValueError boom") == 5
    assert page.follow("Succeeded").shows(jobs) == [retried, replayed]
    assert page.follow("Failed today").shows(jobs) == [today, twice]
    assert "attempt 2 KeyError 'today'" in page.follow("Failed today").text
    assert page.follow("Failed at any time").text.count(twice.id) == 1


def test_a_failure_is_a_failed_or_lost_attempt_or_a_death(operator, redis_server):
    worker, error = HandWorker(), Failure("Expected", "").to_outcome()

    def ended(kind, **how):
        job = echo.enqueue()
        [claimed] = worker.claim()
        lost = outcomes.lost(claimed, "killed")._replace(delay=60)
        worker.settle(lost if kind is EventKind.LOST else Settlement(claimed, kind, **how))
        return job

    malformed = echo.enqueue()
    redis_server.client.hset(f"{BASE}jobs", malformed.id.partition(".")[2], "nonsense")
    assert not worker.claim()
    others = [
        ended(EventKind.POSTPONED, delay=60),
        ended(EventKind.INTERRUPTED, delay=60),
        ended(EventKind.DEFERRED, outcome=error, delay=60),
        ended(EventKind.DISCARDED, outcome=error),
    ]
    lost = ended(EventKind.LOST)
    store_events()

    page = operator.open(RECORDS, time="failed")

    assert set(page.shows([malformed, lost, *others])) == {malformed, lost}
    assert "attempt 1 WorkerLost killed" in page.text
    assert page.text.count("without an attempt") == 1


@pytest.mark.usefixtures("records_on_each_database")
def test_any_mix_of_filters_lists_each_failed_job_once_and_in_order(operator, monkeypatch):
    monkeypatch.setattr(paging, "SIZE", 4)
    take_small_steps(monkeypatch)
    failed = add_failures()

    def expected(**columns):
        return [each.pk for each in failed if vars(each).items() >= columns.items()]

    for query in FILTERS:
        assert listed(operator, **THAT_DAY, **query) == expected(**query), query
    assert listed(operator, **THAT_DAY, q="zebra boom") == expected(key="zebra")
    assert listed(operator, **THAT_DAY, q="later") == []
    assert listed(operator, **THAT_DAY, q=failed[3].pk) == [failed[3].pk]


@pytest.mark.parametrize(("query", "seconds"), [({"state": "expired"}, 60), ({"q": "yak"}, 0)])
def test_a_long_walk_gives_up_and_offers_to_go_on(operator, monkeypatch, query, seconds):
    monkeypatch.setattr(paging, "SECONDS", seconds)
    take_small_steps(monkeypatch)
    failed = add_failures()

    first, *_, last = pages_of(operator, **THAT_DAY, **query)

    assert "Search further" in first.text
    assert "No record was found" not in first.text
    assert "No record was found" in last.text
    assert listed(operator, **THAT_DAY) == [each.pk for each in failed]


@pytest.mark.usefixtures("records_on_each_database", "scratch_registry")
def test_a_failure_s_message_needs_the_permission_and_shows_no_secret(operator, staff):
    job = declare_task().enqueue({"password": "hunter2hunter2"})
    worker = HandWorker()
    outcome = Failure("PermissionError", "refused hunter2hunter2").to_outcome()
    worker.settle(Settlement(*worker.claim(), EventKind.FAILED, outcome, dead=True))
    store_events()
    support = staff("view_jobrecord")

    def finds(browser, word):
        return browser.open(RECORDS, time="failed", q=word).shows([job]) == [job]

    assert "PermissionError refused" in (text := operator.open(RECORDS, time="failed").text)
    assert "hunter2" not in text
    assert "refused" not in support.open(RECORDS, time="failed").text
    assert (finds(operator, "refused"), finds(operator, "hunter2")) == (True, False)
    assert (finds(support, "permissionerror"), finds(support, "refused")) == (True, False)


def test_a_death_that_redis_decides_is_a_failure(operator):
    worker, keyed = HandWorker(), echo.using(key=7)
    keyed.enqueue()
    for _ in range(200):
        [running] = worker.claim()
        enqueue_from(running, keyed)
        state = worker.settle(Settlement(running, EventKind.POSTPONED, delay=3600))
    store_events()

    assert state == "dead"
    assert "TooManyRetries" in operator.open(RECORDS, time="failed", q=running.id).text


def test_a_task_s_failed_figure_on_the_overview_leads_to_its_failures(operator):
    jobs = [dead_letter(explode), dead_letter(echo), explode.enqueue()]
    store_events()
    count_attempts(explode, failed=417)

    assert operator.open(QUEUES).follow("417").shows(jobs) == jobs[:1]


def test_only_a_failure_stores_its_task(redis_server):
    dead_letter(explode)
    store_events()

    assert dict(JobEvent.objects.values_list("kind", "failed_task")) == {
        "enqueued": "",
        "started": "",
        "failed": explode.name,
    }


def add_an_incident(count):
    """Each job of one task fails on DAY, after two other events."""
    records = JobRecord.objects.bulk_create(
        JobRecord(f"ab.{n:020}", 3, "shop.busy", "ab", state="dead", enqueued_at=DAY, due_at=DAY)
        for n in range(1000, 1000 + count)
    )
    JobEvent.objects.bulk_create(
        failure_of(
            record, version, DAY + timedelta(hours=6, seconds=n), kind=kind,
            failed_task=record.task * (kind == "failed"),
        )
        for (n, record), (version, kind) in product(
            enumerate(records), enumerate(["enqueued", "started", "failed"])
        )
    )  # fmt: skip


def work_of(browser, query):
    """How many rows the database reads for a page. For SQLite, its steps in tens."""
    database = connections[tables.records_alias()]
    with CaptureQueriesContext(database) as queries:
        browser.open(RECORDS, **query)
    statements = [each["sql"] for each in queries if "django_delayq_job" in each["sql"]]
    counted = []
    if database.vendor == "sqlite":
        connection.connection.set_progress_handler(lambda: counted.append(1), 10)
        browser.open(RECORDS, **query)
        connection.connection.set_progress_handler(None, 1)
        return len(counted)
    with database.cursor() as cursor:
        if database.vendor == "mysql":
            cursor.execute("FLUSH STATUS")
            browser.open(RECORDS, **query)
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%%'")
            return sum(int(count) for _, count in cursor.fetchall())
        # It would rather read so small a table.
        cursor.execute(
            "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"
        )
        for statement in statements:
            cursor.execute(f"EXPLAIN ANALYZE {statement}")
            plan = str(cursor.fetchall())
            counted += (
                float(rows) * int(loops)
                for rows, loops in re.findall(r"Scan [^']*? rows=([\d.]+) loops=(\d+)", plan)
            )
            counted += map(int, re.findall(r"Removed by Filter: (\d+)", plan))
    return sum(counted)


@pytest.mark.usefixtures("records_on_each_database")
def test_a_page_reads_few_rows_whether_nothing_matches_or_nearly_all(operator, monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_STEP", 20)
    monkeypatch.setattr(failures, "_STEP", 20)
    monkeypatch.setattr(paging, "SIZE", 5)
    job_id = add_failures()[0].pk
    add_an_incident(3000)
    database = connections[tables.records_alias()]
    analyze = {"postgresql": "VACUUM ANALYZE", "mysql": "ANALYZE TABLE"}.get(database.vendor)
    for model in (JobEvent, JobRecord) if analyze else ():
        database.cursor().execute(f"{analyze} {model._meta.db_table}")

    for query in (
        {},
        {"task": "shop.busy"},
        {"task": "shop.busy", "queue": "ab", "state": "dead"},
        {"after": "2030-01-02T06:02:00Z 1"},
        {"after": "2030-01-02T06:02:00Z 1", "task": "shop.busy"},
        {"task": "shop.charge"},
        {"task": "shop.never_fails"},
        {"state": "expired"},
        {"queue": "a_z"},
        {"about": "shop.order:1"},
        {"q": job_id},
        {"from": "2030-01-01", "to": "2030-01-01"},
    ):
        assert 0 < work_of(operator, THAT_DAY | query) < 1500, query


def test_mysql_reads_few_rows_for_a_task_or_queue_that_has_long_been_quiet(
    records_on_mysql, operator
):
    kinds = [("shop.quiet", "a_z"), ("shop.other", "a_z"), ("shop.busy", "ab")]
    JobRecord.objects.bulk_create(
        JobRecord(
            f"ab.{n:020}", 1, *kinds[n // 3000], state="succeeded" if n % 10 else "dead",
            enqueued_at=DAY + timedelta(seconds=n), due_at=DAY,
        )
        for n in range(9000)
    )  # fmt: skip
    connections[tables.records_alias()].cursor().execute("ANALYZE TABLE django_delayq_jobrecord")

    for query, cursor in product(
        [{"task": "shop.quiet"}, {"queue": "a_z"}, {"task": "shop.quiet", "state": "succeeded"}],
        ["", "2030-01-02T00:02:00Z x"],
    ):
        assert 0 < work_of(operator, {**query, "after": cursor}) < 500, (query, cursor)


@pytest.mark.parametrize("cursor", ["2030-01-01 x", f"2030-01-01 {'9' * 30}"])
def test_a_mistyped_cursor_leads_back_to_the_list(operator, cursor):
    job = dead_letter(echo)
    store_events()

    assert operator.open(RECORDS, time="failed", after=cursor).shows([job]) == [job]


def test_a_period_that_retention_reaches_says_that_jobs_may_be_missing(operator, configure):
    def warns(days_ago, **query):
        day = str(timezone.localdate() - timedelta(days_ago))
        page = operator.open(RECORDS, time="failed", **{"from": day, "to": day}, **query)
        return re.findall("finished over (.*?) ago may be missing", page.text)

    assert (warns(1), warns(8)) == ([], ["7 d"])
    assert warns(8, state="discarded") == warns(100, state="dead") == []
    configure(RETENTION={"succeeded": 3600})
    assert warns(1) == ["1 h"]


@pytest.mark.usefixtures("scratch_registry")
def test_a_task_that_is_not_recorded_is_named(operator):
    declare_task("quiet", audit="off")
    declare_task("terse", audit="failures")

    def text(**query):
        return operator.open(RECORDS, **query).text

    assert re.search("Recording is off for [^.]*quiet", text(time="failed", task="quiet"))
    assert "Recording is off for" in text(time="failed")
    assert "Recording is off" not in text(time="failed", task=echo.name)
    assert "Only jobs that have failed" in text(task="terse")
    assert "Only jobs that have failed" not in text(time="failed", task="terse")
