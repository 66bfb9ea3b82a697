from datetime import timedelta

import pytest
from django.utils import timezone

from django_delayq import get_queue
from django_delayq.admin import paging
from django_delayq.admin.dead_letters import actions
from django_delayq.broker import get_server
from tests.admin.browser import DEAD_LETTERS, QUEUES, RECORDS, job_url
from tests.admin.scenery import bury_all, many_dead_letters
from tests.project.tasks import cancel_unpaid, echo, explode, mark_mail
from tests.support.claiming import HandWorker, dead_letter, store_events


def keyed_dead_letter():
    return dead_letter(cancel_unpaid.using(key=4711), 4711, error=KeyError("no stock"))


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

    question = operator.open(DEAD_LETTERS).press("Replay")
    text = question.press("Yes, replay").text

    assert "stays a dead letter if another has taken its key" in question.text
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
    monkeypatch.setattr(actions, "_SECONDS_FOR_ALL", 0)
    many_dead_letters(120)

    page = operator.open(DEAD_LETTERS).press(f"{verb} all").press(f"Yes, {verb.lower()}")
    assert f"{verb}ed 50 dead letters." in page.text
    assert get_queue().stats().dead == 70

    page = page.press("Yes, go on").press("Yes, go on")
    assert f"{verb}ed 20 dead letters." in page.text
    assert "There are no dead letters." in page.text


@pytest.mark.parametrize(
    ("planted", "shown"),
    [(b'{"broken": ', '{"broken":'), (b"\xff\xfe\x00", r"\xff\xfe\x00")],
    ids=["broken JSON", "invalid UTF-8"],
)
def test_the_admin_opens_on_a_malformed_entry_and_discards_it(
    operator, redis_server, planted, shown
):
    job = echo.enqueue()
    jobs, token = get_server().key("default", "jobs"), job.id.split(".")[1]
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
    job = dead_letter(explode)
    redis_server.client.hdel(get_server().key("default", "jobs"), job.id.split(".")[1])

    page = operator.open(DEAD_LETTERS, source="redis").press("Discard").press("Yes, discard")

    assert "Discarded 1 dead letter." in page.text
    assert get_queue().stats().dead == 0


def test_a_mistyped_address_or_form_changes_nothing(operator):
    job = dead_letter(explode)
    page = operator.open(DEAD_LETTERS)

    assert job.id in operator.open(DEAD_LETTERS, after="nonsense").text
    assert operator.open(DEAD_LETTERS, queue="no such").status == 404
    assert page.press("Replay", only="nonsense").status == 400
    assert page.press("Discard all", died_by="soon").status == 400
    assert job.state == "dead"


@pytest.fixture
def groups(operator):
    return {
        "timeouts": many_dead_letters(3, error=TimeoutError("gateway asleep")),
        "refusals": many_dead_letters(2, error=ConnectionError("refused")),
        "mail": many_dead_letters(1, mark_mail, TimeoutError("server asleep")),
    }


def states(groups):
    return {name: {job.state.value for job in jobs} for name, jobs in groups.items()}


def test_dead_letters_are_grouped_by_task_and_exception_the_largest_first(operator, groups):
    page = operator.open(DEAD_LETTERS)
    rows = [f"3 {echo.name} TimeoutError", f"2 {echo.name} Conn", f"1 {mark_mail.name} Timeout"]
    everything = [job for jobs in groups.values() for job in jobs]

    assert sorted(rows, key=page.text.index) == rows
    assert set(page.follow(echo.name).shows(everything)) == set(groups["timeouts"])


@pytest.mark.parametrize("audit", ["all", "off"])
def test_a_group_is_replayed_or_discarded_as_a_whole(operator, groups, configure, audit):
    configure(AUDIT=audit)
    page = operator.open(DEAD_LETTERS)

    question = page.press("Replay group")
    assert "Replay 3 dead letters?" in question.text
    question.press("Yes, replay")
    page.press("Discard group", row=2).press("Yes, discard")

    assert states(groups) == {"timeouts": {"ready"}, "refusals": {"dead"}, "mail": {"discarded"}}


def test_all_that_match_a_search_are_replayed_in_every_queue(operator, groups):
    question = operator.open(DEAD_LETTERS, q="ASLEEP").press("Replay all that match")

    assert "Replay 4 dead letters?" in question.text
    assert "No dead letter matches." in question.press("Yes, replay").text
    assert states(groups) == {"timeouts": {"ready"}, "refusals": {"dead"}, "mail": {"ready"}}


def test_a_dead_letter_is_found_by_key_id_argument_or_error(operator):
    keyed = keyed_dead_letter()
    other = dead_letter(echo, {"to": "Zoë@example.com", "city": "北京"}, error=OSError("disk full"))

    def found(text):
        return operator.open(DEAD_LETTERS, q=text).shows([keyed, other])

    for text in ("4711", "#4711", keyed.id, "no stock", "keyerror", "order_id=4711", "unpaid 4711"):
        assert found(text) == [keyed], text
    for text in ("zoë@example", "ZOË", "北京", '"disk full"'):
        assert found(text) == [other], text
    assert found('"full disk"') == found("4711 disk") == found("%") == []


def test_a_search_that_runs_out_of_time_offers_to_go_on(operator, monkeypatch):
    monkeypatch.setattr(paging, "SECONDS", 0)
    wanted = dead_letter(echo, "needle")
    many_dead_letters(3, error=ValueError("needless"))

    page = operator.open(DEAD_LETTERS, q="'needle'\"")
    pages = [page]
    while page := page.next_page():
        pages.append(page)

    assert "there may be more" in pages[0].text
    assert [job for page in pages for job in page.shows([wanted])] == [wanted]


def test_a_form_for_one_queue_s_address_names_a_dead_letter_by_its_token(operator):
    job = dead_letter(explode)
    tick = operator.open(DEAD_LETTERS).ticks[0].removeprefix("default.")

    operator.post_with_token(f"{DEAD_LETTERS}default/replay/", {"selected": tick})

    assert job.state == "ready"


def test_a_replay_that_could_only_expire_is_refused(operator, clock):
    too_late = dead_letter(explode.using(expires=timezone.now() + timedelta(minutes=1)))
    counts_anew = dead_letter(explode.using(expires=60))
    clock.advance(120)

    text = operator.open(DEAD_LETTERS).press("Replay all").press("Yes, replay").text

    assert "1 job was not replayed, because its expiry time has passed" in text
    assert (too_late.state, counts_anew.state) == ("dead", "ready")


@pytest.mark.parametrize(
    ("extras", "payload"),
    [
        ("", "[" * 100_000),
        ("", '[[{"$bytes":5},{"$dict":[[[1],2]]}],{"$tuple":5},{"after":5}]'),
        ('{"progress":"[1,2,3]"}', "[[]]"),
        ('{"expires":-2e14,"about":"a:b:c"}', "[[]]"),
    ],
    ids=["deep", "tags", "progress", "extras"],
)
def test_a_job_with_senseless_parts_can_be_seen_and_discarded(
    operator, redis_server, extras, payload
):
    job = dead_letter(explode)
    key, token = get_server().key("default", "jobs"), job.id.split(".")[1]
    head, _, outcome, _ = redis_server.client.hget(key, token).decode().split("\n")
    redis_server.client.hset(key, token, "\n".join([head, extras, outcome, payload]))

    page = operator.open(job_url(job.id)).press("Discard").press("Yes, discard")

    assert "Discarded 1 dead letter." in page.text
