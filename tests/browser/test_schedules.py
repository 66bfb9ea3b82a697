"""Running a schedule by hand, in a browser that has a history."""

import pytest
from playwright.sync_api import expect

from django_delayq import get_queue
from tests.admin.browser import SCHEDULES
from tests.support.claiming import declare_task


@pytest.mark.usefixtures("strict_policy", "scratch_registry")
def test_going_back_after_run_now_shows_pages_and_starts_no_second_run(open_admin, admin_user):
    declare_task("nightly", cron="30 2 * * *")
    page = open_admin(admin_user)
    page.goto(SCHEDULES)
    page.get_by_role("link", name="Run now").click()
    page.get_by_role("button", name="Yes, run it now").click()
    expect(page.get_by_text("One run of “nightly” was enqueued")).to_be_visible()

    page.go_back()
    expect(page.get_by_text("That run had already been started.")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("Manual, by admin")).to_be_visible()
    assert get_queue().stats().ready == 1
