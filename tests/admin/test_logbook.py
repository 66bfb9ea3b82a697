"""Each change leaves a LogEntry and an event that name the user."""

import pytest
from django.contrib.admin.models import LogEntry

from django_delayq.models import JobEvent
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, SCHEDULES, job_url
from tests.admin.scenery import many_dead_letters
from tests.project.tasks import echo, explode
from tests.support.claiming import dead_letter, store_events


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
    assert LogEntry.objects.get().object_repr == "q: boom"
    assert events() == [("ada", "replayed")] * 3


def test_pausing_resuming_and_running_a_schedule(operator, nightly):
    operator.open(QUEUES).press("Pause").press("Resume")
    operator.open(SCHEDULES).press("Run now").press("Yes, run it now")

    said = ["Paused.", "Resumed.", "Started outside its schedule."]
    assert entries() == [("ada", words) for words in said]
    assert events() == [("ada", "enqueued")]


def test_what_changes_nothing_leaves_no_trace(operator):
    job = dead_letter(explode.using(key="taken"))
    explode.using(key="taken", delay=600).enqueue()

    operator.open(job_url(job.id)).press("Replay").press("Yes, replay")

    assert (entries(), events()) == ([], [])
