"""Staff add, change, pause, run and delete the schedules that are rows."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from html import unescape
from uuid import uuid4

import pytest
from django.contrib.admin.models import ADDITION, DELETION, LogEntry
from django.db import connections
from django.views.debug import ExceptionReporter

from django_delayq import delayed_task, get_queue
from django_delayq.admin.schedules.arguments import RETYPE, Arguments
from django_delayq.admin.schedules.form import ScheduleForm
from django_delayq.core import registry
from django_delayq.db import schedules
from django_delayq.models import JobEvent, Schedule
from tests.admin.browser import ADD_SCHEDULE, ON_SCHEDULES, SCHEDULE_ROWS, job_url, schedule_url
from tests.admin.scenery import heartbeat
from tests.backend.conftest import jobs  # noqa: F401
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

NOON = datetime(2050, 1, 1, 12, tzinfo=UTC)
SECRET = "hidden-api-key"

pytestmark = pytest.mark.usefixtures("scratch_registry")


@pytest.fixture
def editor(staff):
    return staff(*ON_SCHEDULES, "view_jobrecord", "view_payload")


@pytest.fixture
def noon(clock):
    clock.advance(NOON.timestamp() - clock.millis / 1000)
    return clock


@pytest.fixture
def sync(editor, scratch_registry):
    @delayed_task(name="sync")
    def sync(shop, api_key: str = "hidden-default", more=None):
        pass

    return sync


@pytest.fixture
def row(sync):
    return sync.using(key="k", cron="0 8 * * *").repeat(1, SECRET)


def values(page):
    """What a browser would submit."""
    found = dict(re.findall(r'<textarea name="(\w+)"[^>]*>\n(.*?)</textarea>', page.html, re.S))
    found = {name: unescape(text) for name, text in found.items()}
    for tag, attrs in page.tags:
        if tag == "option" and "selected" in attrs:
            found["task"] = attrs["value"]
        elif tag == "input" and attrs["type"] == "checkbox":
            found |= {attrs["name"]: "on"} if "checked" in attrs else {}
        elif tag == "input" and attrs["type"] != "submit" and "name" in attrs:
            found[attrs["name"]] = attrs.get("value", "")
    return found


def submit(page, button="_continue", **typed):
    return page._browser.post(page.url, values(page) | typed | {button: "1"})


def add(user, button="_continue", **typed):
    return submit(
        user.open(ADD_SCHEDULE), button, **{"task": echo.name, "key": "k", "every": "1h"} | typed
    )


def errors(page):
    lists = re.findall(r'<ul class="errorlist" id="id_(\w+)_error">(.*?)</ul>', page.html, re.S)
    return {name: unescape(text) for name, text in lists}


def stored():
    return Schedule.objects.values().get()


@pytest.mark.usefixtures("noon", "in_each_request_mode")
def test_adding_makes_a_row_logs_it_and_names_the_next_run(editor, settings):
    settings.TIME_ZONE = "UTC"
    heartbeat()

    page = add(editor, every="", cron=" 0 8 * * * ", timezone=" europe/berlin ", args="[7]")

    row = Schedule.objects.get()
    assert (row.args, row.timezone, row.catch_up) == ((7,), "Europe/Berlin", 1)
    assert "Its next run is at 2050-01-02 07:00:00 (UTC)." in page.text
    assert LogEntry.objects.get().action_flag == ADDITION


def test_a_next_run_is_not_promised_if_nothing_would_start_it(editor):
    get_queue().pause()

    page = add(editor)

    assert "but is not certain: No worker, Queue is paused." in page.text
    assert "has no worker, so none of its jobs starts" in editor.open(page.url).text


def test_djangos_buttons_lead_where_they_do_elsewhere(editor, row):
    found = editor.open(SCHEDULE_ROWS, task="sync")

    assert submit(found.follow("Edit"), "_save").url == found.url
    assert submit(submit(found.follow("Edit")), "_save").url == found.url
    assert add(editor, "_addanother").url == ADD_SCHEDULE
    popup = submit(
        editor.open(ADD_SCHEDULE, _popup=1), "_save", task=echo.name, key="p", every="1h"
    )
    assert "popup_response" in popup.html
    assert submit(found.follow("Delete")).url == found.url


@pytest.mark.usefixtures("noon")
def test_a_preview_shows_five_runs_in_both_zones_and_saves_nothing(editor, settings):
    settings.TIME_ZONE = "UTC"

    page = add(editor, "_preview", every="", cron="0 8 * * *", timezone="Asia/Tokyo")

    assert "Asia/Tokyo UTC Sun 2050-01-02 08:00:00 Sat 2050-01-01 23:00:00" in page.text
    assert page.text.count("08:00:00") == 5
    assert not Schedule.objects.exists()
    assert not LogEntry.objects.exists()
    assert submit(page).text.count("08:00:00") == 5
    assert Schedule.objects.get().cron == "0 8 * * *"


def test_an_interval_is_previewed_from_now_only_if_it_has_changed(editor, noon, settings):
    settings.TIME_ZONE = "UTC"
    row = echo.using(key="k", every="1h").repeat()
    schedules.rows().update(origin=row.origin - 600_000)
    page = editor.open(schedule_url(row))

    assert "2050-01-01 12:50:" in submit(page, "_preview", every="60 min").text
    assert "2050-01-01 14:00:" in submit(page, "_preview", every="2h").text


def test_the_choice_has_the_projects_tasks_without_their_defaults(editor, sync):
    page = editor.open(ADD_SCHEDULE)

    assert "sync(shop, api_key=…, more=…)" in page.text
    assert "django_delayq.mail.send" not in page.html
    assert errors(add(editor, task="django_delayq.mail.send")).keys() == {"task"}


@pytest.mark.parametrize(
    ("typed", "attribute", "expected"),
    [
        ({"every": " 5 min "}, "every", timedelta(minutes=5)),
        ({"every": "1h 30m"}, "every", timedelta(minutes=90)),
        ({"timezone": "america/new york"}, "timezone", "America/New_York"),
        ({"catch_up": ""}, "catch_up", 1),
        ({"catch_up": "0"}, "catch_up", 0),
        ({"args": " ", "kwargs": ""}, "args", ()),
        ({"args": "[['it\\'s \"so\"', True, None]]"}, "args", (['it\'s "so"', True, None],)),
        ({"args": "[{“a”: \u2018b\u2019}]"}, "args", ({"a": "b"},)),
        ({"args": '["“True” isn\'t ***"]'}, "args", ("“True” isn't ***",)),
        ({"args": '[{"$decimal": "9.90"}]'}, "args", (Decimal("9.90"),)),
    ],
)
def test_values_are_read_as_people_type_them(editor, typed, attribute, expected):
    assert errors(add(editor, **typed)) == {}
    assert getattr(Schedule.objects.get(), attribute) == expected


@pytest.mark.usefixtures("sync")
def test_bad_input_is_an_error_at_its_field(editor):
    cases = [
        ({"every": "", "cron": "61 * * * *"}, "cron", "minute"),
        ({"every": ""}, "cron", "either"),
        ({"cron": "@daily"}, "every", "not both"),
        ({"every": "monthly"}, "every", "not an interval"),
        ({"every": "-5"}, "every", "above zero"),
        ({"every": "1 ms"}, "every", "at least"),
        ({"timezone": "Europe/Berlim"}, "timezone", "Europe/Berlin"),
        ({"timezone": "../etc"}, "timezone", "not known"),
        ({"catch_up": "101"}, "catch_up", "0 to 100"),
        ({"until": "9999-12-31T23:59"}, "until", "year"),
        ({"until": "soon"}, "until", "a date and a time"),
        ({"key": " "}, "key", "required"),
        ({"key": "a\0"}, "key", "Null"),
        ({"task": ""}, "task", "required"),
        ({"args": "[1,"}, "args", "column 4"),
        ({"args": "42"}, "args", "square brackets"),
        ({"args": "[NaN]"}, "args", "not finite"),
        ({"args": "[" * 60 + "]" * 60}, "args", "nested"),
        ({"args": "[" * 900 + "]" * 900}, "args", "nested"),
        ({"args": "[" * 200_000}, "args", ""),
        ({"args": '["\\ud800"]'}, "args", "surrogates"),
        ({"args": '[{"$uuid": "x"}]'}, "args", "UUID"),
        ({"kwargs": '{"value": {"$:gone": 1}}'}, "kwargs", "not registered"),
        ({"kwargs": "[]"}, "kwargs", "braces"),
        ({"task": "sync", "args": '[1, "***"]'}, "args", "in place of each ***"),
        ({"task": "sync"}, "args", "missing a required argument: 'shop'"),
    ]
    for typed, field, cause in cases:
        page = add(editor, **typed)
        assert errors(page).keys() == {field}, typed
        assert cause in errors(page)[field]
        assert "hidden-" not in page.html
    assert not Schedule.objects.exists()


def test_a_key_that_is_taken_is_refused_even_if_that_happens_during_the_save(editor, monkeypatch):
    add(editor)
    assert "already has a schedule" in errors(add(editor, key=" k "))["key"]

    check, misses = ScheduleForm._check_key, iter([True])
    monkeypatch.setattr(ScheduleForm, "_check_key", lambda f: next(misses, False) or check(f))
    monkeypatch.setattr(Schedule, "validate_constraints", lambda *args, **kwargs: None)
    assert "already has a schedule" in errors(add(editor))["key"]


@pytest.mark.parametrize("use_tz", [True, False])
def test_saving_an_unchanged_form_changes_nothing(editor, sync, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Berlin"
    # The clocks repeat this hour.
    until = datetime(2050, 10, 30, 0, 30, 0, 5000, tzinfo=UTC if use_tz else None)
    more = {1: (Decimal("1.10"), NOON, uuid4(), {2.0}, b"\0"), "url": "db://ada:hidden-word@host"}
    sync.using(key="k", every=90.5, until=until, priority=3).repeat(1, SECRET, more=more)
    schedules.rows().update(payload=stored()["payload"][:-4] + ',{"context":{"tenant":4}}]')
    before = stored()
    page = editor.open(schedule_url(Schedule.objects.get()))

    assert "hidden-" not in page.html
    assert "was changed" in submit(page).text
    assert stored() == before

    kwargs = values(page)["kwargs"].replace("***", "hidden-word")
    submit(page, args=f'[2, "{SECRET}"]', kwargs=kwargs, until="2051-01-01T10:00")
    assert stored()["payload"] == before["payload"].replace("1", "2", 1)
    assert stored()["options"] == {"priority": 3}
    assert values(editor.open(page.url))["until"] == "2051-01-01T10:00:00"


def test_an_old_form_undoes_no_tick_pause_or_edit(editor, row):
    page = editor.open(schedule_url(row))
    row.args = (1, "hidden-new-key")
    row.is_paused = True
    row.save()
    schedules.rows().update(last_job="default.abc")

    submit(page, cron="0 9 * * *")

    row.refresh_from_db()
    assert (row.cron, row.is_paused, row.last_job) == ("0 9 * * *", True, "default.abc")
    assert row.args == (1, "hidden-new-key")


def test_two_edits_of_one_field_are_a_conflict_that_a_second_save_settles(editor, row):
    page = editor.open(schedule_url(row))
    Schedule.objects.update(cron="0 7 * * *", is_paused=True)

    page = submit(page, cron="0 9 * * *")
    assert "It is now: 0 7 * * *." in errors(page)["cron"]
    assert stored()["cron"] == "0 7 * * *"

    submit(page)
    assert (stored()["cron"], stored()["is_paused"]) == ("0 9 * * *", True)


def test_a_secret_is_kept_only_while_the_whole_call_stays_as_it_is(editor, sync):
    more = {"note": f"uses {SECRET}", "headers": [["Authorization", "hidden-bearer"]]}
    more["shops"] = [{"id": 1, "token": "hidden-one"}, {"id": 2, "token": "hidden-two"}]
    row = sync.using(key="k", every=60).repeat(1, SECRET, more=more)
    delayed_task(lambda shop, api_key, more: None, name="sync_other")
    page, before = editor.open(schedule_url(row)), stored()
    kwargs = values(page)["kwargs"]

    for typed in [
        {"task": "sync_other"},
        {"args": '["https://elsewhere.example", "***"]'},
        {"args": '["***", 1]'},
        {"args": '[1, "another-key"]'},  # the note would show the old one
        {"kwargs": kwargs.replace("Authorization", "Accept")},
        {"kwargs": kwargs.replace("token", "name")},
        {"kwargs": kwargs.replace("uses", "has")},
        {"kwargs": kwargs.replace('"id": 2', '"id": 3')},
        {"kwargs": kwargs.replace('{"id": 1, "token": "***"}, ', "")},
    ]:
        refused = submit(page, **typed)
        assert "in place of each ***" in "".join(errors(refused).values()), typed
        assert "hidden-" not in refused.html
    assert stored() == before

    submit(page, kwargs=kwargs.replace(", ", " ,\n"), every="2 min")
    assert (stored()["payload"], stored()["every"]) == (before["payload"], timedelta(minutes=2))


def test_a_secret_in_the_context_is_not_given_to_another_call(editor, sync):
    row = sync.using(key="k", every=60).repeat(1)
    schedules.rows().update(payload='[[1],{},{"context":{"user":{"token":"hidden-token"}}}]')
    page = editor.open(schedule_url(row))

    assert "context has a secret" in errors(submit(page, args="[2]"))["task"]


@pytest.mark.parametrize(
    ("typed", "comes_back"),
    [
        ({"args": '[2, "hidden-typed"'}, False),
        ({"args": '"hidden-typed"'}, False),
        ({"kwargs": '{"api_key": "hidden-typed" oops'}, False),
        ({"kwargs": "{api_key: hidden-typed}"}, False),
        ({"kwargs": '{"more": "db://ada:hidden-typed@host"'}, False),
        ({"kwargs": '{"more": "plain" oops'}, True),
    ],
)
def test_invalid_json_comes_back_only_if_it_can_have_no_secret(editor, row, typed, comes_back):
    page = submit(editor.open(schedule_url(row)), **typed)

    [(field, text)] = typed.items()
    assert values(page)[field] == (text if comes_back else RETYPE)
    assert "hidden-" not in page.html


def test_the_declared_secrets_of_a_task_that_is_gone_stay_masked(editor, staff):
    @delayed_task(name="pay", secrets=["account", "iban"])
    def pay(account, iban, more):
        pass

    call = {"iban": "hidden-iban", "more": [{"iban": "hidden-too"}]}
    row = pay.using(key="k", every=60).repeat(4711_0815, **call)
    job, before = pay.enqueue(1, **call), stored()
    del registry._by_name["pay"]
    form = editor.open(schedule_url(row))
    pages = [
        *map(editor.open, (SCHEDULE_ROWS, job_url(job.id))),
        staff("view_schedule", "view_payload").open(schedule_url(row)),
        *(form, submit(form, "_preview"), submit(form, task=echo.name), submit(form)),
    ]

    assert [page.url for page in pages if re.search("hidden-|47110815", page.html)] == []
    assert stored() == before


def test_a_typed_secret_is_not_sent_back_and_does_not_fall_back_to_the_old_one(editor, row):
    page = editor.open(schedule_url(row))

    page = submit(page, "_preview", args='[2, "hidden-typed"]')
    assert values(page)["args"] == f'[2, "{RETYPE}"]'
    assert "Type the secret again" in errors(submit(page))["args"]

    page = submit(page, args='[2, "hidden-typed"]')
    assert Schedule.objects.get().args == (2, "hidden-typed")
    assert "hidden-" not in page.html + editor.open(schedule_url(row, "history")).html
    assert "hidden-" not in str(LogEntry.objects.values().get())


def test_an_error_report_has_no_arguments(editor, row, monkeypatch):
    page, reports = editor.open(schedule_url(row)), []
    typed = f'[2, "{SECRET}-2"]'
    monkeypatch.setattr(Arguments, "_encode", lambda *args: 1 / 0)

    def report(request, resolver, exc_info):
        reports.append(ExceptionReporter(request, *exc_info).get_traceback_html())
        raise exc_info[1]

    monkeypatch.setattr("django.core.handlers.exception.handle_uncaught_exception", report)
    with pytest.raises(ZeroDivisionError):
        submit(page, args=typed)
    assert SECRET not in reports[0]


def test_arguments_need_view_payload(staff, sync):
    row = sync.using(key="k", every=60).repeat("private", SECRET)
    reader = staff("view_schedule", "view_payload").open(schedule_url(row))
    blind = staff("change_schedule", "view_jobrecord").open(schedule_url(row))

    assert "shop='private' api_key=***" in reader.text
    assert "hidden-" not in reader.html
    assert "private" not in blind.html


@pytest.mark.parametrize("held", ["add_schedule", "view_payload"])
def test_choosing_a_task_or_arguments_needs_both_add_schedule_and_view_payload(staff, sync, held):
    row = echo.using(key="k", every=60).repeat()
    page = staff("change_schedule", held).open(schedule_url(row))

    assert values(page).keys().isdisjoint({"task", "key", "args", "kwargs"})
    submit(page, every="2 min", task="sync", key="other", args="[3]")
    row.refresh_from_db()
    assert (row.every, row.task, row.key, row.args) == (timedelta(minutes=2), echo.name, "k", ())


@pytest.mark.parametrize(
    ("held", "allowed"),
    [
        (("view_jobrecord", "view_payload", "replay_job", "discard_job", "pause_queue"), ()),
        (("view_schedule",), ()),
        (("add_schedule",), ("add",)),
        (("change_schedule",), ("change", "pause", "resume", "run")),
        (("delete_schedule",), ("delete",)),
    ],
)
def test_each_permission_allows_only_its_own_changes(staff, row, held, allowed):
    user = staff(*held)
    urls = {
        view: schedule_url(row, view) for view in ("change", "pause", "resume", "run", "delete")
    }

    for view, address in ({"add": ADD_SCHEDULE} | urls).items():
        status = user.post_with_token(address, {"post": "yes", "next": "/admin/"}).status
        assert status == (200 if view in allowed else 403), view


@pytest.mark.usefixtures("in_each_request_mode")
def test_all_but_run_now_work_while_redis_is_down(editor, own_redis):
    own_redis().stop()

    page = add(editor)
    assert "not certain: Unknown without Redis." in submit(page, every="2h").text
    page = page.press("Pause")
    assert "Its jobs that had not started are cancelled. It has no next run until" in page.text
    assert "has not changed" in editor.open(schedule_url(Schedule.objects.get(), "pause")).text
    assert "was not carried out" in editor.open(schedule_url(Schedule.objects.get(), "resume")).text
    assert "do not run. Its next run would be at" in page.press("Resume").text
    assert "until Redis is back" in page.follow("Run now").text
    question = page.follow("Delete")
    assert "Its jobs that have not started are cancelled" in question.text
    assert "was deleted" in submit(question).text

    assert not Schedule.objects.exists()
    log = LogEntry.objects.order_by("pk")
    assert [entry.get_change_message() for entry in log[:4]] == [
        *("Added.", "Changed Interval.", "Paused.", "Resumed.")
    ]
    assert log.last().action_flag == DELETION
    assert "no such schedule" in page.press("Resume").text


@pytest.mark.usefixtures("in_each_request_mode")
def test_run_now_makes_one_job_with_the_rows_arguments_and_the_users_name(editor, sync):
    row = sync.using(key="k", every=3600, delay=600).repeat(1, SECRET)
    before, question = stored(), editor.open(schedule_url(row)).follow("Run now")

    assert "was enqueued" in question.press("Yes, run it now").text
    assert "already been started" in question.press("Yes, run it now").text

    [job] = HandWorker().run_all()
    assert SECRET.encode() in job.payload
    store_events()
    assert editor.user.username in JobEvent.objects.values_list("user", flat=True)
    assert stored() == before
    assert job.id in editor.open(schedule_url(row, "history")).text


def test_a_schedule_whose_task_is_gone_can_be_managed(editor, sync):
    row = sync.using(key="k", every=60).repeat(1)
    del registry._by_name["sync"]
    page = editor.open(schedule_url(row))

    assert "the task “sync” is no longer declared" in page.text
    assert "no longer declared" in editor.open(schedule_url(row, "run")).text
    assert get_queue().stats().ready == 0
    assert errors(submit(page, args="[2]")).keys() == {"task"}
    page = submit(page.press("Pause").press("Resume"), every="2 min")
    assert stored()["every"] == timedelta(minutes=2)
    assert "Its next run would be at" in submit(page, task=echo.name, args="[1]").text
    assert (stored()["task"], stored()["timer_queue"]) == (echo.name, "default")


def test_a_payload_that_cannot_be_read_stays_until_it_is_replaced(editor, row):
    schedules.rows().update(payload="broken")

    page = submit(editor.open(schedule_url(row)), cron="@daily")
    assert (stored()["payload"], stored()["cron"]) == ("broken", "@daily")
    submit(page, args="[5]")
    assert Schedule.objects.get().args == (5,)


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("records_on_each_database")
def test_atomic_requests_do_not_refuse_schedules_in_another_database(editor, monkeypatch):
    monkeypatch.setitem(connections["default"].settings_dict, "ATOMIC_REQUESTS", True)

    page = submit(add(editor), every="2h").press("Pause")
    assert (stored()["every"], stored()["is_paused"]) == (timedelta(hours=2), True)
    assert "was enqueued" in page.follow("Run now").press("Yes, run it now").text
    assert "was deleted" in submit(page.follow("Delete")).text


def test_someone_who_may_not_see_jobs_is_told_whom_to_ask_about_a_stall(staff, row):
    heartbeat(stall="It waits for the database.")

    question = staff("change_schedule").open(schedule_url(row)).follow("Run now")

    assert "Ask someone who may see jobs to" in question.text
    assert "Change schedule" in question.press("Yes, run it now").text


def test_a_task_of_djangos_framework_can_be_chosen(editor, jobs):  # noqa: F811
    name = jobs.greet.module_path

    assert "JSON's types" in errors(add(editor, task=name, args='[{"$decimal": "1"}]'))["args"]
    assert "was added" in add(editor, task=name, args='["Ada"]').text
    assert stored()["task"] == name


def test_a_value_that_cannot_be_stored_does_not_bring_the_secret_beside_it_back(editor, row):
    page = editor.open(schedule_url(row))

    for value in ('"\\ud800"', '{"$bytes": 5}', '{"$dict": 5}', '{"$str": "x"}', '{"$date": []}'):
        refused = submit(page, args=f'[{value}, "hidden-typed"]')
        assert errors(refused).keys() == {"args"}
        assert "hidden-" not in refused.html
