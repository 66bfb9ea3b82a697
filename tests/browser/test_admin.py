"""The dead letters' boxes and buttons, in a browser under a strict policy."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from playwright.sync_api import expect

from django_delayq import get_queue
from tests.admin.browser import DEAD_LETTERS
from tests.admin.scenery import many_dead_letters
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("strict_policy")


@pytest.fixture
def page(open_admin, admin_user):
    return open_admin(admin_user)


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
