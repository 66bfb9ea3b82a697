"""What keeps long lists quick must lose no job. `make bench ARGS=--pages` times them."""

import re
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
from django.db import connection

from django_delayq.admin import paging
from django_delayq.admin.records import changelist
from django_delayq.broker import Listing, get_server, jobs_of
from django_delayq.core.job import Failure
from django_delayq.models import JobRecord
from tests.admin.browser import DEAD_LETTERS, RECORDS
from tests.project.tasks import echo
from tests.support.claiming import dead_letter

pytestmark = pytest.mark.django_db(transaction=True)

CHOICES = {
    "task": ["shop.charge", "shop.refund"],
    # Neither is declared, and collations disagree on their order.
    "queue": ["a_z", "ab"],
    "state": ["succeeded", "dead", "ready"],
    "about": ["shop.order:1", ""],
}
FILTERS = [
    {name: value for name, value in zip(CHOICES, values, strict=True) if value}
    for values in product(*([values[0], None] for values in CHOICES.values()))
]


def add_records():
    """One of each kind, the latest first. Several share each instant."""
    start = datetime(2030, 1, 1, tzinfo=UTC)
    for n, values in enumerate(product(*CHOICES.values())):
        kind, moment = dict(zip(CHOICES, values, strict=True)), start + timedelta(seconds=n % 5)
        JobRecord.objects.create(
            job_id=f"{kind['queue']}.{n:020}",
            version=1,
            key="zebra" if n % 3 == 0 else "",
            enqueued_at=moment,
            due_at=moment,
            **kind,
        )
    return JobRecord.objects.order_by("-enqueued_at", "-pk")


def pages_of(browser, **query):
    page = browser.open(RECORDS, **query)
    while page:
        yield page
        page = page.next_page()


def listed(browser, **query):
    text = " ".join(page.text for page in pages_of(browser, **query))
    return re.findall(r"a_?[bz]\.\d{20}", text)


@pytest.mark.usefixtures("records_on_each_database")
def test_any_mix_of_filters_lists_each_of_its_records_once_and_in_order(operator, monkeypatch):
    monkeypatch.setattr(paging, "SIZE", 4)
    records = add_records()

    for query in FILTERS:
        assert listed(operator, **query) == [each.pk for each in records.filter(**query)], query
    assert listed(operator, task="shop.unheard_of") == []


@pytest.mark.usefixtures("records_on_each_database")
@pytest.mark.parametrize("seconds", [0, 60])
def test_a_search_in_small_steps_finds_each_record_once(operator, monkeypatch, seconds):
    monkeypatch.setattr(paging, "SECONDS", seconds)
    monkeypatch.setattr(changelist, "_WINDOW", 1)
    monkeypatch.setattr(changelist, "_CHUNK", 2)
    records = add_records().filter(key="zebra")

    for query in ({}, {"task": "shop.charge"}, {"queue": "ab"}, {"about": "shop.order:1"}):
        expected = [each.pk for each in records.filter(**query)]
        assert listed(operator, q="zebra", **query) == expected, query


def test_a_search_of_the_records_that_finds_nothing_gives_up_and_offers_to_go_on(
    operator, monkeypatch
):
    monkeypatch.setattr(paging, "SECONDS", 0)
    monkeypatch.setattr(changelist, "_WINDOW", 5)
    add_records()

    first, *_, last = pages_of(operator, q="xylophone")

    assert "too much to search at once" in first.text
    assert "No record was found" in last.text


@pytest.mark.usefixtures("records_on_each_database")
def test_a_search_for_an_id_heeds_the_filters(operator):
    job_id = add_records().filter(state="dead")[0].pk

    assert listed(operator, q=job_id, state="dead") == [job_id]
    assert listed(operator, q=job_id, state="ready") == []


@pytest.mark.parametrize("query", [*FILTERS, {"q": f"ab.{0:020}", "state": "dead"}], ids=str)
def test_sqlite_finds_a_page_of_records_without_reading_those_it_leaves_out(operator, query):
    add_records()
    statements = []

    def note(execute, sql, parameters, *rest):
        if "django_delayq_jobrecord" in sql:
            statements.append((sql, parameters))
        return execute(sql, parameters, *rest)

    def steps():
        """Of SQLite's virtual machine."""
        counted = []
        connection.connection.set_progress_handler(lambda: counted.append(1), 1)
        try:
            for sql, parameters in statements:
                with connection.cursor() as cursor:
                    cursor.execute(sql, parameters)
                    cursor.fetchall()
        finally:
            connection.connection.set_progress_handler(None, 1)
        return len(counted)

    with connection.execute_wrapper(note):
        operator.open(RECORDS, **query)
    few = steps()
    # Each misses the filters by one column. Without filters, they lie past the first page.
    moment = datetime(2031 if query else 2029, 1, 1, tzinfo=UTC)
    if "q" in query or not query:
        misses = [{"state": "dead"}]
    else:
        # An object's own records are read, whatever the other filters say.
        misses = [query | {name: "other"} for name in (["about"] if "about" in query else query)]
    JobRecord.objects.bulk_create(
        JobRecord(f"{n}.{m}", 1, enqueued_at=moment - timedelta(seconds=n), due_at=moment, **miss)
        for n in range(2000)
        for m, miss in enumerate(misses)
    )

    assert steps() < few + 2000


def test_redis_keeps_back_dead_letters_that_have_the_word_only_in_their_traceback(operator):
    dead_letter(echo, "text", error=ValueError("refused"))
    [stored] = jobs_of(Listing(get_server(), "default").latest_dead())
    assert "recent" in Failure.from_outcome(stored.outcome).traceback

    assert not list(jobs_of(Listing(get_server(), "default", needles=["recent"]).latest_dead()))


@pytest.mark.parametrize("word", ["before", "after", "first", "second"])
def test_text_that_looks_like_a_traceback_is_still_searched(operator, word):
    error = ValueError('before","traceback":"after')
    job = dead_letter(echo, {"a": "first", "traceback": "second"}, error=error)

    assert operator.open(DEAD_LETTERS, q=word).shows([job]) == [job]
