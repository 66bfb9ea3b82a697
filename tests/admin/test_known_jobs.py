"""While Redis is down or has lost jobs, the pages show what the database knows, marked as such."""

import base64
import json
import re
import sys

import pytest
from django.db import OperationalError, connection, connections
from django.test.utils import CaptureQueriesContext

from django_delayq.admin import known_jobs, paging
from django_delayq.admin.jobs import views as job_views
from django_delayq.broker import EventStream, get_server
from django_delayq.broker.connection.client import Client
from django_delayq.core import discovery, registry
from django_delayq.db.audit import consumer, fingerprints
from django_delayq.db.audit import listing as record_listing
from django_delayq.db.audit import paging as record_paging
from django_delayq.db.outbox import aliases
from django_delayq.db.outbox import listing as outbox_listing
from django_delayq.models import JobRecord, OutboxRow
from tests.admin.backoffice import object_url
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, SECTIONS, WORKERS, Browser, job_url
from tests.admin.scenery import heartbeat, many_dead_letters
from tests.admin.tour import set_the_scene
from tests.db.helpers import Mishaps, catch_up, delayq, unsent
from tests.project.models import Effect
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("backoffice")]

CLAIMS_OF_EMPTINESS = (
    "No job is",
    "No job in this state",
    "There are no dead letters",
    "No worker is running",
    "no such job, or",
    "Waiting 0 Ready 0",
    "All queues 0",
    "Dead letters 0",
    "All queues are healthy",
)


@pytest.fixture
def server(own_redis):
    return own_redis()


@pytest.fixture
def effect(staff):
    return Effect.objects.create()


@pytest.fixture
def superuser(staff, django_user_model):
    return Browser(django_user_model.objects.create(is_staff=True, is_superuser=True))


@pytest.fixture(params=["down", "emptied", "another database's"])
def lose_redis(request, server, monkeypatch, configure):
    def become_a_copy():
        monkeypatch.setattr(fingerprints, "read", lambda: fingerprints.Fingerprint("copy", "copy"))
        configure()

    return {"down": server.stop, "emptied": server.client.flushall}.get(
        request.param, become_a_copy
    )


def all_pages(page, jobs):
    found = []
    while page:
        found += page.shows(jobs)
        page = page.next_page()
    return found


def test_each_list_has_the_jobs_of_the_records_and_of_the_outbox(operator, effect, lose_redis):
    task = echo.using(about=effect)
    dead = dead_letter(explode.using(about=effect))
    running = task.enqueue()
    HandWorker().claim()
    timer, ready = task.using(delay=600).enqueue(), task.enqueue()
    waiting = task.using(after=timer).enqueue()
    store_events()
    sent = task.using(delay=600).enqueue()
    with unsent():
        pending = task.enqueue()
    jobs = [dead, running, timer, ready, waiting, sent, pending]
    lose_redis()

    expected = {
        JOBS: {timer, sent},
        f"{JOBS}?state=waiting": {waiting},
        f"{JOBS}?state=ready": {ready, pending},
        f"{JOBS}?state=running": {running},
        f"{JOBS}?state=pending": {sent, pending},
        f"{JOBS}?q={running.id}": {running},
        DEAD_LETTERS: {dead},
        object_url(effect): set(jobs),
        WORKERS: set(),
        QUEUES: set(),
    }
    for url, listed in expected.items():
        page = operator.open(url)
        assert set(page.shows(jobs)) == listed, url
        assert "Ask a developer or system administrator to" in page.text, url
        assert [claim for claim in CLAIMS_OF_EMPTINESS if claim in page.text] == [], url
    assert "Scheduled ? Waiting ? Ready ? Running ?" in operator.open(JOBS).text
    for job in jobs:
        assert f"Job id {job.id}" in operator.open(job_url(job.id)).text


def test_stale_lost_and_unrecorded_jobs_each_look_different(operator, server, effect):
    recorded = echo.using(about=effect, delay=600).enqueue()
    store_events()
    unrecorded = echo.using(about=effect, delay=600).enqueue()

    def marks(job):
        texts = [operator.open(url).text for url in (JOBS, object_url(effect), job_url(job.id))]
        known = ("Lost by Redis", "As last recorded", "May have reached Redis")
        return {mark for mark in known if all(mark in text for text in texts)}

    assert marks(recorded) == set()
    server.client.flushall()
    assert (marks(recorded), marks(unrecorded)) == ({"Lost by Redis"}, set())
    server.stop()
    assert marks(recorded) == {"As last recorded"}
    assert marks(unrecorded) == {"May have reached Redis"}
    assert not {"Cancel", "Run now"} & operator.open(JOBS).labels


def test_a_change_that_waits_in_the_outbox_shows_beside_its_job(operator, server):
    paid, replaced = (cancel_unpaid.using(key=key).enqueue(key) for key in (1, 2))
    store_events(cancel_unpaid.queue)
    server.stop()
    paid.cancel()
    successor = cancel_unpaid.using(key=2).enqueue(2)

    assert "A cancel is in the outbox" in operator.open(JOBS, q=paid.id).text
    assert "Its replacement is in the outbox" in operator.open(job_url(replaced.id)).text
    assert "is in the outbox" not in operator.open(job_url(successor.id)).text


def test_the_step_fits_what_will_restore_the_jobs(superuser, own_redis):
    server = own_redis()
    echo.using(delay=600).enqueue()
    store_events()
    server.client.flushall()
    assert "Start a worker, which restores them by itself" in superuser.open(JOBS).text

    consumer.store_all_so_far(EventStream(get_server(), "default"))
    heartbeat()
    assert "A worker is running, and should restore them." in superuser.open(JOBS).text
    catch_up(unasked=True)
    assert "Scheduled 1" in superuser.open(JOBS).text

    elsewhere = own_redis()
    heartbeat()
    assert "from the database: manage.py delayq restore" in superuser.open(JOBS).text
    delayq("restore")
    assert "Scheduled 1" in superuser.open(JOBS).text

    elsewhere.stop()
    assert "Check that Redis is running" in superuser.open(JOBS).text


@pytest.mark.parametrize("loss", ["its last writes", "an evicted key"])
def test_after_a_partial_loss_the_jobs_that_are_left_can_be_changed(operator, server, loss):
    kept = echo.using(delay=600).enqueue()
    store_events()
    go_back = Mishaps(server.client).snapshot()
    lost = echo.using(delay=600).enqueue()
    store_events()
    if loss == "its last writes":
        go_back()
    else:
        server.client.delete(get_server().key("default", "scheduled:0"))

    page = operator.open(JOBS)

    assert "Redis has lost data" in page.text
    assert page.shows([kept, lost]) == [lost, kept]
    assert page.text.count("Lost by Redis") == (loss == "its last writes")
    assert "Cancel" in page.labels
    in_redis = page.follow("Show what Redis still has")
    assert in_redis.shows([lost]) == []
    assert "No job is" not in in_redis.text


def test_a_job_s_record_overrules_a_redis_that_has_gone_back(operator, server, effect):
    succeeded, died = (task.using(about=effect).enqueue() for task in (echo, explode))
    store_events()
    go_back = Mishaps(server.client).snapshot()
    worker = HandWorker()
    worker.succeed(*worker.claim())
    worker.bury(*worker.claim())
    store_events()
    go_back()

    for url in (object_url(effect), job_url(succeeded.id), job_url(died.id), DEAD_LETTERS):
        page = operator.open(url)
        assert "Cancel" not in page.labels, url
        assert ("Last recorded: Dead" in page.text) == (url != job_url(succeeded.id)), url


def test_a_lost_job_s_page_gives_one_way_to_restore_it(superuser, own_redis):
    server = own_redis()
    job = echo.using(delay=600).enqueue()
    store_events()
    server.client.flushall()
    assert "manage.py delayq restore" not in superuser.open(job_url(job.id)).text

    own_redis()
    assert superuser.open(job_url(job.id)).text.count("manage.py delayq restore") == 1


def test_finding_a_quiet_queue_s_loss_does_not_read_a_busy_queue_s_history(
    operator, server, effect, monkeypatch
):
    monkeypatch.setattr(record_paging, "SIZE", 2)
    echo.using(delay=600).enqueue()
    store_events()
    go_back = Mishaps(server.client).snapshot()
    cancel_unpaid.enqueue_many([(n,) for n in range(100)])
    store_events(cancel_unpaid.queue)
    echo.using(delay=600).enqueue()
    store_events()
    go_back()

    with CaptureQueriesContext(connection) as queries:
        assert "jobs of “default”" in operator.open(object_url(effect)).text

    assert sum("django_delayq_jobevent" in query["sql"] for query in queries) < 15


def test_an_action_on_a_lost_job_does_not_say_that_it_has_ended(operator, server):
    dead_letter(explode)
    timer = echo.using(delay=600).enqueue()
    store_events()
    letters, question = operator.open(DEAD_LETTERS), operator.open(JOBS).follow("Cancel")
    replay = letters.press("Replay")
    server.client.flushall()

    for page in (replay.press("Yes, replay"), letters.press("Discard all")):
        assert "Try again once they are restored." in page.text
        assert "replayed or discarded" not in page.text
    assert "already ended" not in question.press("Yes, cancel it").text
    catch_up(unasked=True)
    assert timer.state == "cancelled"


def test_an_emptied_redis_does_not_hide_jobs_that_no_worker_has_recorded(operator, server):
    timer = echo.using(delay=600).enqueue()
    server.client.flushall()

    page = operator.open(JOBS)

    assert page.shows([timer]) == [timer]
    assert "to start a worker" in page.text
    assert "No job is" not in page.text


def test_a_tab_is_not_called_empty_while_part_of_the_outbox_is_unread(
    operator, server, monkeypatch
):
    monkeypatch.setattr(job_views, "_MAX_DECODED", 2)
    timer = echo.using(delay=600).enqueue()
    for _ in range(3):
        echo.enqueue()
    assert "No job is in this state." in operator.open(JOBS, state="waiting").text
    server.client.flushall()

    page = operator.open(JOBS)

    assert "No job is" not in page.text
    assert page.follow("The outbox may have more.").shows([timer]) == [timer]


def test_a_redis_that_refuses_writes_is_still_checked_for_a_loss(operator, server):
    echo.using(delay=600).enqueue()
    store_events()
    Mishaps(server.client).go_down()
    assert "Scheduled 1" in operator.open(JOBS).text

    Mishaps(server.client).come_back()
    server.client.flushall()
    Mishaps(server.client).go_down()

    assert "Lost by Redis" in operator.open(JOBS).text
    assert operator.open(QUEUES).text.count("Redis has lost data") == 1


def test_a_redis_that_another_database_has_taken_over_is_not_listed(operator, server):
    echo.enqueue()
    store_events()
    assert "Ready 1" in operator.open(JOBS).text

    server.client.hset(get_server().key("default", "meta"), "installation", "someone-else")

    assert "belong to another database" in operator.open(JOBS).text


@pytest.mark.usefixtures("in_each_request_mode")
def test_a_copy_s_panel_neither_shows_the_original_s_jobs_nor_asks_for_a_restore(
    operator, own_redis, effect, monkeypatch, configure
):
    own_redis()
    echo.using(about=effect, delay=600).enqueue()
    store_events()
    monkeypatch.setattr(fingerprints, "read", lambda: fingerprints.Fingerprint("copy", "copy"))
    configure()
    page = operator.open(object_url(effect))
    assert "Cancel" not in page.labels
    assert "Redis is unavailable" not in page.text

    own_redis()
    assert "Redis has lost data" not in operator.open(object_url(effect)).text


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_records_come_page_by_page_and_can_be_searched(
    operator, server, records_on_each_database, monkeypatch, settings, use_tz
):
    settings.USE_TZ = use_tz
    monkeypatch.setattr(paging, "SIZE", 3)
    monkeypatch.setattr(record_listing, "_CHUNK", 2)
    jobs = echo.using(delay=600).enqueue_many([(f"word{n}",) for n in range(7)])
    keyed = cancel_unpaid.using(key="order-7").enqueue(7)
    store_events()
    store_events(cancel_unpaid.queue)
    server.stop()

    assert all_pages(operator.open(JOBS), [*jobs, keyed]) == [keyed, *jobs[::-1]]
    assert operator.open(JOBS, q="word0").shows(jobs) == [jobs[0]]
    assert operator.open(JOBS, q="order-7", state="ready").shows([keyed]) == [keyed]


@pytest.mark.parametrize("is_down", [False, True])
def test_the_pending_tab_pages_and_searches_the_whole_outbox(
    operator, server, each_database, monkeypatch, is_down
):
    monkeypatch.setattr(paging, "SIZE", 3)
    monkeypatch.setattr(outbox_listing, "_HEADERS", 2)
    monkeypatch.setattr(outbox_listing, "_BODIES", 1)
    task = echo.using(database=each_database)
    with unsent(each_database):
        jobs = [task.enqueue(f"word{n}") for n in range(4)]
        jobs += task.enqueue_many([(n,) for n in range(5)])
        jobs += [task.enqueue("last")]
    rows = OutboxRow.objects.using(each_database)
    rows.filter(pk=rows.earliest("pk").pk).update(sent=1)
    if is_down:
        server.stop()

    assert all_pages(operator.open(JOBS, state="pending"), jobs) == jobs[::-1]
    assert operator.open(JOBS, state="pending", q="word0").shows(jobs) == [jobs[0]]
    assert operator.open(JOBS, state="pending", q="last").shows(jobs) == [jobs[-1]]


@pytest.mark.usefixtures("records_on_postgres")
def test_postgres_reads_only_a_page_of_an_outbox_that_it_has_not_analysed(operator):
    database, table = connections["postgres"], OutboxRow._meta.db_table
    columns = 'token, prefix, database, queue, "group", called, body, sent'
    with unsent("postgres"):
        echo.using(database="postgres").enqueue()
    with database.cursor() as cursor:
        copies = f"SELECT {columns} FROM {table}, generate_series(1, 30000)"
        cursor.execute(f"INSERT INTO {table} ({columns}) {copies}")

        with CaptureQueriesContext(database) as queries:
            operator.open(JOBS, state="pending", queue="default")
        [scan] = [query["sql"] for query in queries if '"sent" DESC' in query["sql"]]
        cursor.execute(f"EXPLAIN ANALYZE {scan}")
        rows_read = re.findall(r"rows=(\d+)[.\d]* loops", str(cursor.fetchall()))

    assert max(map(int, rows_read)) == outbox_listing._HEADERS


def test_dead_letters_from_the_records_keep_their_filter(operator, server):
    late = dead_letter(explode, error=TimeoutError("no answer"))
    wrong = dead_letter(explode, error=ValueError("no good"))
    group = operator.open(DEAD_LETTERS, group=f"{explode.name} TimeoutError")
    store_events()
    server.stop()

    assert operator.open(group.url).shows([late, wrong]) == group.shows([late, wrong]) == [late]
    assert operator.open(DEAD_LETTERS, q="good").shows([late, wrong]) == [wrong]


def test_what_the_database_knows_needs_the_same_permissions(staff, server, effect):
    task = echo.using(about=effect, delay=600)
    jobs = [task.enqueue("private")]
    store_events()
    jobs += [task.enqueue("private")]
    server.stop()
    support = staff("view_jobrecord", "view_effect")

    for url in (JOBS, f"{JOBS}?state=pending", object_url(effect), job_url(jobs[1].id)):
        assert "private" not in support.open(url).text
    assert support.open(JOBS, q="private").shows(jobs) == []


def test_a_new_object_s_panel_has_the_jobs_that_are_only_in_the_outbox(
    operator, effect, each_database
):
    with unsent(each_database):
        job = echo.using(about=effect, database=each_database).enqueue()
        other = echo.using(about=Effect(pk=effect.pk * 10), database=each_database).enqueue()

    page = operator.open(object_url(effect))

    assert page.shows([job, other]) == [job]
    assert "Pending" in page.text


@pytest.mark.postgres
def test_a_panel_does_not_miss_a_job_that_a_replica_lacks(operator, effect, settings):
    job = echo.using(about=effect).enqueue()
    HandWorker().run_all()
    store_events()

    class EmptyReplica:
        def db_for_read(self, model, **hints):
            return "postgres" if model is JobRecord else None

    settings.DATABASE_ROUTERS = [EmptyReplica()]

    assert operator.open(object_url(effect)).shows([job]) == [job]


@pytest.mark.usefixtures("scratch_registry")
def test_a_panel_masks_the_secrets_of_a_task_that_the_site_has_not_imported_yet(
    operator, effect, package, monkeypatch
):
    (package / "views.py").write_text("def view():\n    import bakery.jobs\n")
    (package / "jobs.py").write_text(
        "from django_delayq import delayed_task\n"
        "@delayed_task(secrets=['iban'])\n"
        "def pay(iban): ...\n"
    )
    __import__("bakery.views")
    task = __import__("bakery.jobs").jobs.pay
    job = task.using(about=effect).enqueue(iban="DE8937040044")
    del sys.modules["bakery.jobs"], registry._by_name[task.name]
    monkeypatch.setattr(discovery, "_has_imported_all", False)
    monkeypatch.setattr(discovery, "_imported_on_demand", [])

    page = operator.open(object_url(effect))

    assert page.shows([job]) == [job]
    assert "DE8937040044" not in page.text


def test_a_panel_has_a_job_that_ended_before_it_had_a_record(operator, server, effect):
    job = echo.using(about=effect, delay=600).enqueue()
    job.cancel()
    server.client.delete(get_server().key("default", f"finished:{job.id.partition('.')[2]}"))

    page = operator.open(object_url(effect))

    assert page.shows([job]) == [job]
    assert "Cancelled" in page.text
    assert "Cancel" not in page.labels


def test_a_job_that_ended_without_a_trace_is_not_called_pending(
    operator, server, effect, configure
):
    configure(AUDIT="off")
    job = echo.using(about=effect, key="k").enqueue()
    HandWorker().run_all()
    server.client.delete(get_server().key("default", f"finished:{job.id.partition('.')[2]}"))

    assert OutboxRow.objects.exists()
    assert operator.open(object_url(effect)).shows([job]) == []


def test_a_panel_says_when_it_has_not_read_the_whole_outbox(operator, effect, monkeypatch):
    monkeypatch.setattr(known_jobs, "MAX_SKIPPED", 2)
    with unsent():
        job = echo.using(about=effect).enqueue()
        for _ in range(3):
            echo.enqueue()

    page = operator.open(object_url(effect))

    assert "No job is about" not in page.text
    assert page.follow("Search the outbox").shows([job]) == [job]


def test_without_records_no_page_claims_that_there_is_nothing(operator, server, configure, effect):
    configure(AUDIT="off")
    assert "Finished jobs may have left no record" in operator.open(object_url(effect)).text
    server.stop()

    for url in (JOBS, DEAD_LETTERS, object_url(effect)):
        text = operator.open(url).text
        assert "Recording is off" in text
        assert [claim for claim in CLAIMS_OF_EMPTINESS if claim in text] == []


@pytest.mark.usefixtures("records_on_postgres")
def test_with_both_stores_down_only_the_outbox_is_known(operator, server, effect, monkeypatch):
    def fail(*query):
        raise OperationalError("the server is down")

    # Other tests' atomic tasks would give the records' database an outbox too.
    monkeypatch.setattr(aliases, "_of_atomic_tasks", set)
    job = echo.using(delay=600).enqueue()
    with connections["postgres"].execute_wrapper(fail):
        assert "there may be some" in operator.open(object_url(effect)).text
        server.stop()

        assert "It is not known" in operator.open(JOBS, state="ready").text
        assert "It is not known" in operator.open(DEAD_LETTERS).text
        for url in (JOBS, job_url(job.id)):
            assert "May have reached Redis" in operator.open(url).text


def test_an_outbox_that_cannot_be_read_is_not_called_empty(operator, effect):
    def without_outbox(execute, sql, *rest):
        return execute(sql.replace("django_delayq_outboxrow", "absent"), *rest)

    echo.enqueue()
    with connection.execute_wrapper(without_outbox):
        for url in (f"{JOBS}?state=pending", object_url(effect)):
            text = operator.open(url).text
            assert "The outbox cannot be read." in text
            assert "No job is" not in text


@pytest.mark.usefixtures("nightly")
def test_no_page_waits_for_a_hanging_redis_more_than_once(operator, server, monkeypatch):
    urls, run, calls = set_the_scene(), Client.run, []

    def count(client, name, *arguments):
        calls.append(name)
        return run(client, name, *arguments)

    monkeypatch.setattr(Client, "run", count)
    server.client.client_pause(600_000)
    statuses = {operator.open(url).status for url in urls}
    server.kill()

    assert statuses == {200}
    # The breaker's own thread reads the clock until Redis answers.
    assert [name for name in calls if name != "read_clock"] == ["read_integrity"]


def test_no_page_shows_the_password_of_redis(superuser, server, configure):
    configure(URL=server.url.replace("redis://", "redis://nobody:hunter2@"))

    for url in SECTIONS:
        assert "hunter2" not in superuser.open(url).text
    assert "Correct the settings" in superuser.open(QUEUES).text


def test_in_eager_mode_nothing_is_reported_as_missing(operator, effect, configure):
    configure(EAGER=True)
    timer = echo.using(about=effect, delay=600).enqueue()

    for url in (JOBS, object_url(effect), job_url(timer.id)):
        page = operator.open(url)
        assert page.shows([timer]) == [timer]
        assert "Ask a developer or system administrator to check" not in page.text
        assert "has lost data" not in page.text
    assert "No job is in this state." in operator.open(JOBS, state="pending").text


def test_a_forged_cursor_gives_a_page(operator, server):
    echo.using(delay=600).enqueue()
    server.stop()

    for cursor in ([2**53 - 1, "default." + "0" * 20], [-5, "\0"], [0, "9" * 19 + " 1 1"]):
        cursors = dict.fromkeys(["default/records", "default/outbox:default"], cursor)
        after = base64.urlsafe_b64encode(json.dumps(cursors).encode()).decode()
        for state in ("scheduled", "pending"):
            assert operator.open(JOBS, state=state, after=after).status == 200


def test_more_jobs_cost_no_more_queries_after_a_loss(operator, server, effect, monkeypatch):
    monkeypatch.setattr(known_jobs, "MAX_SKIPPED", 60)
    monkeypatch.setattr(outbox_listing, "_HEADERS", 100)
    task = echo.using(about=effect)

    def costs(count):
        many_dead_letters(count, task)
        task.using(delay=600).enqueue_many([(n,) for n in range(count)])
        store_events()
        with unsent():
            for _ in range(count):
                task.enqueue()
        go_back, found = Mishaps(server.client).snapshot(), []
        server.client.flushall()
        for url in (JOBS, f"{JOBS}?state=pending", DEAD_LETTERS, object_url(effect)):
            operator.open(url)
            with CaptureQueriesContext(connection) as queries:
                assert "Redis has lost data" in operator.open(url).text
            assert not any("COUNT(" in each["sql"] or "OFFSET" in each["sql"] for each in queries)
            found.append(len(queries))
        go_back()
        return found

    assert costs(110) == costs(220)
