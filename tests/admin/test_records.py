from decimal import Decimal

import pytest
from django.utils.safestring import mark_safe

from tests.admin.browser import DEAD_LETTERS, QUEUES, RECORDS, job_url
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


@pytest.mark.usefixtures("records_on_each_database")
def test_records_are_found_by_search_and_by_filter(operator):
    dead = dead_letter(explode, error=TimeoutError("gateway asleep"))
    timer = cancel_unpaid.using(key="order-4711").enqueue(4711)
    store_events()
    store_events("orders")

    def found(**query):
        text = operator.open(RECORDS, **query).text
        return [job for job in (dead, timer) if job.id in text]

    assert found() == [dead, timer]
    assert found(q=dead.id) == found(q="asleep") == found(state="dead") == [dead]
    assert found(q="order-4711") == found(q="unpaid") == found(queue="orders") == [timer]
    assert found(task=explode.name) == [dead]


def test_a_job_s_page_shows_its_result_and_every_attempt(operator):
    job = echo.enqueue({"total": Decimal("9.90")})
    workers = [HandWorker(), HandWorker()]
    workers[0].bury(*workers[0].claim(), ConnectionError("first try"))
    job.replay()
    workers[1].succeed(*workers[1].claim(), result=("paid", 7))
    store_events()

    text = operator.open(job_url(job.id)).text
    summary, timeline = text.split("Timeline")

    assert "value={'total': Decimal('9.90')}" in summary
    assert "Result ('paid', 7)" in summary
    assert "Last error ConnectionError first try" in summary
    assert all(worker.owner in timeline for worker in workers)
    assert "Traceback (most recent call last)" in timeline
    assert timeline.index("Failed") < timeline.index("Replayed") < timeline.index("Succeeded")


def test_a_job_s_page_shows_the_live_state_when_the_record_is_behind(operator):
    job = dead_letter(explode)
    store_events()
    job.replay()

    assert "Ready" in operator.open(job_url(job.id)).text.split("Job id")[0]


@pytest.mark.parametrize("audit", ["all", "off"])
def test_a_job_that_redis_has_forgotten_opens_from_its_record(
    operator, redis_server, configure, audit
):
    job = echo.enqueue("remembered")
    worker = HandWorker()
    worker.succeed(*worker.claim(), result=42)
    store_events()
    redis_server.client.flushall()
    configure(AUDIT=audit)

    assert "value='remembered' Result 42" in operator.open(job_url(job.id)).text


@pytest.mark.parametrize("job_id", ["nonsense", "default." + "0" * 20])
def test_an_unknown_job_is_not_found(operator, job_id):
    assert operator.open(job_url(job_id)).status == 404


def test_job_data_is_text_and_no_page_has_inline_or_foreign_code(operator):
    markup = mark_safe("<marquee>hi</marquee>")
    done = echo.enqueue(markup)
    worker = HandWorker()
    worker.succeed(*worker.claim(), result=markup)
    dead = dead_letter(echo.using(key=markup), markup, error=ValueError(markup))
    echo.using(key=markup, delay=60).enqueue()
    store_events()
    listing = operator.open(DEAD_LETTERS)
    pages = [operator.open(url) for url in (RECORDS, job_url(done.id), job_url(dead.id))]
    pages += [listing, listing.press("Replay"), listing.press("Discard")]

    assert all(markup in page.text for page in pages)
    for page in [*pages, operator.open(QUEUES)]:
        for tag, attrs in page.tags:
            assert tag not in ("marquee", "style")
            assert not any(name == "style" or name.startswith("on") for name in attrs)
            if tag in ("script", "link"):
                assert (attrs.get("src") or attrs["href"]).startswith(("/static/", "/admin/"))
