"""Making a schedule and running one by hand, in a browser that has a history."""

import pytest
from playwright.sync_api import expect

from django_delayq import get_queue
from django_delayq.models import Schedule
from tests.admin.browser import ADD_SCHEDULE, SCHEDULES, schedule_url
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


@pytest.mark.usefixtures("strict_policy", "scratch_registry")
@pytest.mark.parametrize("has_javascript", [True, False])
def test_a_schedule_is_previewed_saved_paused_run_and_deleted(
    open_admin, admin_user, has_javascript
):
    declare_task("digest")
    page = open_admin(admin_user, java_script_enabled=has_javascript)
    page.goto(ADD_SCHEDULE)
    page.get_by_label("Task:").select_option("digest")
    typed = {
        "key": "ada",
        "args": "[7, 'weekly']",
        "cron": "0 8 * * mon",
        "timezone": "asia/tokyo",
        "until": "2090-01-01T10:00",
    }
    for name, text in typed.items():
        page.locator(f"[name={name}]").fill(text)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#delayq-runs tbody tr")).to_have_count(5)
    assert not Schedule.objects.exists()

    page.get_by_role("button", name="Save and continue editing").click()
    expect(page.get_by_text("Its next run would be at")).to_be_visible()
    assert Schedule.objects.get().args == (7, "weekly")
    page.get_by_role("button", name="Save and continue editing").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("Next runs, if it is resumed")).to_be_visible()
    page.get_by_role("link", name="History").click()
    expect(page.get_by_text("No fields changed.")).to_be_visible()
    page.go_back()
    page.get_by_role("link", name="Run now").click()
    page.get_by_role("button", name="Yes, run it now").click()
    expect(page.get_by_text("One run of “digest ada” was enqueued")).to_be_visible()
    assert get_queue().stats().ready == 1

    page.goto(schedule_url(Schedule.objects.get(), "delete"))
    page.get_by_role("button", name="Yes, I").click()
    expect(page.get_by_text("was deleted successfully")).to_be_visible()
