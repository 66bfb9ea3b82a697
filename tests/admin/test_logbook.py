"""Each change leaves a LogEntry and an event that name the user."""

import pytest
from django.contrib.admin.models import LogEntry
from django.db import OperationalError, connection

from django_delayq import get_queue
from django_delayq.models import JobEvent
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, SCHEDULES, job_url
from tests.admin.scenery import many_dead_letters
from tests.project.tasks import echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events
from tests.support.proxy import Proxy


def entries():
    return list(LogEntry.objects.order_by("pk").values_list("user__username", "change_message"))


def events():
    store_events()
    return list(JobEvent.objects.exclude(user="").order_by("pk").values_list("user", "kind"))


@pytest.fixture(params=["all", "failures"], autouse=True)
def _audit(request, redis_server, configure):
    configure(AUDIT=request.param)


def test_changes_to_a_timer(operator):
    job = echo.using(delay=600).enqueue()

    operator.open(JOBS).follow("Reschedule").press("Reschedule", minutes="45")
    operator.open(JOBS).follow("Run now").press("Yes, run it now")
    operator.open(JOBS, state="ready").follow("Cancel").press("Yes, cancel it")

    said = ["Rescheduled to run in 45 minutes.", "Made due at once.", "Cancelled."]
    assert entries() == [("ada", words) for words in said]
    assert events() == [("ada", kind) for kind in ("rescheduled", "rescheduled", "cancelled")]
    assert "Cancelled by ada" in operator.open(job_url(job.id)).text


def test_a_replay_and_a_discard_once_each_and_with_a_link_on_the_index(operator):
    jobs = many_dead_letters(2)
    page = operator.open(DEAD_LETTERS)

    question = page.press("Replay", row=1)
    question.press("Yes, replay")
    question.press("Yes, replay")
    page.press("Discard").press("Yes, discard")

    assert entries() == [("ada", "Replayed."), ("ada", "Discarded.")]
    assert events() == [("ada", "replayed"), ("ada", "discarded")]
    assert operator.open("/admin/").follow(f"{echo.name} {jobs[0].id}").url == job_url(jobs[0].id)


def test_replaying_all_is_one_entry_and_an_event_for_each(operator):
    many_dead_letters(3)

    operator.open(DEAD_LETTERS, q="boom").press("Replay all that match").press("Yes, replay")

    assert entries() == [("ada", "Replayed 3 dead letters.")]
    assert LogEntry.objects.get().object_repr == "matching a search"
    assert events() == [("ada", "replayed")] * 3


def test_pausing_resuming_and_running_a_schedule(operator, nightly):
    operator.open(QUEUES).press("Pause").press("Resume")
    operator.open(SCHEDULES).follow("Run now").press("Yes, run it now")

    said = ["Paused.", "Resumed.", "Started outside its schedule."]
    assert entries() == [("ada", words) for words in said]
    assert events() == [("ada", "enqueued")]


def test_what_changes_nothing_leaves_no_trace(operator):
    job = dead_letter(explode.using(key="taken"))
    explode.using(key="taken", delay=600).enqueue()

    operator.open(job_url(job.id)).press("Replay").press("Yes, replay")

    assert (entries(), events()) == ([], [])


def test_a_second_click_on_pause_or_on_the_cancel_of_a_running_job_adds_no_entry(operator):
    job = echo.enqueue()
    HandWorker().claim()
    overview, question = operator.open(QUEUES), operator.open(job_url(job.id)).follow("Cancel")

    for _ in range(2):
        overview.press("Pause")
        question.press("Yes, cancel it")

    assert entries() == [("ada", "Paused."), ("ada", "Cancelled.")]


def test_a_change_whose_reply_is_lost_is_noted_as_uncertain(operator, redis_server, configure):
    with Proxy(redis_server.port) as proxy:
        configure(URL=f"{proxy.url}?socket_timeout=0.5", OUTBOX=False)
        many_dead_letters(3)
        question = operator.open(DEAD_LETTERS).press("Discard all")
        proxy.withhold_reply(lambda request: b"@ada" in request)

        assert "may or may not have been carried out" in question.press("Yes, discard").text
        assert get_queue().stats().dead == 0

    doubt = "Discarded 3 dead letters. The outcome is unknown, because Redis did not answer."
    assert entries() == [("ada", doubt)]


def test_a_change_that_the_log_refuses_is_reported_as_made(operator, caplog):
    def refuse_entries(execute, sql, *rest):
        if sql.startswith('INSERT INTO "django_admin_log"'):
            raise OperationalError("database is locked")
        return execute(sql, *rest)

    job = dead_letter(explode)
    question = operator.open(DEAD_LETTERS).press("Discard")

    with connection.execute_wrapper(refuse_entries):
        text = question.press("Yes, discard").text

    assert "Discarded 1 dead letter." in text
    assert "could not be written to the log. OperationalError: database is locked" in text
    assert f"lacks this change by ada to {job.id}: Discarded." in caplog.text
