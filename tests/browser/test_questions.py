"""The admin's questions under a real browser's Back button, and across a login."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from django_delayq import get_queue
from django_delayq.admin.dead_letters import actions
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES
from tests.admin.scenery import many_dead_letters
from tests.project.tasks import echo

NOT_CARRIED_OUT = "The action was not carried out, because you had to log in."


@pytest.fixture
def page(open_admin, admin_user):
    return open_admin(admin_user)


def press(page, name):
    control = page.get_by_role("button", name=name, exact=True)
    control = control.or_(page.get_by_role("link", name=name, exact=True))
    with page.expect_navigation():
        control.first.click()


def says(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def log_in(page):
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password:").fill("password")
    press(page, "Log in")


def test_back_leads_to_the_question_and_once_it_is_answered_to_the_list(page):
    many_dead_letters(50)
    page.goto(DEAD_LETTERS)
    page.get_by_label("Select all on this page").check()
    press(page, "Discard selected")
    press(page, "No, take me back")

    page.go_back()
    says(page, "Discard 50 dead letters?")
    press(page, "Yes, discard")
    says(page, "Discarded 50 dead letters.")

    page.go_back()
    says(page, "They have been replayed or discarded.")


def test_reloading_the_offer_to_go_on_does_not_go_on(page, monkeypatch):
    monkeypatch.setattr(actions, "_SECONDS_FOR_ALL", 0)
    many_dead_letters(60)
    page.goto(DEAD_LETTERS)
    press(page, "Replay all")
    press(page, "Yes, replay")

    page.reload()
    assert get_queue().stats().dead == 10
    press(page, "Yes, go on")
    page.go_back()
    says(page, "None of those dead letters is left.")


def test_back_passes_through_a_refused_form_and_the_question_about_a_past_time(page):
    job = echo.using(delay=600).enqueue()
    page.goto(JOBS)
    press(page, "Reschedule")
    page.get_by_label("Run it at").fill("2001-02-03T04:05")
    page.get_by_label("minutes").fill("5")
    press(page, "Reschedule")
    says(page, "You gave both a time and a number of minutes.")
    page.get_by_label("minutes").clear()
    press(page, "Reschedule")
    says(page, "is in the past")

    page.go_back()
    page.get_by_label("Run it at").fill("2050-02-03T04:05")
    page.get_by_label("minutes").clear()
    press(page, "Reschedule")
    says(page, "The job was rescheduled to 2050-02-03 04:05:00")

    page.go_back()
    says(page, "The job has changed since this page was first opened")
    assert job.due_at.year == 2050


@pytest.mark.parametrize(
    ("listing", "button", "answer", "done"),
    [
        (DEAD_LETTERS, "Discard", "Yes, discard", "Discarded 1 dead letter."),
        (JOBS, "Run now", "Yes, run it now", "The job is due now."),
    ],
)
def test_a_login_during_a_question_leads_back_to_it(page, listing, button, answer, done):
    jobs = [*many_dead_letters(1), echo.using(delay=600).enqueue()]
    page.goto(listing)
    press(page, button)
    Session.objects.all().delete()

    press(page, answer)
    log_in(page)

    says(page, NOT_CARRIED_OUT)
    assert [job.state for job in jobs] == ["dead", "scheduled"]
    press(page, answer)
    says(page, done)
    page.go_back()
    expect(page.get_by_text(NOT_CARRIED_OUT)).to_have_count(0)


@pytest.mark.parametrize(
    ("listing", "button", "said"),
    [
        (QUEUES, "Pause", "The queue “default” was not paused."),
        (DEAD_LETTERS, "Replay all", "Nothing was replayed or discarded."),
    ],
)
def test_a_login_after_a_list_s_button_leads_back_to_the_list(page, site, listing, button, said):
    many_dead_letters(1)
    page.goto(listing)
    Session.objects.all().delete()

    press(page, button)
    log_in(page)

    says(page, said)
    assert page.url == site + listing
    assert (get_queue().stats().dead, get_queue().stats().paused) == (1, False)


def test_after_a_login_in_another_tab_the_answer_is_refused_and_back_asks_anew(page, problems):
    [job] = many_dead_letters(1)
    page.goto(DEAD_LETTERS)
    press(page, "Discard")
    Session.objects.all().delete()
    other = page.context.new_page()
    other.goto("/admin/login/")
    log_in(other)

    problems.expect("403")
    press(page, "Yes, discard")
    says(page, "Request aborted.")
    assert job.state == "dead"

    page.go_back()
    press(page, "Yes, discard")
    says(page, "Discarded 1 dead letter.")
