from itertools import chain

import pytest

from django_delayq import get_queue
from django_delayq.models import JobRecord
from tests.admin.browser import (
    DEAD_LETTERS,
    JOBS,
    QUEUES,
    RECORDS,
    SCHEDULES,
    SECTIONS,
    Browser,
    job_url,
)
from tests.project.tasks import echo
from tests.support.claiming import dead_letter, store_events

REPLAY, DISCARD = f"{DEAD_LETTERS}default/replay/", f"{DEAD_LETTERS}default/discard/"
EVERYTHING = {"died_by": "9" * 14}
RIGHTS = ("replay_job", "discard_job", "pause_queue")


@pytest.fixture
def job(staff):
    job = dead_letter(echo, "private argument", error=ValueError("private message"))
    store_events()
    return job


@pytest.fixture
def changes(job, nightly):
    """Every address that changes something, by the permission that it takes."""
    timer = f"{JOBS}{echo.using(delay=600).enqueue().id}"
    return {
        "replay_job": [
            REPLAY,
            f"{DEAD_LETTERS}replay/",
            f"{SCHEDULES}run/",
            f"{timer}/run/",
            f"{timer}/reschedule/",
        ],
        "discard_job": [DISCARD, f"{DEAD_LETTERS}discard/", f"{timer}/cancel/"],
        "pause_queue": [f"{QUEUES}default/pause/", f"{QUEUES}default/resume/"],
    }


def nothing_has_changed():
    stats = get_queue().stats()
    return (stats.scheduled, stats.ready, stats.dead, stats.paused) == (1, 0, 1, False)


@pytest.mark.parametrize("held", [(), ("view_payload", *RIGHTS)])
def test_staff_who_may_not_view_records_see_and_change_nothing(staff, job, changes, held):
    browser = staff(*held)

    assert "Job queues" not in browser.open("/admin/").text
    for url in (*SECTIONS, job_url(job.id)):
        assert browser.open(url).status == 403
    for url in chain(*changes.values()):
        assert browser.open(url).status == browser.post_with_token(url, EVERYTHING).status == 403
    assert nothing_has_changed()


def test_a_visitor_is_sent_to_the_login(client, job):
    for url in (*SECTIONS, job_url(job.id), REPLAY):
        assert client.get(url).url.startswith("/admin/login/")


def test_without_view_payload_hidden_text_cannot_be_searched_for(staff, job):
    browser = staff("view_jobrecord")

    assert job.id not in browser.open(RECORDS, q="private").text
    for field in ("payload", "result", "error", "traceback", "events__error"):
        assert browser.open(RECORDS, **{f"{field}__contains": "private"}).status == 400


@pytest.mark.parametrize(
    ("held", "offered"),
    [
        ("view_payload", set()),
        ("replay_job", {"Replay", "Run now", "Reschedule"}),
        ("discard_job", {"Discard", "Cancel"}),
        ("pause_queue", {"Pause"}),
    ],
)
def test_each_permission_offers_and_allows_only_its_own_changes(staff, job, changes, held, offered):
    browser = staff("view_jobrecord", held)

    labels = {label for url in (*SECTIONS, job_url(job.id)) for label in browser.open(url).labels}
    assert labels & {"Replay", "Run now", "Reschedule", "Discard", "Cancel", "Pause"} == offered
    allowed = changes.pop(held, [])
    for url in chain(*changes.values()):
        assert browser.post_with_token(url, EVERYTHING).status == 403
    assert nothing_has_changed()
    for url in allowed:
        assert browser.post_with_token(url, EVERYTHING).status == 200


def test_a_change_needs_a_post_with_the_csrf_token(operator, changes):
    fields = EVERYTHING | {"version": 0, "minutes": 0, "confirmed": 1}

    for url in chain(*changes.values()):
        assert operator.open(url, **fields).status == 200
        assert operator.post(url, fields).status == 403
    assert nothing_has_changed()


def test_not_even_a_superuser_can_edit_or_delete_a_record(job, admin_user):
    browser = Browser(admin_user)

    browser.post_with_token(job_url(job.id), {"task": "other"})
    browser.post_with_token(f"{RECORDS}{job.id}/delete/", {"post": "yes"})
    browser.post_with_token(
        RECORDS, {"action": "delete_selected", "_selected_action": job.id, "post": "yes"}
    )

    assert JobRecord.objects.get().task == echo.name
