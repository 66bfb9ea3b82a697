"""The question before a discard or a cancel tells what will really happen to the dependents."""

import pytest

from django_delayq.admin import paging
from django_delayq.admin.dead_letters import scope
from django_delayq.db.outbox import stats as outbox_stats
from django_delayq.engine.dependencies import affected_jobs
from tests.admin.browser import DEAD_LETTERS, job_url
from tests.admin.scenery import heartbeat, many_dead_letters
from tests.db.helpers import delayq, relay_all, unsent
from tests.project.tasks import echo, explode, mark_mail
from tests.support.claiming import HandWorker, dead_letter, do_chores, enqueue_from, store_events

pytestmark = pytest.mark.django_db(transaction=True)

CANCELLED = "3 dependent jobs will be cancelled."
RUN = "2 dependent jobs will run, once all their prerequisites have ended."
UNKNOWN = "Dependent jobs may be cancelled too."


def dependents_of(job):
    """Those that its end cancels, those that it lets run, and those that it does not affect."""
    child, elsewhere = echo.using(after=job).enqueue(), mark_mail.using(after=job).enqueue("a")
    grandchild = echo.using(after=[child, elsewhere]).enqueue()
    running = [echo.using(after=child, when=when).enqueue() for when in ("finished", "failed")]
    gone = echo.using(after=job).enqueue()
    gone.cancel()
    return [child, elsewhere, grandchild], running, [echo.using(after=running).enqueue(), gone]


def check_question(question, cancelled, running, unaffected):
    before, _, after = question.text.partition(RUN)
    assert all(job.id in before.partition(CANCELLED)[2] for job in cancelled)
    assert all(job.id in after for job in running)
    assert question.shows(unaffected) == []


def check_outcome(cancelled, running, unaffected):
    for _ in range(3):
        do_chores("default", "mail")
    assert {job.state.value for job in cancelled} == {"cancelled"}
    assert {job.state.value for job in running} == {"ready"}
    assert unaffected[0].state == "waiting"


@pytest.mark.parametrize("are_linked", [True, False], ids=["linked", "no worker has run"])
@pytest.mark.parametrize("button", ["Discard", "Discard selected", "Discard group", "Discard all"])
def test_a_discard_counts_and_names_the_dependents(operator, button, are_linked):
    dependents = dependents_of(dead_letter(explode))
    if are_linked:
        do_chores("default", "mail")
    letters = operator.open(DEAD_LETTERS)

    question = letters.press(button, selected=letters.ticks)
    check_question(question, *dependents)

    assert f"Discarded 1 dead letter. {CANCELLED} {RUN}" in question.press("Yes, discard").text
    check_outcome(*dependents)


def test_a_cancel_counts_and_names_the_dependents(operator):
    job = echo.using(delay=600).enqueue()
    dependents = dependents_of(job)
    do_chores("default", "mail")

    question = operator.open(job_url(job.id)).follow("Cancel")
    check_question(question, *dependents)

    assert f"{CANCELLED} {RUN}" in question.press("Yes, cancel it").text
    check_outcome(*dependents)


def test_the_command_tells_the_same(operator):
    cancelled, running, unaffected = dependents_of(dead_letter(explode))

    preview = delayq("discard", "--all", "--dry-run")

    assert "3 dependent jobs would be cancelled." in preview
    assert "2 dependent jobs would run" in preview
    assert [job for job in cancelled + running + unaffected if job.id not in preview] == unaffected
    assert "dependent" not in delayq("replay", "--all", "--dry-run")
    assert CANCELLED in delayq("discard", "--all")


def test_a_job_with_when_is_named_while_it_waits_for_another_prerequisite(operator):
    letter, timer = dead_letter(explode), echo.using(delay=600).enqueue()
    job = echo.using(after=[letter, timer], when="failed").enqueue()
    do_chores()

    question = operator.open(DEAD_LETTERS).press("Discard")

    assert f"will run, once all its prerequisites have ended. {echo.name} {job.id}" in question.text
    assert "will be cancelled" not in question.text


def test_a_job_without_dependents_gets_no_word_about_them(operator):
    dead_letter(explode)
    question = operator.open(DEAD_LETTERS).press("Discard all")

    assert "ependent" not in question.text + question.press("Yes, discard").text


def test_the_cancel_of_a_running_job_names_its_dependents_and_its_successor(operator):
    job = echo.using(key="series").enqueue()
    successor = enqueue_from(*HandWorker().claim(), echo.using(key="series", delay=600))
    dependent = echo.using(after=job).enqueue()

    question = operator.open(job_url(job.id)).follow("Cancel")

    assert "Unless it still succeeds: 1 dependent job will be cancelled." in question.text
    assert "Its successor, enqueued with the same key, is cancelled too" in question.text
    assert successor.id in question.labels
    assert "dependent job will" not in question.press("Yes, cancel it").text
    assert (successor.state, dependent.state) == ("cancelled", "waiting")


def test_a_cancel_spares_a_job_with_the_same_key_that_is_no_successor(operator):
    job = echo.using(key="shared").enqueue()
    HandWorker().claim()
    other = echo.using(key="shared", delay=600).enqueue()

    question = operator.open(job_url(job.id)).follow("Cancel")
    question.press("Yes, cancel it")

    assert f"has the same key, and is not cancelled: {other.id}" in question.text
    assert other.state == "scheduled"


def test_among_many_dead_letters_just_the_dependents_of_those_that_go_are_found(operator):
    letters = many_dead_letters(120, error=TimeoutError())
    other_group = dead_letter(explode)
    jobs = [echo.using(after=letter).enqueue() for letter in (letters[-1], other_group)]

    question = operator.open(DEAD_LETTERS).press("Discard group")
    jobs.append(echo.using(after=dead_letter(echo, error=TimeoutError())).enqueue())
    question = operator.open(question.url)

    assert "Discard 120 dead letters?" in question.text
    assert "At least" not in question.text
    assert question.shows(jobs) == jobs[:1]
    assert "1 dependent job will be cancelled." in question.press("Yes, discard").text


@pytest.mark.parametrize("limit", ["_MAX_JOBS", "_MAX_DEPTH"])
def test_a_count_that_was_cut_short_says_at_least(operator, monkeypatch, limit):
    monkeypatch.setattr(affected_jobs, limit, 3)
    job = dead_letter(explode)
    for _ in range(5):
        job = echo.using(after=job).enqueue()

    question = operator.open(DEAD_LETTERS).press("Discard")

    assert "At least 3 dependent jobs" in delayq("discard", "--all", "--dry-run")
    assert f"At least {CANCELLED}" in question.text
    assert f"At least {CANCELLED}" in question.press("Yes, discard").text


@pytest.mark.parametrize("others", [0, 130], ids=["fewer jobs wait", "fewer are dead"])
def test_a_check_that_runs_out_of_time_does_not_pass_for_no_dependents(
    operator, monkeypatch, others
):
    heartbeat()
    letters, timer = many_dead_letters(120), echo.using(delay=600).enqueue()
    echo.using(after=timer).enqueue_many([()] * (105 + others))
    dependent = echo.using(after=letters[-1], delay=5).enqueue()
    url = operator.open(DEAD_LETTERS).press("Discard all").url
    assert (
        f"1 dependent job will be cancelled. {echo.name} {dependent.id}" in operator.open(url).text
    )

    monkeypatch.setattr(paging, "SECONDS", 0)

    assert UNKNOWN in operator.open(url).text


def test_a_long_check_stops_and_offers_to_go_on(operator, monkeypatch):
    monkeypatch.setattr(scope, "_QUICK_BATCHES", 1)
    heartbeat()
    letters, timer = many_dead_letters(320), echo.using(delay=600).enqueue()
    echo.using(after=timer).enqueue_many([()] * 300)
    dependent = echo.using(after=letters[-1], delay=5).enqueue()

    question = operator.open(DEAD_LETTERS).press("Discard all")
    assert UNKNOWN in question.text
    question = question.follow("Check the other jobs too")

    assert f"1 dependent job will be cancelled. {echo.name} {dependent.id}" in question.text
    assert "Check the other jobs too" not in question.labels
    assert "Discarded 320 dead letters." in question.press("Yes, discard").text


def test_a_dependent_is_named_beside_many_dead_letters_and_many_waiting_jobs(operator):
    letters, timer = many_dead_letters(120), echo.using(delay=600).enqueue()
    echo.using(after=timer).enqueue_many([()] * 1100)
    dependent = echo.using(after=letters[-1], delay=5).enqueue()

    question = operator.open(DEAD_LETTERS).press("Discard all")

    assert f"1 dependent job will be cancelled. {echo.name} {dependent.id}" in question.text


@pytest.mark.parametrize("others", [0, 120], ids=["one dead letter", "many"])
def test_dependents_that_are_still_in_the_outbox_are_counted_and_named(operator, others):
    many_dead_letters(others)
    letter = dead_letter(explode)
    with unsent():
        child, elsewhere = (task.using(after=letter).enqueue("a") for task in (echo, mark_mail))
        cancelled = [child, elsewhere, echo.using(after=[child, elsewhere]).enqueue()]
        running = [echo.using(after=child, when=when).enqueue() for when in ("finished", "failed")]
        unaffected = [echo.using(after=running).enqueue()]

    question = operator.open(DEAD_LETTERS).press("Discard all")
    check_question(question, cancelled, running, unaffected)

    assert f"{CANCELLED} {RUN}" in question.press("Yes, discard").text
    relay_all("default")
    relay_all("mail")
    store_events()
    check_outcome(cancelled, running, unaffected)


def test_a_dependent_that_no_worker_has_linked_is_named(operator, redis_server, monkeypatch):
    letter = dead_letter(explode)
    dependents = [mark_mail.using(after=letter).enqueue("a") for _ in range(2)]
    # The enqueue's note to the prerequisite expires after a day.
    assert redis_server.client.delete(*redis_server.client.keys("*:awaited:*")) == 1
    question = operator.open(DEAD_LETTERS).press("Discard")

    assert "2 dependent jobs will be cancelled." in question.text
    assert question.shows(dependents) == dependents

    monkeypatch.setattr(affected_jobs, "_MAX_WAITING", 1)
    assert "At least 2 dependent jobs" in operator.open(question.url).text


@pytest.mark.parametrize("limit", ["_BODIES", "_WINDOW"])
def test_an_outbox_too_full_to_read_does_not_pass_for_no_dependents(operator, monkeypatch, limit):
    monkeypatch.setattr(outbox_stats, limit, 1)
    letter = dead_letter(explode)
    with unsent():
        echo.enqueue()
        echo.using(after=letter).enqueue()
        echo.enqueue()

    assert UNKNOWN in operator.open(DEAD_LETTERS).press("Discard").text
    assert "Not all jobs could be checked" in delayq("discard", "--all", "--dry-run")


def test_a_loss_in_another_queue_does_not_pass_for_no_dependents(operator, redis_server):
    timer, letter = echo.using(delay=600).enqueue(), dead_letter(explode)
    mark_mail.using(after=[timer, letter]).enqueue("a")
    store_events("mail")
    redis_server.client.delete(*redis_server.client.keys("*{mail}*"))

    assert UNKNOWN in operator.open(DEAD_LETTERS, queue="default").press("Discard").text
    assert UNKNOWN in operator.open(job_url(timer.id)).follow("Cancel").text


def test_in_eager_mode_a_cancel_names_the_dependents_and_no_worker_is_missed(operator, configure):
    configure(EAGER=True)
    job = echo.using(delay=600).enqueue()
    echo.using(after=job).enqueue()
    page = operator.open(job_url(job.id))

    assert "no worker" not in page.follow("Run now").text
    assert "1 dependent job will be cancelled." in page.follow("Cancel").text
