"""A job is rescheduled to the time that the user meant, and each message names the time."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from django_delayq import get_queue
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, job_url
from tests.admin.scenery import heartbeat
from tests.broker.lua.test_groups import hold
from tests.db.helpers import Mishaps, relay_all
from tests.project.tasks import echo, explode
from tests.support.claiming import HandWorker, dead_letter, declare_task

pytestmark = pytest.mark.django_db(transaction=True)

STARTS = "It starts as soon as a worker is free."
PAUSED = "The queue “default” is paused, so none of its jobs starts."
NO_WORKER = "The queue “default” has no worker, so none of its jobs starts."


@pytest.fixture(autouse=True)
def _in_berlin(settings):
    settings.TIME_ZONE = "Europe/Berlin"


@pytest.fixture
def timer(operator):
    return echo.using(at=datetime(2040, 1, 1, 11, tzinfo=UTC)).enqueue()


def reschedule(browser, job, **fields):
    return browser.open(job_url(job.id)).follow("Reschedule").press("Reschedule", **fields)


def test_a_time_is_read_and_reported_in_the_user_s_zone(operator, timer):
    with timezone.override("Asia/Shanghai"):
        page = reschedule(operator, timer, at="2050-01-01T08:00")

    assert "The job was rescheduled to 2050-01-01 08:00:00 (Asia/Shanghai)." in page.text
    assert timer.due_at == datetime(2050, 1, 1, tzinfo=UTC)


def test_the_form_names_the_due_time_and_leaves_both_fields_empty(operator, timer):
    form = operator.open(JOBS).follow("Reschedule")

    assert "It is due at 2040-01-01 12:00:00 (Europe/Berlin)." in form.text
    fields = [attrs for _, attrs in form.tags if attrs.get("name") in ("at", "minutes")]
    assert [field.get("value") for field in fields] == [None, None]


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [("90", 90), (" 1.5 ", 1.5), ("1,5", 1.5), ("\uff19\uff10", 90), ("2h 30m", 150)],
)
def test_minutes_are_read_as_people_type_them(operator, timer, typed, minutes):
    before = timezone.now()

    page = reschedule(operator, timer, minutes=typed)

    slack, counted_from = timedelta(seconds=1), timer.due_at - timedelta(minutes=minutes)
    assert before - slack < counted_from < timezone.now() + slack
    local = timezone.localtime(timer.due_at)
    assert f"rescheduled to {local:%Y-%m-%d %H:%M:%S} (Europe/Berlin)." in page.text


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "Give a time, or a number of minutes."),
        ({"at": "2050-01-01T08:00", "minutes": "5"}, "both a time and a number of minutes"),
        ({"at": "2050-01-01T08:00", "minutes": "0"}, "both a time and a number of minutes"),
        ({"at": "soon"}, "Enter a date and a time"),
        ({"at": "2050-02-30T08:00"}, "Enter a date and a time"),
        ({"at": "9999-12-31T23:59"}, "too far in the future"),
        ({"minutes": "9" * 20}, "too far in the future"),
        *(({"minutes": text}, "Enter 0 or more minutes") for text in ("-1", "nan", "inf", "1:30")),
        *(({"minutes": text}, "could mean 1440 or a fraction") for text in ("1,440", "1.440")),
    ],
    ids=str,
)
def test_a_senseless_or_ambiguous_time_is_refused_with_the_cause(
    operator, timer, fields, complaint
):
    page = reschedule(operator, timer, **fields)

    assert complaint in page.text
    assert fields.items() <= {(attrs.get("name"), attrs.get("value")) for _, attrs in page.tags}
    assert timer.due_at.year == 2040
    assert "was rescheduled to" in page.press("Reschedule", minutes="5").text


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(
    ("at", "complaint"),
    [("2050-03-27T02:30", "does not exist in Europe/Berlin"), ("2050-10-30T02:30", "comes twice")],
)
def test_a_time_at_a_clock_change_is_refused(operator, timer, settings, use_tz, at, complaint):
    settings.USE_TZ = use_tz

    assert complaint in reschedule(operator, timer, at=at).text
    assert timer.due_at.year == 2040
    page = reschedule(operator, timer, at=at.replace("02:30", "04:30"))
    assert f"rescheduled to {at[:10]} 04:30:00 (Europe/Berlin)" in page.text


def test_a_past_time_needs_a_second_yes(operator, timer):
    heartbeat()

    question = reschedule(operator, timer, at="2001-02-03T04:05")

    assert "2001-02-03 04:05 (Europe/Berlin) is in the past, so the job would run" in question.text
    assert "in the past" not in question.follow("Choose another time").text
    assert timer.state == "scheduled"
    page = question.press("Yes, run it now")
    assert "The job is due now. It was due at 2040-01-01 12:00:00 (Europe/Berlin)." in page.text
    assert timer.state == "ready"


def test_a_ready_job_keeps_its_place_when_it_is_rescheduled_to_now(operator):
    jobs = [echo.enqueue(), echo.enqueue()]

    assert "keeps its place" in reschedule(operator, jobs[0], minutes="0").text
    assert [ran.id for ran in HandWorker().run_all()] == [job.id for job in jobs]


def test_a_job_that_a_limit_holds_back_keeps_its_place(operator, scratch_registry, clock):
    task = declare_task(rate_limit="1/h")
    _, first, second = (task.enqueue() for _ in range(3))
    HandWorker().run_all()
    clock.advance(1)
    assert first.state == "waiting"

    assert "keeps its place" in reschedule(operator, first, minutes="0").text
    assert first.due_at <= second.due_at


@pytest.mark.parametrize("chosen", ["holder", "held"])
def test_run_now_lifts_the_hold_on_a_jobs_group(operator, scratch_registry, clock, chosen):
    task, worker = declare_task().using(group="a"), HandWorker()
    holder, first, second = (task.enqueue() for _ in range(3))
    hold(worker, task, *worker.claim(), 86_400_000)
    clock.advance(1)
    assert worker.claim() == []
    page = operator.open(job_url(first.id))
    assert "“Run now” to end the hold" in page.text
    assert "The hold on its whole group ends" in page.follow("Run now").text

    question = operator.open(f"{JOBS}{holder.id if chosen == 'holder' else first.id}/run/")

    assert "The hold on its whole group ends" in question.text
    question.press("Yes, run it now")
    expected = [first, second, holder] if chosen == "holder" else [first, second]
    assert [ran.id for ran in worker.run_all()] == [job.id for job in expected]


def test_a_time_after_the_expiry_is_refused_unless_the_expiry_moves_along(operator):
    fixed = echo.using(delay=60, expires=datetime(2045, 1, 1, tzinfo=UTC)).enqueue()
    moving = echo.using(delay=60, expires=60).enqueue()

    page = reschedule(operator, fixed, at="2050-01-01T08:00")

    assert "expires at 2045-01-01 01:00:00 (Europe/Berlin), so it would never run" in page.text
    assert fixed.due_at.year < 2045
    assert "was rescheduled" in reschedule(operator, moving, at="2050-01-01T08:00").text


def test_a_job_whose_expiry_has_passed_is_not_offered_a_new_time(operator, clock):
    job = echo.using(delay=60, expires=timezone.now() + timedelta(minutes=2)).enqueue()
    clock.advance(180)

    assert "so it can no longer run" in operator.open(f"{JOBS}{job.id}/reschedule/").text


def test_run_now_promises_a_start_only_if_nothing_holds_the_queue_up(operator, timer):
    def said():
        text = operator.open(JOBS).follow("Run now").text
        return [sentence for sentence in (STARTS, PAUSED, NO_WORKER) if sentence in text]

    assert said() == [NO_WORKER]
    get_queue().pause()
    assert said() == [PAUSED, NO_WORKER]
    heartbeat()
    assert said() == [PAUSED]
    get_queue().resume()
    assert said() == [STARTS]


def test_run_now_promises_no_start_to_a_job_with_prerequisites_or_limits(
    operator, timer, scratch_registry
):
    heartbeat()
    for task, obstacle in [
        (echo.using(after=timer), "wait for its prerequisites"),
        (declare_task(rate_limit="1/h"), "limit still applies"),
    ]:
        question = operator.open(f"{JOBS}{task.using(delay=60).enqueue().id}/run/")

        assert STARTS not in question.text
        assert obstacle in question.text
        assert obstacle in question.press("Yes, run it now").text


def test_a_replay_into_a_paused_queue_says_so_and_whom_to_ask(staff):
    dead_letter(explode)
    get_queue().pause()
    page = staff("view_jobrecord", "replay_job").open(DEAD_LETTERS)

    questions = [page.press(button) for button in ("Replay", "Replay group", "Replay all")]

    for each in (*questions, questions[0].press("Yes, replay")):
        assert f"{PAUSED} Ask someone who may pause and resume queues" in each.text
        assert "at once" not in each.text


def test_a_change_that_only_the_outbox_has_is_not_reported_as_done(operator, own_redis):
    redis = Mishaps(own_redis().client)
    letter, job = dead_letter(explode), echo.using(delay=600).enqueue()
    form = operator.open(JOBS).follow("Reschedule")
    question = operator.open(DEAD_LETTERS).press("Discard")

    with redis.down():
        rescheduled = form.press("Reschedule", at="2050-01-01T08:00").text
        discarded = question.press("Yes, discard").text
    relay_all()

    assert "rescheduled to 2050-01-01 08:00:00 (Europe/Berlin) once Redis takes" in rescheduled
    assert "The change is saved for 1 dead letter" in discarded
    assert "Discarded 1" not in discarded
    assert (job.due_at.year, letter.state) == (2050, "discarded")


def test_a_cancel_names_the_time_at_which_the_job_was_due(operator, timer):
    page = operator.open(JOBS).follow("Cancel").press("Yes, cancel it")

    assert "The job was cancelled. It was due at 2040-01-01 12:00:00 (Europe/Berlin)." in page.text


def test_a_pause_and_a_resume_count_the_jobs_and_do_not_claim_a_repeat(operator):
    echo.enqueue_many([(n,) for n in range(3)])
    HandWorker().claim()
    running = operator.open(QUEUES)

    paused = running.press("Pause")
    assert "Running jobs (1) will finish, and ready jobs (2) wait" in paused.text
    assert "The queue “default” is paused already." in running.press("Pause").text
    assert f"Resumed the queue “default”. Ready jobs: 2. {NO_WORKER}" in paused.press("Resume").text
    assert "The queue “default” is not paused." in paused.press("Resume").text
