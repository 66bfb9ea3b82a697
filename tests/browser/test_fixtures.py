"""The browser's fixtures work together with Django's, and keep the test off the event loop."""

import asyncio

from playwright.sync_api import expect

from django_delayq import aget_job
from tests.project.tasks import echo


def test_an_admin_page_is_logged_in_and_gets_its_static_files(open_admin, admin_user):
    page = open_admin(admin_user)

    with page.expect_response("**/static/admin/css/base.css") as stylesheet:
        page.goto("/admin/")

    expect(page).to_have_url("/admin/")
    expect(page.locator("#user-tools")).to_contain_text(admin_user.username)
    assert stylesheet.value.ok


def test_each_page_has_its_own_options_and_cookies(open_admin, open_page, admin_user):
    open_admin(admin_user)
    page = open_page(color_scheme="dark", viewport={"width": 400, "height": 700}, locale="ja-JP")

    page.goto("/admin/")

    expect(page).to_have_url("/admin/login/?next=/admin/")
    assert page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
    assert page.evaluate("[innerWidth, navigator.language]") == [400, "ja-JP"]


def test_the_orm_the_queue_and_asyncio_work_between_calls_to_the_browser(open_admin, admin_user):
    page = open_admin(admin_user)
    page.goto("/admin/")

    with page.expect_event("load"):
        admin_user.first_name = "Renamed"
        admin_user.save()
        job = echo.enqueue(1)
        page.reload()

    assert asyncio.run(aget_job(job.id)).id == job.id
    expect(page.locator("#user-tools")).to_contain_text("Renamed")
