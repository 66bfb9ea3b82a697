"""What the admin's pages do in a browser: their scripts, their layout and their policy."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from playwright.sync_api import expect

from django_delayq import get_queue
from tests.admin.browser import DEAD_LETTERS
from tests.admin.scenery import many_dead_letters
from tests.admin.tour import set_the_scene
from tests.browser.conftest import STRICT
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for

PHONE = {"viewport": {"width": 360, "height": 740}}
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
WIDER_THAN_ITS_BOX = """() => [...document.querySelectorAll("html, .delayq-scroll, .results")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => box.className || box.tagName)"""

pytestmark = pytest.mark.usefixtures("strict_policy")


@pytest.fixture
def page(open_admin, admin_user):
    return open_admin(admin_user)


@pytest.mark.parametrize("screen", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_every_page_fits_the_screen_and_obeys_a_strict_policy(open_admin, admin_user, screen):
    long = "unbroken" * 20
    page = open_admin(admin_user, **screen)
    for url in set_the_scene(arguments=[long], key=long, echoed=long):
        assert page.goto(url).headers["content-security-policy"] == STRICT
        expect(page.locator(".delayq").first).to_be_visible()
        assert page.evaluate(WIDER_THAN_ITS_BOX) == [], url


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
