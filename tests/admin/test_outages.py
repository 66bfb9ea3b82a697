import pytest
from django.db import transaction

from tests.admin.backoffice import object_url
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, RECORDS, SCHEDULES, SECTIONS, job_url
from tests.outbox.helpers import Mishaps, relay_all
from tests.project.models import Effect
from tests.project.tasks import echo, explode
from tests.support.claiming import dead_letter, store_events

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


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
        (operator.open(SCHEDULES).press("Run now"), "Yes, run it now"),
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

    assert "About 1 operation waits in the outbox. Nothing is lost" in operator.open(QUEUES).text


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
