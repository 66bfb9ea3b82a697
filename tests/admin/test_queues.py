from django_delayq import get_queue
from tests.admin.browser import DEAD_LETTERS, QUEUES, RECORDS, job_url
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events


def test_the_index_lists_every_page(operator):
    links = {attrs.get("href") for _, attrs in operator.open("/admin/").tags}
    assert {QUEUES, DEAD_LETTERS, RECORDS} <= links


def test_each_queue_shows_its_depth_in_each_state(operator):
    dead_letter(explode)
    echo.enqueue_many([(n,) for n in range(5)])
    HandWorker().claim(2)
    cancel_unpaid.enqueue(1)

    text = operator.open(QUEUES).text

    assert "Scheduled Waiting Ready Running Dead Lag" in text
    assert "default 0 0 3 2 1" in text
    assert "orders 1 0 0 0 0" in text
    assert "dropped" not in text


def test_dropped_audit_events_are_a_warning_with_the_fix(operator, configure):
    configure(AUDIT_BACKLOG=2)
    echo.enqueue_many([(n,) for n in range(5)])

    text = operator.open(QUEUES).text

    assert "has dropped 3 audit events" in text
    assert "AUDIT_BACKLOG" in text


def test_with_redis_down_pages_say_so_and_records_still_open(operator, own_redis):
    server = own_redis()
    recorded = dead_letter(explode, "kept in the record")
    store_events()
    unrecorded = echo.enqueue()
    listing = operator.open(DEAD_LETTERS)
    server.stop()

    for url in (QUEUES, DEAD_LETTERS, job_url(recorded.id), job_url(unrecorded.id)):
        page = operator.open(url)
        assert page.status == 200
        assert "cannot be reached" in page.text
        assert "Replay" not in page.labels
    assert "kept in the record" in operator.open(job_url(recorded.id)).text
    assert recorded.id in operator.open(RECORDS).text
    for button in ("Replay", "Discard", "Replay all"):
        assert "The action was not completed." in listing.press(button).text


def test_a_paused_queue_and_its_waiting_jobs_show(operator):
    echo.using(after=echo.enqueue()).enqueue()
    get_queue().pause()

    assert "default Paused 0 1 1 0 0" in operator.open(QUEUES).text
