"""JobsMixin, and the pages on a site of the project's own."""

import pytest
from django.contrib import admin

from django_delayq.admin import mixin
from tests.admin.backoffice import ROOT, EffectAdmin, object_url
from tests.admin.browser import SECTIONS
from tests.project.models import Effect
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = pytest.mark.usefixtures("backoffice")


@pytest.fixture
def effect(staff):
    return Effect.objects.create(label="mine")


@pytest.mark.parametrize("audit", ["all", "off"])
def test_an_object_s_page_lists_its_failures_first_and_its_timers(
    operator, effect, configure, audit
):
    configure(AUDIT=audit)
    dead = dead_letter(explode.using(about=effect), error=TimeoutError("no answer"))
    timer = cancel_unpaid.using(about=effect).enqueue(1)
    others = [echo.using(about=Effect(pk=effect.pk * 10)).enqueue(), echo.enqueue()]

    page = operator.open(object_url(effect))

    assert page.shows([timer, dead, *others]) == [dead, timer]
    assert "TimeoutError no answer" in page.text


def test_a_finished_job_stays_on_the_page_although_its_record_is_behind(operator, effect):
    echo.using(about=effect).enqueue()
    store_events()
    HandWorker().run_all()

    page = operator.open(object_url(effect))

    assert "Succeeded" in page.text
    assert "Cancel" not in page.labels


def test_an_action_on_an_object_s_page_returns_there(operator, effect):
    dead = dead_letter(explode.using(about=effect))

    page = operator.open(object_url(effect)).press("Replay").press("Yes, replay")
    assert (page.url, dead.state) == (object_url(effect), "ready")

    page = page.follow("Cancel").press("Yes, cancel it")
    assert (page.url, dead.state) == (object_url(effect), "cancelled")


def test_a_job_s_page_links_to_its_object(operator, effect):
    echo.using(about=effect).enqueue()

    page = operator.open(object_url(effect)).follow(echo.name)

    assert page.url.startswith(ROOT)
    assert page.follow("mine").url == object_url(effect)


def test_an_object_with_many_jobs_links_to_their_records(operator, effect, monkeypatch):
    monkeypatch.setattr(mixin, "_SHOWN", 2)
    jobs = echo.using(about=effect).enqueue_many([(n,) for n in range(4)])
    other = echo.enqueue()
    store_events()

    page = operator.open(object_url(effect))

    assert len(page.shows(jobs)) == 2
    assert set(page.follow("Show all its records").shows([*jobs, other])) == set(jobs)


def test_the_object_s_form_works_as_before(staff, effect):
    browser = staff("view_jobrecord", "change_effect", "add_effect")
    echo.using(about=effect).enqueue()

    assert "Jobs" in browser.post_with_token(object_url(effect), {"label": ""}).text
    browser.post_with_token(object_url(effect), {"label": "renamed"})

    assert Effect.objects.get().label == "renamed"
    assert "No job is about" not in browser.open(f"{ROOT}project/effect/add/").text


def test_a_user_who_may_not_view_records_sees_the_object_alone(staff, effect):
    job = echo.using(about=effect).enqueue()

    page = staff("view_effect").open(object_url(effect))

    assert "mine" in page.text
    assert page.shows([job]) == []


@pytest.mark.usefixtures("nightly")
def test_on_a_custom_site_no_page_leads_to_another_site(operator):
    dead_letter(explode)
    cancel_unpaid.enqueue(1)
    store_events()
    pages = [operator.open(url.replace("/admin/", ROOT)) for url in SECTIONS]
    pages += [
        pages[1].follow("Reschedule"),
        pages[2].press("Replay"),
        pages[3].follow(explode.name),
    ]

    for page in pages:
        targets = [url for _, url in page.links] + [b["formaction"] for _, b, _ in page.buttons]
        assert "Back office" in page.text
        assert [url for url in targets if url != "/" and not url.startswith(ROOT)] == []


def test_the_mixin_on_a_site_without_the_pages_is_a_check_error():
    [error] = EffectAdmin(Effect, admin.AdminSite("bare")).check()

    assert error.id == "delayq.E006"
    assert "register(site)" in error.hint
