"""The list has the schedules in code and in rows, and says what keeps each from firing."""

import re
from datetime import timedelta

import pytest
from django.contrib.admin.models import DELETION, LogEntry
from django.db import connections
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_delayq import delayed_task, get_queue
from django_delayq.admin.schedules import search
from django_delayq.db import schedules, tables
from django_delayq.db.audit import installations
from django_delayq.engine.schedules import firing
from django_delayq.models import Schedule
from tests.admin.backoffice import EffectAdmin, object_url
from tests.admin.browser import QUEUES, RECORDS, SCHEDULE_ROWS, SCHEDULES, Browser, job_url
from tests.admin.scenery import heartbeat, tick_once
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

ACTIONS = {"Add a schedule", "Edit", "Pause", "Run now", "Delete"}

pytestmark = pytest.mark.usefixtures("scratch_registry")


@pytest.fixture
def digest(staff, scratch_registry):
    @delayed_task(name="shop.send_digest")
    def digest(to="", api_key=""):
        pass

    return digest


@pytest.fixture
def row(digest):
    timed = digest.using(key="customer-7", cron="0 8 * * *", timezone="Asia/Tokyo")
    return timed.repeat("private-address", "hidden-key")


def add_rows(task, keys, **columns):
    rows = (Schedule(task=task.name, key=key, cron="0 8 * * *", **columns) for key in keys)
    Schedule.objects.bulk_create(rows)


def keys(page):
    return re.findall(r'class="delayq-subject">\s*<span title="([^"]*)"', page.html)


def all_keys(page):
    return keys(page) + (all_keys(following) if (following := page.next_page()) else [])


def fire(row, clock):
    row.refresh_from_db()
    clock.advance((row.next_tick - clock.millis) / 1000)
    firing.fire_due(row.installation, "default", clock.millis)
    row.refresh_from_db()


@pytest.mark.parametrize(
    ("held", "has_code", "has_rows", "offered"),
    [
        (["view_jobrecord"], True, False, set()),
        (["view_jobrecord", "replay_job"], True, False, {"Run now"}),
        (["view_schedule"], False, True, set()),
        (["view_schedule", "add_schedule"], False, True, {"Add a schedule"}),
        (["view_schedule", "delete_schedule"], False, True, {"Delete"}),
        (["change_schedule"], False, True, {"Edit", "Pause", "Run now"}),
        (["view_jobrecord", "view_schedule"], True, True, set()),
    ],
)
def test_each_permission_shows_its_own_part_and_only_links_that_open(
    staff, row, nightly, clock, held, has_code, has_rows, offered
):
    fire(row, clock)
    user = staff(*held)
    assert [url for text, url in user.open("/admin/").links if text == "Schedules"] == [
        SCHEDULE_ROWS
    ]
    for url in (SCHEDULE_ROWS, SCHEDULES):
        page = user.open(url)
        assert ("nightly" in page.text, "send_digest" in page.text) == (has_code, has_rows)
        assert page.labels & ACTIONS == offered
        assert "private-address" not in page.html
    ours = {url for _, url in page.links if "/django_delayq/" in url}
    assert [url for url in ours if user.open(url).status != 200] == []


def test_arguments_are_masked_and_never_searched(operator, row):
    page = operator.open(SCHEDULE_ROWS)

    assert "private-address" in page.text
    assert "hidden-key" not in page.html
    assert keys(operator.open(SCHEDULE_ROWS, q="hidden-key", all=1)) == []
    schedules.rows().update(task="gone")
    assert "hidden-key" not in operator.open(SCHEDULE_ROWS).html
    assert "hidden-key" not in operator.open(f"{SCHEDULE_ROWS}{row.pk}/change/").html


def test_a_retry_is_not_said_to_make_the_next_tick_skip(operator, row, clock):
    fire(row, clock)
    heartbeat()
    assert "Skipped if" in operator.open(SCHEDULE_ROWS).text
    worker = HandWorker()
    worker.retry(*worker.claim(), 0)
    assert "Skipped if" not in operator.open(SCHEDULE_ROWS).text


def test_a_row_shows_its_timing_its_runs_and_its_skipped_ticks(operator, row, clock):
    assert "0 8 * * * Asia/Tokyo Not yet" in operator.open(SCHEDULE_ROWS).text

    fire(row, clock)
    fire(row, clock)
    heartbeat()
    page = operator.open(SCHEDULE_ROWS)
    assert "1 skipped, as the last run was not over. in 1 d" in page.text
    assert page.follow("Ready").follow("customer-7").url == f"{SCHEDULE_ROWS}{row.pk}/change/"

    HandWorker().run_all()
    store_events()
    assert "customer-7" in operator.open(SCHEDULE_ROWS).follow("Succeeded").labels


def test_the_last_run_is_the_later_of_the_last_tick_and_run_now(operator, row, clock):
    for _ in range(2):
        job = operator.open(SCHEDULE_ROWS).follow("Run now").press("Yes, run it now")

    page = operator.open(SCHEDULE_ROWS)
    assert "Manual, by ada" in page.text
    assert "Skipped if" not in page.text
    assert page.follow("Ready").url == job.url

    fire(row, clock)
    assert operator.open(SCHEDULE_ROWS).follow("Ready").url == job_url(row.last_job)


@pytest.mark.django_db(transaction=True, databases="__all__")
def test_the_selected_rows_are_paused_resumed_and_deleted_with_a_log_entry_each(
    on_each_database, operator, digest, settings
):
    settings.USE_THOUSAND_SEPARATOR = True
    for number, key in enumerate(["a", "b", "c"], 1000):
        add_rows(digest, [key], pk=number)
    page = operator.open(SCHEDULE_ROWS, task=digest.name)
    c, b, a = page.ticks

    def paused():
        return sorted(Schedule.objects.filter(next_tick=None).values_list("key", flat=True))

    assert "No schedule was selected" in page.press("Pause selected", selected=["x", "9" * 30]).text
    assert "Paused 2 schedules." in page.press("Pause selected", selected=[a, b]).text
    assert paused() == ["a", "b"]
    assert "Resumed 1 schedule." in page.press("Resume selected", selected=[b, c]).text
    assert paused() == ["a"]
    assert "was not carried out" in operator.open(f"{SCHEDULE_ROWS}resume/", selected=a).text

    question = page.press("Delete selected", selected=[a, c])
    assert Schedule.objects.count() == 3
    answer = operator.post_with_token(question.url, {"post": "yes"})
    assert (answer.url, keys(answer)) == (page.url, ["b"])
    assert "no such schedule" in operator.post_with_token(question.url, {"post": "yes"}).text
    log = LogEntry.objects.order_by("pk")
    assert [(entry.object_id, entry.change_message or entry.action_flag) for entry in log] == [
        *((a, "Paused."), (b, "Paused."), (b, "Resumed."), (a, DELETION), (c, DELETION))
    ]


@pytest.mark.parametrize(
    ("held", "allowed"),
    [
        ("view_schedule", ()),
        ("change_schedule", ("pause", "resume")),
        ("delete_schedule", ("delete",)),
    ],
)
def test_an_action_on_the_selected_rows_needs_its_permission(staff, row, held, allowed):
    user = staff("view_schedule", held)
    verbs = ("pause", "resume", "delete")
    labels = user.open(SCHEDULE_ROWS).labels

    for verb in verbs:
        page = user.post_with_token(f"{SCHEDULE_ROWS}{verb}/", {"selected": row.pk, "ask": 1})
        assert (page.status == 200) == (f"{verb.title()} selected" in labels) == (verb in allowed)


def test_a_broken_row_is_paused_with_others_but_keeps_them_from_being_resumed(operator, digest):
    add_rows(digest, ["sound", "broken"])
    schedules.rows().filter(key="broken").update(cron="61 * * * *")
    page = operator.open(SCHEDULE_ROWS)

    assert "Paused 2 schedules." in page.press("Pause selected", selected=page.ticks).text
    assert "was not completed" in page.press("Resume selected", selected=page.ticks).text
    assert Schedule.objects.filter(is_paused=True).count() == LogEntry.objects.count() == 2


def test_a_tick_of_a_schedule_in_code_links_to_it(operator, nightly):
    tick_once(nightly)
    page = operator.open(SCHEDULE_ROWS).follow("Ready").follow("In code")

    assert page.url == f"{SCHEDULE_ROWS}?task=nightly"
    assert "In code" not in operator.open(job_url(nightly.enqueue().id)).labels


def test_the_buttons_pause_and_resume_and_lead_back(staff, row):
    page = staff("change_schedule").open(SCHEDULE_ROWS, q="customer-7").press("Pause")

    assert page.url == f"{SCHEDULE_ROWS}?q=customer-7"
    assert Schedule.objects.get().is_paused
    assert "Pause" in page.press("Resume").labels


@pytest.mark.parametrize(
    ("columns", "shown", "on_overview"),
    [
        ({"task": "old"}, "Task is gone", 'if it was renamed: aliases=["old"]'),
        ({"cron": "61 * * * *"}, "Broken It cannot run", ""),
        ({"payload": "{", "timer_queue": "", "next_tick": 1}, "Broken", "schedules are broken"),
        ({"is_paused": True, "next_tick": None}, "– Paused", ""),  # noqa: RUF001
        ({"next_tick": None}, "Ended", ""),
        ({"next_tick": 10**12}, "Over 200 missed", "of the queue “default” are overdue"),
        ({"installation": "other"}, "Another installation's", "installation other"),
    ],
)
def test_a_row_says_why_it_does_not_fire(operator, row, monkeypatch, columns, shown, on_overview):
    heartbeat()
    if "installation" in columns:
        monkeypatch.setattr(installations, "is_needed", lambda: True)
        echo.enqueue(1)
    assert shown not in operator.open(SCHEDULE_ROWS).text
    schedules.rows().update(**columns)

    assert shown in operator.open(SCHEDULE_ROWS).text
    assert on_overview in operator.open(QUEUES).text


def test_a_row_names_what_stops_its_queue(operator, row):
    get_queue().pause()
    text = operator.open(SCHEDULE_ROWS).text

    assert "No worker Queue is paused Would be" in text
    assert "Resume the queue “default”" in text


def test_the_list_works_while_redis_is_down(operator, own_redis, digest):
    server = own_redis()
    until = timezone.now() + timedelta(days=9)
    digest.using(key="k", every=3600, until=until).repeat()
    server.stop()

    page = operator.open(SCHEDULE_ROWS)

    assert "Unknown without Redis" in page.text
    assert "Run now" not in page.labels
    assert "Resume" in page.press("Pause").labels
    assert "Resumed 1 schedule." in page.press("Resume selected", selected=page.ticks).text


def test_in_eager_mode_a_row_promises_no_run(operator, digest, settings):
    settings.DELAYQ = settings.DELAYQ | {"EAGER": True}
    digest.using(key="k", every=3600).repeat()

    assert "Not in eager mode" in operator.open(SCHEDULE_ROWS).text


@pytest.fixture
def on_each_database(records_on_each_database, digest):
    return connections[tables.schedules_alias()]


@pytest.mark.django_db(transaction=True, databases="__all__")
def test_pages_filters_and_searches_find_each_row_once(
    on_each_database, admin_user, digest, backoffice, monkeypatch
):
    monkeypatch.setattr(search, "SCANNED", 60)
    monkeypatch.setattr(EffectAdmin, "search_fields", ["label"])
    monkeypatch.setattr(Effect, "__str__", lambda effect: effect.label)
    effect = Effect.objects.create(pk=4711, label="Ada Lovelace")
    add_rows(digest, ["hers"], about=effect)
    add_rows(digest, ["zoë@example.com", "100%_off"])
    add_rows(digest, many := [f"customer-{n}" for n in range(120)])
    add_rows(digest, paused := [f"held-{n}" for n in range(60)], is_paused=True)
    add_rows(digest, ["by-mail"], queue="mail")
    user = Browser(admin_user)

    def found(**query):
        return all_keys(user.open(SCHEDULE_ROWS.replace("admin", "office"), **query))[::-1]

    everything = ["hers", "zoë@example.com", "100%_off", *many, *paused, "by-mail"]
    assert found() == found(task=digest.name) == found(q="Send_Digest") == everything
    assert found(after="x") == found(after="9" * 30) == everything
    assert found(paused=1) == found(paused=1, task=digest.name, q="digest") == paused
    assert found(task="other") == found(q="nobody") == found(q="hers", paused=1) == []
    for typed in ("ada LOVELACE", "Effect #4711", "4711", "project.effect:4711", "digest hers"):
        assert found(q=typed) == ["hers"], typed
    for typed in (" ZOË@example.com\n", '"zoë@example.com"', "zoë", "@example.com"):
        assert found(q=typed) == ["zoë@example.com"], typed
    assert found(q="%_") == ["100%_off"]
    assert found(q="Customer-11") == ["customer-11", *many[110:]]
    assert found(q="customer") == many
    assert found(q="mer-11", all=1) == ["customer-11", *many[110:]]


@pytest.mark.django_db(transaction=True, databases="__all__")
def test_the_list_costs_the_same_for_more_rows_and_reads_through_indexes(
    on_each_database, admin_user, digest, redis_server
):
    user, database, effect = Browser(admin_user), on_each_database, Effect.objects.create(pk=77)
    queries = [{}, {"task": digest.name}, {"paused": 1}, {"q": "a-7"}, {"q": "effect 77"}]
    statements = []

    def cost(query):
        user.open(SCHEDULE_ROWS, **query)
        redis_server.client.config_resetstat()
        with CaptureQueriesContext(database) as captured:
            assert keys(user.open(SCHEDULE_ROWS, **query))
        statements[:0] = [each["sql"] for each in captured if "delayq_schedule" in each["sql"]]
        commands = redis_server.client.info("commandstats")
        return len(captured), sum(figures["calls"] for figures in commands.values())

    def grow(name, count):
        add_rows(digest, (f"{name}-held-{n}" for n in range(count)), is_paused=True)
        add_rows(digest, (f"{name}-{n}" for n in range(count)), about=effect)

    grow("a", 60)
    few = list(map(cost, queries))
    grow("b", 1000)
    statements.clear()
    assert list(map(cost, queries)) == few

    assert not re.search(r"COUNT\(|OFFSET", " ".join(statements))
    explain, analyze, sorts = {
        "sqlite": ("EXPLAIN QUERY PLAN", "ANALYZE", "TEMP B-TREE"),
        "postgresql": ("EXPLAIN", "ANALYZE", "Sort|Seq Scan"),
        "mysql": ("EXPLAIN FORMAT=TREE", "ANALYZE TABLE", "Sort|Table scan on django"),
    }[database.vendor]
    with database.cursor() as cursor:
        cursor.execute(f"{analyze} {Schedule._meta.db_table}")
        for statement in (each for each in statements if "LIMIT" in each):
            cursor.execute(f"{explain} {statement}")
            assert not re.search(sorts, str(cursor.fetchall())), statement


@pytest.mark.usefixtures("backoffice")
def test_an_object_s_pages_show_its_own_schedules(staff, operator, digest):
    effect, other = Effect.objects.create(), Effect.objects.create()
    add_rows(digest, own := [f"own-{n}" for n in range(25)], about=effect)
    add_rows(digest, ["another"], about=other)

    page = staff("view_effect", "view_schedule").open(object_url(effect))
    assert keys(page) == own[:4:-1]
    assert "delayq-jobs" not in [attrs.get("id") for _, attrs in page.tags]
    assert keys(page.follow("Show all its schedules")) == own[::-1]
    assert keys(operator.open(RECORDS, about=f"project.effect:{other.pk}")) == ["another"]
    assert keys(staff("view_effect", "view_jobrecord").open(object_url(effect))) == []
