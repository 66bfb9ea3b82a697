"""The question before a discard or a cancel tells what will really happen to the dependents."""

import pytest

from django_delayq.admin.dead_letters import scope
from django_delayq.engine.dependencies import affected_jobs
from tests.admin.browser import DEAD_LETTERS, job_url
from tests.admin.scenery import many_dead_letters
from tests.db.helpers import delayq
from tests.project.tasks import echo, explode, mark_mail
from tests.support.claiming import HandWorker, dead_letter, do_chores, enqueue_from

pytestmark = pytest.mark.django_db(transaction=True)

CANCELLED = "3 dependent jobs will be cancelled."
RUN = "2 dependent jobs will run, once all their prerequisites have ended."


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


def test_the_cancel_of_a_running_job_says_what_only_a_failure_does_and_what_stays(operator):
    job = echo.using(key="series").enqueue()
    successor = enqueue_from(*HandWorker().claim(), echo.using(key="series", delay=600))
    dependent = echo.using(after=job).enqueue()

    question = operator.open(job_url(job.id)).follow("Cancel")

    assert "If it fails: 1 dependent job will be cancelled." in question.text
    assert f"has the same key, and is not cancelled: {successor.id}" in question.text
    assert "dependent job will" not in question.press("Yes, cancel it").text
    assert (successor.state, dependent.state) == ("scheduled", "waiting")


def test_among_many_dead_letters_just_the_dependents_of_those_that_go_are_found(operator):
    letters = many_dead_letters(scope._MAX_CHECKED + 20, error=TimeoutError())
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


def test_a_check_that_was_cut_short_does_not_pass_for_no_dependents(operator, monkeypatch):
    monkeypatch.setattr(scope, "_MAX_CHECKED", 1)
    monkeypatch.setattr(scope, "_MAX_WAITING", 1)
    letters, timer = many_dead_letters(2), echo.using(delay=600).enqueue()
    for prerequisite in (timer, letters[1]):
        echo.using(after=prerequisite).enqueue()

    question = operator.open(DEAD_LETTERS).press("Discard all")

    assert "Dependent jobs may be cancelled too." in question.text


def test_in_eager_mode_a_cancel_names_the_dependents_and_no_worker_is_missed(operator, configure):
    configure(EAGER=True)
    job = echo.using(delay=600).enqueue()
    echo.using(after=job).enqueue()
    page = operator.open(job_url(job.id))

    assert "no worker" not in page.follow("Run now").text
    assert "1 dependent job will be cancelled." in page.follow("Cancel").text
