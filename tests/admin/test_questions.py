"""Every question is a page with a URL of its own, which can be opened again at any time."""

import pytest

from django_delayq import get_queue
from django_delayq.admin.dead_letters import actions
from django_delayq.core import registry
from tests.admin.backoffice import ROOT, EffectAdmin
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES
from tests.admin.scenery import bury_all, heartbeat, many_dead_letters
from tests.project.models import Effect
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import declare_task

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("which", ["", " selected", " group", " all"])
def test_a_question_opens_again_until_it_is_answered_and_then_says_so(operator, which):
    [job] = many_dead_letters(1)
    letters = operator.open(DEAD_LETTERS)
    url = letters.press(f"Replay{which}", selected=letters.ticks).url

    assert "csrf" not in url
    assert "Replayed 1 dead letter." in operator.open(url).press("Yes, replay").text
    bury_all()
    page = operator.open(url)
    assert (page.url, job.state) == (DEAD_LETTERS, "dead")
    assert "They have been replayed or discarded." in page.text


def test_a_full_page_of_ticks_fits_in_a_short_url(operator):
    jobs = many_dead_letters(25) + many_dead_letters(25, mark_mail)
    letters = operator.open(DEAD_LETTERS)

    url = letters.press("Discard selected", selected=letters.ticks).url

    assert len(url) < 1500
    assert len(operator.open(url).shows(jobs)) == 50


def test_the_offer_to_go_on_opens_again(operator, monkeypatch):
    monkeypatch.setattr(actions, "_SECONDS_FOR_ALL", 0)
    many_dead_letters(70)
    url = operator.open(DEAD_LETTERS).press("Discard all").press("Yes, discard").url

    question = operator.open(url)

    assert get_queue().stats().dead == 20
    assert "Discarded 20 dead letters." in question.press("Yes, go on").text
    assert "None of those dead letters is left." in operator.open(url).text


@pytest.mark.parametrize(
    ("link", "button", "said"),
    [
        ("Run now", "Yes, run it now", "The job is due already"),
        ("Reschedule", "Reschedule", "The job has changed since this page was first opened"),
        ("Cancel", "Yes, cancel it", "nothing more was done. Its state: Cancelled."),
    ],
)
def test_a_job_s_question_says_when_it_has_been_answered(operator, link, button, said):
    echo.using(delay=600).enqueue()
    question = operator.open(JOBS).follow(link)
    assert said not in operator.open(question.url).text

    question.press(button, minutes="5")

    assert said in operator.open(question.url).text


@pytest.mark.parametrize(
    ("url", "said", "listing"),
    [
        (f"{QUEUES}default/pause/", "“default” was not paused.", QUEUES),
        (f"{QUEUES}default/resume/", "“default” is not paused.", QUEUES),
        (f"{DEAD_LETTERS}replay/", "Nothing was replayed or discarded.", DEAD_LETTERS),
        (f"{DEAD_LETTERS}discard/", "Nothing was replayed or discarded.", DEAD_LETTERS),
    ],
)
def test_opening_a_button_s_url_leads_to_the_list_and_changes_nothing(operator, url, said, listing):
    many_dead_letters(1)

    page = operator.open(url)

    assert page.url == listing
    assert said in page.text
    assert (get_queue().stats().dead, get_queue().stats().paused) == (1, False)


def test_no_start_is_promised_while_every_worker_is_held_up(operator):
    echo.using(delay=600).enqueue()
    heartbeat(stall="It waits for the database.")

    question = operator.open(JOBS).follow("Run now")

    assert "as soon as a worker is free" not in question.text
    for page in (question, question.press("Yes, run it now")):
        assert "Every worker of the queue “default” is held up." in page.text


def test_no_worker_is_advised_for_a_queue_that_runqueue_would_refuse(operator, scratch_registry):
    declare_task("retired", queue="old").using(delay=600).enqueue()
    registry._queues.discard("old")

    question = operator.open(JOBS, queue="old").follow("Run now")

    assert "to name the queue in this setting" in question.text
    assert "runqueue" not in question.text


def test_a_time_ahead_in_the_url_does_not_cover_later_deaths(operator, clock):
    many_dead_letters(2)
    question = operator.open(f"{DEAD_LETTERS}discard/", died_by="9" * 14)
    clock.advance(1)
    [later] = many_dead_letters(1)

    assert "Discarded 2 dead letters." in question.press("Yes, discard").text
    assert later.state == "dead"


def test_an_answer_never_changes_more_dead_letters_than_its_question_counted(
    operator, backoffice, monkeypatch
):
    monkeypatch.setattr(EffectAdmin, "search_fields", ["label"])
    effects = [Effect.objects.create(label=label) for label in ("red hat", "blue hat")]
    for effect in effects:
        many_dead_letters(1, echo.using(about=effect))
    letters = operator.open(DEAD_LETTERS.replace("/admin/", ROOT), q="red hat")
    question = letters.press("Discard all that match")
    assert "Discard 1 dead letter?" in question.text
    Effect.objects.update(label="red hat")

    question = question.press("Yes, discard")

    assert get_queue().stats().dead == 2
    assert "More dead letters match than the question counted" in question.text
    assert "Discard 2 dead letters?" in question.text
    assert "Discarded 2 dead letters." in question.press("Yes, discard").text
