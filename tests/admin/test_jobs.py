from datetime import timedelta

import pytest
from django.utils import timezone

from django_delayq import Progress
from django_delayq.admin import paging
from django_delayq.broker import get_store
from django_delayq.core.job import Report
from tests.admin.browser import JOBS, job_url
from tests.db.helpers import delayq, unsent
from tests.project.tasks import cancel_unpaid, echo, mark_mail
from tests.support.claiming import HandWorker, declare_task, do_chores, store_events

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def timer(operator):
    return echo.using(key="order-4711", delay=1800).enqueue(4711)


def test_each_state_lists_its_own_jobs(operator, timer):
    jobs = {"running": echo.enqueue()}
    HandWorker().claim()
    jobs |= {"scheduled": timer, "ready": mark_mail.enqueue("a")}
    jobs["waiting"] = echo.using(after=timer).enqueue()
    with unsent():
        jobs["pending"] = echo.enqueue()

    for state, job in jobs.items():
        page = operator.open(JOBS, state=state)
        assert page.shows(jobs.values()) == [job]
        assert "Scheduled 1 Waiting 1 Ready 1 Running 1" in page.text
    assert "No job is in this state." in operator.open(JOBS, state="running", queue="mail").text
    assert operator.open(JOBS, state="succeeded").status == 404


def test_the_timers_of_all_queues_come_page_by_page_the_soonest_first(operator, monkeypatch):
    monkeypatch.setattr(paging, "SIZE", 4)
    tasks = [echo, cancel_unpaid, echo.using(priority=5)]
    jobs = [tasks[n % 3].using(delay=600 * (11 - n)).enqueue(n) for n in range(10)]

    seen, page = [], operator.open(JOBS)
    while page:
        seen.append(page.shows(jobs))
        page = page.next_page()

    assert seen == [jobs[:5:-1], jobs[5:1:-1], jobs[1::-1]]


def test_a_key_or_an_id_finds_its_job_in_any_state_and_other_text_is_searched_for(operator, timer):
    other = echo.using(delay=60).enqueue("about order-4711")

    exact = operator.open(JOBS, state="ready", q="order-4711")

    assert exact.shows([timer, other]) == [timer]
    assert operator.open(JOBS, state="running", q=other.id).shows([timer, other]) == [other]
    assert operator.open(JOBS, q="4711").shows([timer, other]) == [other, timer]
    wider = operator.open(JOBS, q="order-4711").follow("Search in everything else too")
    assert wider.shows([timer, other]) == [other, timer]


@pytest.mark.usefixtures("in_each_request_mode")
def test_run_now_asks_and_then_makes_the_job_due(operator, timer):
    question = operator.open(JOBS, queue="default").follow("Run now")
    assert timer.state == "scheduled"

    page = question.press("Yes, run it now")

    assert "The job is due now." in page.text
    assert page.url == f"{JOBS}?queue=default"
    assert timer.state == "ready"


def test_a_double_click_on_run_now_does_not_cut_the_wait_for_a_retry_short(operator, timer):
    question = operator.open(JOBS).follow("Run now")
    question.press("Yes, run it now")
    worker = HandWorker()
    worker.retry(*worker.claim(), delay=600)

    assert "has changed meanwhile" in question.press("Yes, run it now").text
    assert timer.state == "scheduled"


def test_run_now_leaves_a_job_that_has_fallen_due_in_its_place(operator, clock):
    job = echo.using(delay=60).enqueue()
    question = operator.open(JOBS).follow("Run now")
    clock.advance(61)
    later = echo.enqueue()

    assert "keeps its place" in question.press("Yes, run it now").text
    assert [ran.id for ran in HandWorker().run_all()] == [job.id, later.id]


def test_of_two_people_who_reschedule_a_job_the_second_is_told(staff, timer):
    users = [staff("view_jobrecord", "replay_job") for _ in range(2)]
    first, second = (user.open(JOBS).follow("Reschedule") for user in users)
    first.press("Reschedule", minutes="600")
    due_at = timer.due_at

    assert "has changed meanwhile" in second.press("Reschedule", minutes="5").text
    assert timer.due_at == due_at


def test_a_job_that_was_restored_in_mid_attempt_can_be_moved(operator, redis_server):
    job = echo.enqueue()
    HandWorker().claim()
    store_events()
    redis_server.client.flushall()
    delayq("restore")

    form = operator.open(job_url(job.id)).follow("Reschedule")

    assert "was rescheduled" in form.press("Reschedule", minutes="600").text
    assert job.due_at > timezone.now() + timedelta(hours=9)


def test_a_cancel_that_leaves_nothing_of_the_job_is_still_confirmed(
    operator, configure, scratch_registry
):
    configure(AUDIT="off")
    job = declare_task("brief", keep_result=0).using(delay=600).enqueue()

    page = operator.open(job_url(job.id)).follow("Cancel").press("Yes, cancel it")

    assert page.status == 404
    assert "The job was cancelled." in page.text
    assert "There is no such job" in page.text


@pytest.mark.usefixtures("in_each_request_mode")
def test_cancelling_asks_first_and_a_second_click_changes_nothing(operator, timer):
    question = operator.open(JOBS).follow("Cancel")
    assert timer.state == "scheduled"

    assert "The job was cancelled." in question.press("Yes, cancel it").text
    assert "already ended" in question.press("Yes, cancel it").text
    assert timer.state == "cancelled"


def test_a_job_that_has_started_meanwhile_is_not_moved_and_after_a_cancel_not_retried(operator):
    job = echo.enqueue()
    page = operator.open(JOBS, state="ready")
    move, cancel = page.follow("Reschedule"), page.follow("Cancel")
    worker = HandWorker()
    [claimed] = worker.claim()

    assert "so it was not rescheduled" in move.press("Reschedule", minutes="5").text
    assert "it will not be retried" in cancel.press("Yes, cancel it").text
    assert "Cancel" not in operator.open(job_url(job.id)).labels
    assert worker.retry(claimed) == "cancelled"


def test_an_action_returns_to_no_other_site(operator, timer):
    question = operator.open(JOBS).follow("Cancel")

    page = question.press("Yes, cancel it", next="//elsewhere.invalid/")

    assert page.status == 200
    assert page.url.startswith("/admin/")


def test_a_running_job_shows_its_worker_and_its_progress(operator):
    job = echo.enqueue()
    worker = HandWorker()
    [claimed] = worker.claim()
    get_store("default").save_progress([Report(claimed, Progress(1500, 4000, "rows read"))])

    for page in (operator.open(JOBS, state="running"), operator.open(job_url(job.id))):
        assert "1,500 of 4,000 rows read" in page.text
        assert f"on {worker.owner}" in page.text
        assert ("progress", {"value": "1500", "max": "4000", "aria-label": "Progress"}) in page.tags


@pytest.mark.parametrize(
    ("when", "rule"),
    [("finished", ", even as dead letters"), ("failed", " and at least one has not succeeded")],
)
def test_a_job_with_when_says_what_it_waits_for(operator, when, rule):
    first = echo.enqueue()
    second = echo.using(after=first, when=when).enqueue()
    do_chores()

    page = operator.open(job_url(first.id)).follow(echo.name)

    assert page.url == job_url(second.id)
    assert f"its prerequisites have all ended{rule}" in page.text
    assert f"Prerequisites Ready {echo.name} {first.id}" in page.text


@pytest.mark.parametrize("has_run", [False, True])
def test_prerequisites_and_dependents_link_to_each_other(operator, redis_server, has_run):
    first = echo.enqueue()
    second = echo.using(after=first).enqueue()
    do_chores()
    if has_run:
        HandWorker().run_all()
        do_chores()
        HandWorker().run_all()
        store_events()
        redis_server.client.flushall()

    page = operator.open(job_url(first.id))
    assert f"Dependents {'Succeeded' if has_run else 'Waiting'} {echo.name}" in page.text
    page = page.follow(echo.name)
    assert page.url == job_url(second.id)
    assert "Prerequisites" in page.text
    assert page.follow(echo.name).url == job_url(first.id)
