"""A job's object shows, and is found, by its name, but only for a user who may see it."""

import uuid

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.contrib.sessions.models import Session
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_delayq.admin import objects
from django_delayq.core.options import related_object
from django_delayq.models import JobRecord
from tests.admin import browser
from tests.admin.backoffice import ROOT, EffectAdmin, object_url
from tests.project.models import Effect
from tests.project.tasks import echo, explode
from tests.support.claiming import dead_letter, store_events

pytestmark = pytest.mark.usefixtures("backoffice")

QUEUES, JOBS, DEAD_LETTERS, RECORDS = (url.replace("/admin/", ROOT) for url in browser.SECTIONS[:4])
LISTS = (JOBS, DEAD_LETTERS, RECORDS)


@pytest.fixture(autouse=True)
def searchable(monkeypatch):
    monkeypatch.setattr(EffectAdmin, "search_fields", ["label"])


@pytest.fixture
def order(staff):
    return Effect.objects.create(label="Zoë #F5311E")


def jobs_about(instance):
    dead = dead_letter(explode.using(about=instance))
    timer = echo.using(about=instance, delay=600).enqueue()
    store_events()
    return dead, timer


def pages_naming(user, job):
    job_page = browser.job_url(job.id).replace("/admin/", ROOT)
    return [user.open(url) for url in (QUEUES, *LISTS, job_page)]


def found(user, words, jobs):
    return [set(user.open(url, q=words).shows(jobs)) for url in LISTS]


def test_every_page_names_the_object_for_a_user_who_may_see_it(operator, order):
    _, timer = jobs_about(order)

    overview, *others = pages_naming(operator, timer)

    assert "Zoë #F5311E" in overview.text
    for page in others:
        assert ("Zoë #F5311E", object_url(order)) in page.links


@pytest.mark.parametrize("cause", ["model", "object", "queryset", "tenant", "deleted"])
def test_a_hidden_object_and_a_deleted_one_look_the_same_and_cannot_be_probed(
    staff, order, monkeypatch, cause
):
    user = staff("view_jobrecord", "view_payload", *([] if cause == "model" else ["view_effect"]))
    jobs, key, url = jobs_about(order), order.pk, object_url(order)
    if cause == "object":
        monkeypatch.setattr(EffectAdmin, "has_view_permission", lambda _, r, obj=None: not obj)
    elif cause == "queryset":
        monkeypatch.setattr(EffectAdmin, "get_queryset", lambda *_: Effect.objects.exclude(pk=key))
    elif cause == "tenant":
        monkeypatch.setattr(related_object, "_tenant_suffix", lambda model: "@another")
    elif cause == "deleted":
        order.delete()

    for page in pages_naming(user, jobs[1]):
        assert f"Effect {key}" in page.text
        assert "F5311E" not in page.text
        assert "deleted" not in page.text
        assert url not in dict(page.links).values()
    assert found(user, "F5311E", jobs) == [set()] * 3


def test_a_long_key_is_cut_short_and_is_found_as_it_is_shown(operator):
    key = str(uuid.uuid4())
    dead, timer = jobs = jobs_about(Session(pk=key))
    shown = f"Session {key[:8]}…"

    assert all(shown in page.text for page in pages_naming(operator, timer))
    assert found(operator, shown, jobs) == [{timer}, {dead}, {dead, timer}]


def test_a_job_s_own_key_is_cut_short_in_lists_only_if_it_is_a_uuid(operator):
    key, other = uuid.uuid4(), "weekly-digest-for-customer-number-4711"
    job = echo.using(key=key, delay=600).enqueue()
    echo.using(key=other, delay=600).enqueue()
    store_events()
    shown = f"{str(key)[:8]}…"

    for url in (QUEUES, JOBS, RECORDS):
        text = operator.open(url).text
        assert (shown in text, str(key) in text, other in text) == (True, False, True)
    assert str(key) in operator.open(browser.job_url(job.id)).text
    assert found(operator, shown, [job]) == [{job}, set(), {job}]


def test_a_name_is_found_with_the_punctuation_of_a_sentence_unless_that_is_quoted(operator):
    dead, timer = jobs = jobs_about(Session(pk="f5311e"))

    assert found(operator, "session, #F5311E.", jobs) == [{timer}, {dead}, {dead, timer}]
    assert found(operator, '"f5311e."', jobs) == [set(), set(), set()]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (lambda _: "<b>bold</b>\n  name", "<b>bold</b> name"),
        (lambda _: "x" * 5000, "x" * 59 + "…"),
        (lambda _: "half \ud83d", "half \ufffd"),
        (lambda _: 1 / 0, "Effect {}"),
        (lambda _: "", "Effect {}"),
    ],
)
def test_any_name_is_shown_as_one_line_of_text(operator, order, monkeypatch, name, shown):
    jobs_about(order)
    monkeypatch.setattr(Effect, "__str__", name)

    assert (shown.format(order.pk), object_url(order)) in operator.open(JOBS).links


def test_a_broken_model_admin_does_not_break_the_page(operator, order, monkeypatch, caplog):
    _, timer = jobs_about(order)
    monkeypatch.setattr(EffectAdmin, "get_queryset", lambda *_: Effect.objects.extra(where=["?!"]))

    assert f"Effect {order.pk}" in operator.open(JOBS).text
    assert operator.open(JOBS, q="echo").shows([timer]) == [timer]
    assert "could not read the objects of project.Effect" in caplog.text


@pytest.mark.parametrize(
    "method", ["get_search_fields", "get_search_results", "has_view_permission"]
)
def test_a_search_that_a_model_admin_breaks_says_what_it_may_lack(
    operator, order, monkeypatch, method
):
    _, timer = jobs_about(order)
    # Django's own pages have this argument, and ours do not.
    monkeypatch.setattr(
        EffectAdmin, method, lambda _, request, *rest: request.resolver_match.kwargs["object_id"]
    )
    monkeypatch.setattr(EffectAdmin, "has_module_permission", lambda *_: False)

    page = operator.open(JOBS, q="echo")

    assert page.shows([timer]) == [timer]
    assert "The effects could not be searched by name" in page.text


def test_a_search_finds_no_name_that_the_page_would_hide(operator, order, monkeypatch):
    def search_all(model_admin, request, rows, term):
        return rows | Effect.objects.filter(label__contains=term), False

    jobs = jobs_about(order)
    monkeypatch.setattr(EffectAdmin, "get_queryset", lambda *_: Effect.objects.exclude(pk=order.pk))
    monkeypatch.setattr(EffectAdmin, "get_search_results", search_all)

    assert found(operator, "5311", jobs) == [set()] * 3


@pytest.mark.parametrize(("field", "name"), [("label", "Émile"), ("label__exact", "ORD-17")])
def test_a_model_admin_searches_for_the_words_as_they_were_typed(
    operator, monkeypatch, field, name
):
    monkeypatch.setattr(EffectAdmin, "search_fields", [field])
    dead, timer = jobs = jobs_about(Effect.objects.create(label=name))

    assert found(operator, name, jobs) == [{timer}, {dead}, {dead, timer}]


@pytest.mark.parametrize(("select_related", "queries"), [(["content_type"], 1), (False, 3)])
def test_names_that_follow_a_foreign_key_cost_a_fixed_number_of_queries(
    staff, monkeypatch, select_related, queries
):
    model_admin = admin.ModelAdmin(Permission, admin.site)
    model_admin.list_select_related = select_related
    monkeypatch.setitem(admin.site._registry, Permission, model_admin)
    user, permissions = staff("view_jobrecord", "view_permission"), Permission.objects.all()[:20]

    def cost():
        user.open(browser.JOBS)
        with CaptureQueriesContext(connection) as made:
            user.open(browser.JOBS)
        return len(made)

    echo.using(delay=600).enqueue()
    without_objects = cost()
    for permission in permissions:
        echo.using(about=permission, delay=600).enqueue()

    assert cost() == without_objects + queries
    assert str(permissions[19]) in user.open(browser.JOBS).text


@pytest.mark.parametrize("words", ["Zoë #F5311E", "#f5311e", "Effect #F5311E", '"Zoë #F5"'])
def test_a_search_for_the_name_finds_the_object_s_jobs(operator, order, words):
    dead, timer = jobs_about(order)
    others = jobs_about(Effect.objects.create(pk=order.pk * 10, label="another"))

    assert found(operator, words, [dead, timer, *others]) == [{timer}, {dead}, {dead, timer}]


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("records_on_each_database")
def test_a_search_for_the_name_needs_neither_records_nor_unfinished_jobs(
    operator, order, configure, redis_server
):
    dead, _ = jobs_about(order)
    redis_server.client.flushall()
    assert operator.open(RECORDS, q="F5311E").shows([dead]) == [dead]

    configure(AUDIT="off")
    JobRecord.objects.all().delete()
    timer = echo.using(about=order, delay=600).enqueue()
    assert operator.open(JOBS, q="F5311E").shows([timer]) == [timer]


def test_a_search_reads_no_table_that_no_job_is_about(operator, order):
    with CaptureQueriesContext(connection) as queries:
        operator.open(JOBS, q="F5311E")

    assert not any("project_effect" in query["sql"] for query in queries)


def test_a_search_that_matches_too_many_objects_says_so(operator, order, monkeypatch):
    jobs_about(order)
    Effect.objects.create(label="Zoë #A00000")
    monkeypatch.setattr(objects, "MAX_MATCHES", 1)

    assert "More than 1 effects match" in operator.open(JOBS, q="Zoë").text
    assert "More than" not in operator.open(JOBS, q="F5311E").text
