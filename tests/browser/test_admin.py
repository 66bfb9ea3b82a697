"""What the admin's pages do in a browser: their scripts, their layout and their policy."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from playwright.sync_api import expect

from django_delayq import get_queue
from tests.admin.browser import DEAD_LETTERS, QUEUES, job_url
from tests.admin.scenery import many_dead_letters
from tests.admin.tour import set_the_scene
from tests.project.tasks import echo
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for

STRICT = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'"
)
PHONE = {"viewport": {"width": 360, "height": 740}}
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
WIDER_THAN_ITS_BOX = """() => [...document.querySelectorAll("html, .delayq-scroll, .results")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => box.className || box.tagName)"""


@pytest.fixture(autouse=True)
def _strict_policy(settings):
    settings.ROOT_URLCONF = "tests.admin.backoffice"
    settings.TEST_POLICY = STRICT


@pytest.fixture
def page(open_admin, admin_user):
    """Its timers wait for `refresh`."""
    page = open_admin(admin_user)
    page.clock.install()
    return page


def refresh(page):
    with page.expect_request(page.url):
        page.clock.run_for(5000)


def tile(page, name):
    return page.locator(".delayq-tiles a", has_text=name).locator("b")


@pytest.mark.parametrize("screen", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_every_page_fits_the_screen_and_obeys_a_strict_policy(open_admin, admin_user, screen):
    long = "unbroken" * 20
    page = open_admin(admin_user, **screen)
    for url in set_the_scene(arguments=[long], key=long, echoed=long):
        assert page.goto(url).headers["content-security-policy"] == STRICT
        expect(page.locator(".delayq").first).to_be_visible()
        assert page.evaluate(WIDER_THAN_ITS_BOX) == [], url


def test_the_overview_refreshes_itself_and_keeps_the_focus(page):
    page.goto(QUEUES)
    expect(tile(page, "Ready")).to_have_text("0")
    page.get_by_role("link", name="Last day").focus()
    echo.enqueue(1)
    refresh(page)
    expect(tile(page, "Ready")).to_have_text("1")
    expect(page.get_by_role("link", name="Last day")).to_be_focused()


def test_a_button_that_came_with_a_refresh_works(page):
    page.goto(QUEUES)
    get_queue("default").pause()
    refresh(page)
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Resumed the queue “default”.")).to_be_visible()
    assert not get_queue("default").stats().paused


def test_a_page_that_cannot_refresh_says_so_until_it_can(page, problems):
    page.goto(QUEUES)
    notice = page.get_by_text("what it shows is out of date")
    expect(notice).to_be_hidden()
    problems.allow("ERR_INTERNET_DISCONNECTED")
    page.context.set_offline(True)
    refresh(page)
    expect(notice).to_be_visible()
    page.context.set_offline(False)
    refresh(page)
    expect(notice).to_be_hidden()


def test_a_page_whose_user_has_been_logged_out_says_that_it_is_stale(page):
    page.goto(QUEUES)
    page.context.clear_cookies()
    refresh(page)
    expect(page.get_by_text("what it shows is out of date")).to_be_visible()


def test_the_page_of_a_job_follows_it_to_its_end(page):
    job = echo.enqueue(1)
    page.goto(job_url(job.id))
    expect(page.locator(".delayq-status")).to_contain_text("Ready")
    HandWorker().run_all()
    refresh(page)
    expect(page.locator(".delayq-status")).to_contain_text("Succeeded")


def test_one_box_ticks_every_dead_letter_on_the_page(page):
    many_dead_letters(3)
    page.goto(DEAD_LETTERS)
    replay = page.get_by_role("button", name="Replay selected")
    expect(replay).to_be_disabled()
    page.get_by_label("Select all on this page").check()
    page.get_by_label(re.compile(r"Select default\.")).first.uncheck()
    replay.click()
    page.get_by_role("button", name="Yes, replay").click()
    expect(page.get_by_text("Replayed 2 dead letters.")).to_be_visible()
    stats = get_queue("default").stats()
    assert (stats.ready, stats.dead) == (2, 1)


def test_a_double_click_replays_once(page):
    [job] = many_dead_letters(1)
    page.goto(DEAD_LETTERS)
    page.get_by_role("button", name="Replay", exact=True).click()
    page.get_by_role("button", name="Yes, replay").dblclick()
    expect(page.get_by_text("There are no dead letters.")).to_be_visible()
    # The browser drops the first request's answer, and that request may end last.
    wait_for(LogEntry.objects.exists)
    assert [ran.id for ran in HandWorker().run_all()] == [job.id]
    assert LogEntry.objects.count() == 1
