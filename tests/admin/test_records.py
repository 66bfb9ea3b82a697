from decimal import Decimal

import pytest
from django.utils import timezone

from django_delayq.admin import paging
from django_delayq.models import JobRecord
from tests.admin.browser import RECORDS, job_url
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = pytest.mark.django_db(transaction=True)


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


@pytest.mark.usefixtures("records_on_each_database")
def test_records_come_page_by_page_the_latest_first_also_within_one_instant(operator, monkeypatch):
    monkeypatch.setattr(paging, "SIZE", 3)
    jobs = echo.enqueue_many([(n,) for n in range(7)])
    explode.enqueue()
    store_events()

    seen, page = [], operator.open(RECORDS, task=echo.name)
    while page:
        seen.append(page.shows(jobs))
        page = page.next_page()

    assert seen == [jobs[:3:-1], jobs[3:0:-1], jobs[:1]]


def test_days_are_those_of_the_user_s_time_zone(operator):
    jobs = [echo.enqueue() for _ in range(4)]
    store_events()
    for job, moment in zip(jobs, ["01 15:59", "01 16:00", "03 15:59", "03 16:00"], strict=True):
        JobRecord.objects.filter(pk=job.id).update(enqueued_at=f"2030-01-{moment}Z")

    with timezone.override("Asia/Shanghai"):
        page = operator.open(RECORDS, **{"from": "2030-01-02", "to": "2030-01-03"})

    assert page.shows(jobs) == [jobs[2], jobs[1]]
    assert "2030-01-02 00:00:00" in page.text


@pytest.mark.parametrize(
    "query",
    [{"after": "nonsense"}, {"after": "2030-01-01 x"}, {"q": "\x00"}],
    ids=str,
)
def test_a_mistyped_address_leads_back_to_the_list(operator, query):
    job = echo.enqueue()
    store_events()

    assert operator.open(RECORDS, **query).shows([job]) == [job]


@pytest.mark.parametrize(("audit", "note"), [("failures", "Only jobs"), ("off", "is off")])
def test_the_list_says_what_is_not_recorded(operator, configure, audit, note):
    configure(AUDIT=audit)
    assert note in operator.open(RECORDS).text


SENSELESS = """
    key=%00 about=%00 state=%00 q=%00 key__regex=( key__in=a,%00 enqueued_at__year=0 o=9.x p=9
    enqueued_at__gte=0001-01-01T00:00%2B14:00 enqueued_at__lt=9999-12-31T23:59-14:00
    enqueued_at__gte=x from=x from=0001-01-01 to=9999-12-31 after=x after=1970-01-01T00:00%2B23:00+x
"""


@pytest.mark.usefixtures("records_on_each_database")
def test_no_senseless_address_breaks_the_list(operator):
    dead_letter(explode)
    store_events()

    for query in SENSELESS.split():
        page = operator.open(f"{RECORDS}?{query}")
        assert page.status in (200, 400), query
        assert "cannot be read" not in page.text, query
