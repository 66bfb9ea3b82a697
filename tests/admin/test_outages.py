import pytest
from django.db import OperationalError, connection, connections, transaction

from tests.admin.backoffice import object_url
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, RECORDS, SCHEDULES, SECTIONS, job_url
from tests.admin.scenery import tick_once
from tests.db.helpers import Mishaps, delayq, relay_all
from tests.project.models import Effect
from tests.project.tasks import echo, explode
from tests.support.claiming import dead_letter, store_events

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.usefixtures("backoffice", "nightly")
def test_with_redis_down_pages_say_so_and_records_still_open(operator, own_redis):
    server = own_redis()
    effect = Effect.objects.create()
    recorded = dead_letter(explode.using(about=effect), "kept in the record")
    store_events()
    unrecorded = echo.using(delay=600).enqueue()
    letters = operator.open(DEAD_LETTERS)
    presses = [
        *((letters, button) for button in ("Replay", "Discard", "Replay all", "Replay group")),
        (operator.open(QUEUES), "Pause"),
        (operator.open(JOBS).follow("Run now"), "Yes, run it now"),
        (operator.open(SCHEDULES).follow("Run now"), "Yes, run it now"),
    ]
    server.stop()

    live = set(SECTIONS) - {RECORDS}
    for url in (*live, job_url(recorded.id), job_url(unrecorded.id), object_url(effect)):
        page = operator.open(url)
        assert page.status == 200
        assert "Redis is unavailable" in page.text
        assert "cannot be reached" in page.text
        assert "Replay" not in page.labels
    assert "kept in the record" in operator.open(job_url(recorded.id)).text
    assert recorded.id in operator.open(RECORDS).text
    assert recorded.id in operator.open(object_url(effect)).text
    for page, button in presses:
        assert "The action was not completed." in page.press(button).text, button


def test_with_redis_down_the_overview_counts_what_waits_in_the_outbox(operator, own_redis):
    own_redis().stop()
    with transaction.atomic():
        echo.enqueue()

    assert "The outbox holds 1 operation that Redis may lack." in operator.open(QUEUES).text


@pytest.mark.usefixtures("nightly")
@pytest.mark.parametrize("mishap", [Mishaps.go_down, Mishaps.fill_up])
def test_a_redis_that_refuses_writes_can_still_be_looked_at(operator, own_redis, mishap):
    server = own_redis()
    job = dead_letter(explode)
    mishap(Mishaps(server.client))

    for url in (*SECTIONS, job_url(job.id)):
        assert "Redis is unavailable" not in operator.open(url).text, url


def test_a_cancel_that_redis_refuses_waits_in_the_outbox(operator, own_redis):
    redis = Mishaps(own_redis().client)
    job = echo.using(delay=600).enqueue()
    question = operator.open(JOBS).follow("Cancel")

    with redis.down():
        assert "The change is saved" in question.press("Yes, cancel it").text
    relay_all()

    assert job.state == "cancelled"


def test_the_page_of_a_job_that_redis_has_lost_names_the_cure(operator, redis_server):
    job = echo.using(delay=600).enqueue()
    store_events()
    redis_server.client.flushall()

    page = operator.open(job_url(job.id))
    assert "start a worker, which restores them" in page.text
    assert "Cancel" not in page.labels

    delayq("restore")
    page = operator.open(job_url(job.id))
    assert "has lost data" not in page.text
    assert "Cancel" in page.labels


@pytest.mark.usefixtures("backoffice", "records_on_postgres")
def test_with_the_records_down_pages_say_so_and_show_what_redis_knows(operator, nightly):
    def fail(*query):
        raise OperationalError("the server is down")

    effect = Effect.objects.create()
    job = dead_letter(explode.using(about=effect))
    tick_once(nightly)

    with connections["postgres"].execute_wrapper(fail):
        for url in (QUEUES, RECORDS, SCHEDULES, job_url(job.id), object_url(effect)):
            text = operator.open(url).text
            assert "cannot be read" in text, url
            assert "OperationalError: the server is down" in text
        for url in (DEAD_LETTERS, job_url(job.id), object_url(effect)):
            assert "Replay" in operator.open(url).labels


@pytest.mark.usefixtures("backoffice")
def test_a_project_without_audit_or_outbox_needs_no_tables(operator, configure, nightly):
    def without_tables(execute, sql, *rest):
        return execute(sql.replace('"django_delayq_', '"django_delayq_absent_'), *rest)

    configure(AUDIT="off", OUTBOX=False)
    effect = Effect.objects.create()
    job = dead_letter(explode.using(about=effect))
    tick_once(nightly)

    with connection.execute_wrapper(without_tables):
        for url in (DEAD_LETTERS, job_url(job.id), object_url(effect)):
            page = operator.open(url)
            assert "Replay" in page.labels
            assert "cannot be read" not in page.text, url
        assert {operator.open(url).status for url in SECTIONS} == {200}
