"""What a job carries is text on every page, and its secrets are on none."""

import pytest
from django.utils.safestring import mark_safe

from django_delayq import delayed_task
from tests.admin.browser import (
    ADD_SCHEDULE,
    DEAD_LETTERS,
    JOBS,
    ON_SCHEDULES,
    RECORDS,
    WORKERS,
)
from tests.admin.tour import every_page, set_the_scene
from tests.project.tasks import cancel_unpaid

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.usefixtures("backoffice", "nightly"),
]


def test_markup_is_text_and_no_page_has_inline_or_foreign_code(operator):
    markup = mark_safe('"><marquee>hi</marquee>')
    urls = set_the_scene(arguments=[markup], key=markup, echoed=markup)
    cancel_unpaid.using(key=markup).enqueue(1)

    pages = every_page(operator, urls, search=markup)
    # Its key is taken, which the message quotes.
    pages.append(operator.open(DEAD_LETTERS).press("Replay").press("Yes, replay"))

    assert [page.url for page in pages if markup not in page.text] == [ADD_SCHEDULE]
    for page in pages:
        for tag, attrs in page.tags:
            assert tag not in ("marquee", "style"), page.url
            assert not any(name == "style" or name.startswith("on") for name in attrs)
            if tag in ("script", "link"):
                source = attrs.get("src") or attrs["href"]
                assert source.startswith(("/static/", "/admin/", "/office/"))


def test_secrets_are_masked_on_every_page_and_cannot_be_searched_for(operator):
    @delayed_task(secrets=["iban"])
    def charge(order, api_key, iban, headers):
        pass

    secrets = ["hidden-api-key", "hidden-account", "hidden-bearer"]
    arguments = ["order-4711", *secrets[:2], {"Authorization": secrets[2]}]
    urls = set_the_scene(charge, arguments, echoed=f"refused: {' '.join(secrets)}")

    pages = every_page(operator, urls, search="order-4711")

    assert [page.url for page in pages if "hidden-" in page.text] == []
    shown = "order='order-4711', api_key=***, iban=***, headers={'Authorization': ***}"
    assert f"{shown} ValueError refused: *** *** ***" in operator.open(DEAD_LETTERS).text
    for url in (JOBS, DEAD_LETTERS, RECORDS):
        assert "default." in operator.open(url, q="order-4711").text
        assert "default." not in operator.open(url, q="hidden-acc").text


def test_without_view_payload_no_page_has_arguments_results_messages_or_notes(staff, operator):
    urls = set_the_scene(arguments=["private argument"], echoed="private words")
    on_jobs = ("view_jobrecord", "replay_job", "discard_job", "send_message")
    browser = staff(*on_jobs, "view_effect", *ON_SCHEDULES)

    pages = every_page(browser, urls, search="echo")

    assert "private words" in operator.open(WORKERS).text
    assert [page.url for page in pages if "private" in page.text] == []
    assert [page.url for page in pages if "Traceback" in page.text] == []
    assert "ValueError" in browser.open(DEAD_LETTERS).text
    for url in (JOBS, DEAD_LETTERS, RECORDS):
        assert "default." not in browser.open(url, q="private").text
