import pytest
from django.db import connection

from django_delayq import get_queue
from django_delayq.admin import dead_letter_actions, paging
from django_delayq.broker import get_server
from tests.admin.browser import DEAD_LETTERS, QUEUES, RECORDS, job_url
from tests.project.tasks import cancel_unpaid, echo, explode, mark_mail
from tests.support.claiming import HandWorker, dead_letter, store_events


def bury_all():
    worker = HandWorker()
    while jobs := worker.claim(50):
        for job in jobs:
            worker.bury(job)


def many_dead_letters(count):
    jobs = echo.enqueue_many([(n,) for n in range(count)])
    bury_all()
    return jobs


def keyed_dead_letter():
    return dead_letter(cancel_unpaid.using(key=4711), 4711, error=KeyError("no stock"))


@pytest.fixture(params=["autocommit", "atomic requests"])
def in_each_request_mode(request, monkeypatch):
    atomic = request.param == "atomic requests"
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic)


@pytest.mark.parametrize("audit", ["all", "off"])
def test_a_dead_letter_is_listed_and_opens_without_a_record(operator, configure, audit):
    configure(AUDIT=audit)
    job = keyed_dead_letter()

    listing = operator.open(DEAD_LETTERS)
    page = operator.open(job_url(job.id))

    assert f"cancel_unpaid {job.id} Key 4711 order_id=4711 KeyError 'no stock' 1" in listing.text
    assert "Traceback (most recent call last)" in page.text
    assert "This job has no record." in page.text


def test_a_queue_lists_only_its_own_dead_letters(operator):
    default, mail = dead_letter(explode), dead_letter(mark_mail, "a")

    text = operator.open(DEAD_LETTERS, queue="mail").text

    assert mail.id in text
    assert default.id not in text
    assert "has no dead letters" in operator.open(DEAD_LETTERS, queue="orders").text


def test_paging_shows_each_dead_letter_once_while_earlier_ones_go(operator):
    jobs = many_dead_letters(230)
    seen, page = [], operator.open(DEAD_LETTERS)
    while page:
        assert len(page.ticks) <= paging.SIZE
        seen += page.ticks
        page.press("Replay").press("Yes, replay")
        page = page.next_page()

    assert sorted(tick.split(":")[0] for tick in seen) == [job.id for job in jobs]


def test_a_page_costs_the_same_however_many_dead_letters_there_are(operator, redis_server):
    def jobs_read():
        operator.open(DEAD_LETTERS)
        redis_server.client.config_resetstat()
        operator.open(DEAD_LETTERS)
        return redis_server.client.info("commandstats")["cmdstat_hget"]["calls"]

    many_dead_letters(200)
    few = jobs_read()
    many_dead_letters(800)

    assert jobs_read() == few


@pytest.mark.usefixtures("in_each_request_mode")
def test_a_row_s_button_replays_that_job_whatever_is_ticked(operator):
    first, second = many_dead_letters(2)
    page = operator.open(DEAD_LETTERS)

    confirmation = page.press("Replay", row=1, selected=page.ticks)
    assert (first.state, second.state) == ("dead", "dead")

    assert "Replayed 1 dead letter." in confirmation.press("Yes, replay").text
    assert (first.state, second.state) == ("ready", "dead")


def test_a_selection_is_replayed(operator):
    jobs = many_dead_letters(3)
    page = operator.open(DEAD_LETTERS)

    assert "Nothing was selected" in page.press("Replay selected").text
    confirmation = page.press("Replay selected", selected=page.ticks[1:])
    assert "Replayed 2 dead letters." in confirmation.press("Yes, replay").text
    assert [job.state for job in jobs] == ["ready", "ready", "dead"]


def test_a_replay_from_the_job_s_page_returns_there(operator):
    job = dead_letter(explode)

    page = operator.open(job_url(job.id)).press("Replay").press("Yes, replay")

    assert page.url == job_url(job.id)
    assert "Ready" in page.text
    assert "Replay" not in page.labels


def test_a_double_click_replays_once_even_if_the_job_dies_in_between(operator):
    job = dead_letter(explode)
    confirmation = operator.open(DEAD_LETTERS).press("Replay")

    confirmation.press("Yes, replay")
    assert "already been replayed" in confirmation.press("Yes, replay").text
    bury_all()
    assert "already been replayed" in confirmation.press("Yes, replay").text
    assert job.state == "dead"


def test_a_double_click_on_replay_all_replays_once(operator):
    many_dead_letters(130)
    confirmation = operator.open(DEAD_LETTERS).press("Replay all")

    assert "Replayed 130 dead letters." in confirmation.press("Yes, replay").text
    bury_all()
    assert "None of those dead letters is left." in confirmation.press("Yes, replay").text
    assert get_queue().stats().dead == 130


@pytest.mark.usefixtures("in_each_request_mode")
def test_a_replay_onto_a_taken_key_says_so(operator):
    job = keyed_dead_letter()
    cancel_unpaid.using(key=4711).enqueue(4711)

    text = operator.open(DEAD_LETTERS).press("Replay").press("Yes, replay").text

    assert f"Job {job.id} was not replayed" in text
    assert "now has its key “4711”" in text
    assert "Replayed" not in text
    assert job.state == "dead"


@pytest.mark.usefixtures("in_each_request_mode")
def test_discarding_waits_for_a_confirmation(operator):
    jobs = many_dead_letters(3)
    page = operator.open(DEAD_LETTERS)

    confirmation = page.press("Discard selected", selected=page.ticks[:2])
    assert jobs[2].id in confirmation.text
    assert get_queue().stats().dead == 3

    assert "Discarded 2 dead letters." in confirmation.press("Yes, discard").text
    assert [job.state for job in jobs] == ["dead", "discarded", "discarded"]


def test_discard_all_spares_other_queues_and_jobs_that_die_after_the_question(operator):
    many_dead_letters(120)
    elsewhere = dead_letter(mark_mail, "a")
    confirmation = operator.open(DEAD_LETTERS, queue="default").press("Discard all")
    later = dead_letter(explode)

    assert "Discard 120 dead letters" in confirmation.text
    assert "Discarded 120 dead letters." in confirmation.press("Yes, discard").text
    assert (elsewhere.state, later.state) == ("dead", "dead")


@pytest.mark.parametrize("verb", ["Replay", "Discard"])
def test_a_request_that_runs_out_of_time_offers_to_go_on(operator, monkeypatch, verb):
    monkeypatch.setattr(dead_letter_actions, "_SECONDS_FOR_ALL", 0)
    many_dead_letters(120)

    page = operator.open(DEAD_LETTERS).press(f"{verb} all").press(f"Yes, {verb.lower()}")
    assert f"{verb}ed 50 dead letters." in page.text
    assert get_queue().stats().dead == 70

    page = page.press("Yes, go on").press("Yes, go on")
    assert f"{verb}ed 20 dead letters." in page.text
    assert "There are no dead letters." in page.text


@pytest.mark.parametrize(
    ("planted", "shown"),
    [(b'{"broken": ', '{"broken":'), (b"\xff\xfe\x00", r"\xff\xfe\x00"), (None, "MalformedJob")],
    ids=["broken JSON", "invalid UTF-8", "an id with no job"],
)
def test_the_admin_opens_on_a_malformed_entry_and_discards_it(
    operator, redis_server, planted, shown
):
    job = echo.enqueue()
    jobs, token = get_server().key("default", "jobs"), job.id.split(".")[1]
    redis_server.client.hdel(jobs, token)
    if planted:
        redis_server.client.hset(jobs, token, planted)
    assert HandWorker().claim() == []
    store_events()

    assert operator.open(QUEUES).status == 200
    assert "<malformed>" in operator.open(RECORDS).text
    assert shown in operator.open(job_url(job.id)).text
    page = operator.open(DEAD_LETTERS)
    assert shown in page.text
    confirmation = page.press("Replay selected", selected=page.ticks)
    assert "cannot be replayed" in confirmation.press("Yes, replay").text
    assert "Discarded 1 dead letter." in page.press("Discard").press("Yes, discard").text
    assert get_queue().stats().dead == 0


def test_a_dead_letter_whose_job_has_vanished_can_be_discarded(operator, redis_server):
    dead_letter(explode)
    redis_server.client.delete(get_server().key("default", "jobs"))

    page = operator.open(DEAD_LETTERS).press("Discard").press("Yes, discard")

    assert "Discarded 1 dead letter." in page.text


def test_a_mistyped_address_or_form_changes_nothing(operator):
    job = dead_letter(explode)
    page = operator.open(DEAD_LETTERS)

    assert job.id in operator.open(DEAD_LETTERS, after="nonsense").text
    assert operator.open(DEAD_LETTERS, queue="no such").status == 404
    assert page.press("Replay", only="nonsense").status == 400
    assert page.press("Discard all", died_by="soon").status == 400
    assert job.state == "dead"
