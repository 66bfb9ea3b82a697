import pytest

from django_delayq.models import JobRecord
from tests.admin.browser import DEAD_LETTERS, QUEUES, RECORDS, Browser, job_url
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events

REPLAY, DISCARD = f"{DEAD_LETTERS}default/replay/", f"{DEAD_LETTERS}default/discard/"
EVERYTHING = {"died_by": "9" * 14}


@pytest.fixture
def job(staff):
    job = dead_letter(echo, "private argument", error=ValueError("private message"))
    store_events()
    return job


@pytest.mark.parametrize("held", [(), ("view_payload", "replay_job", "discard_job")])
def test_staff_who_may_not_view_records_see_and_change_nothing(staff, job, held):
    browser = staff(*held)

    assert "Job queues" not in browser.open("/admin/").text
    for url in (QUEUES, DEAD_LETTERS, RECORDS, job_url(job.id)):
        assert browser.open(url).status == 403
    for url in (REPLAY, DISCARD):
        assert browser.post_with_token(url, EVERYTHING).status == 403
    assert job.state == "dead"


def test_a_visitor_is_sent_to_the_login(client, job):
    for url in (QUEUES, DEAD_LETTERS, RECORDS, job_url(job.id), REPLAY):
        assert client.get(url).url.startswith("/admin/login/")


def test_without_view_payload_only_the_error_s_class_shows(staff, job):
    done = echo.enqueue()
    worker = HandWorker()
    worker.succeed(*worker.claim(), result="private result")
    store_events()
    browser = staff("view_jobrecord", "discard_job")
    pages = [browser.open(url) for url in (DEAD_LETTERS, RECORDS, job_url(job.id))]

    for page in [*pages, pages[0].press("Discard")]:
        assert "ValueError" in page.text
        assert "private" not in page.text
        assert "Traceback" not in page.text
    assert "private" not in browser.open(job_url(done.id)).text


def test_without_view_payload_hidden_text_cannot_be_searched_for(staff, job):
    browser = staff("view_jobrecord")

    assert job.id not in browser.open(RECORDS, q="private").text
    for field in ("payload", "result", "error", "traceback", "events__error"):
        assert browser.open(RECORDS, **{f"{field}__contains": "private"}).status == 400


@pytest.mark.parametrize(
    ("held", "offered", "forbidden"),
    [("replay_job", "Replay", DISCARD), ("discard_job", "Discard", REPLAY)],
)
def test_replaying_and_discarding_are_separate_permissions(staff, job, held, offered, forbidden):
    browser = staff("view_jobrecord", held)

    for url in (DEAD_LETTERS, job_url(job.id)):
        assert browser.open(url).labels & {"Replay", "Discard"} == {offered}
    assert browser.post_with_token(forbidden, EVERYTHING).status == 403
    assert job.state == "dead"


@pytest.mark.parametrize("url", [REPLAY, DISCARD])
def test_a_change_needs_a_post_with_the_csrf_token(operator, job, url):
    assert operator.open(url, **EVERYTHING).status == 405
    assert operator.post(url, EVERYTHING).status == 403
    assert job.state == "dead"


def test_not_even_a_superuser_can_edit_or_delete_a_record(job, admin_user):
    browser = Browser(admin_user)

    browser.post_with_token(job_url(job.id), {"task": "other"})
    browser.post_with_token(f"{RECORDS}{job.id}/delete/", {"post": "yes"})
    browser.post_with_token(
        RECORDS, {"action": "delete_selected", "_selected_action": job.id, "post": "yes"}
    )

    assert JobRecord.objects.get().task == echo.name
