"""A job's page says why it has not started, and calls its worker what every other place does."""

import re
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_delayq import get_queue, get_workers
from django_delayq.broker import get_server
from tests.admin.browser import JOBS, QUEUES, WORKERS, job_url
from tests.admin.scenery import heartbeat
from tests.db.helpers import delayq, hour
from tests.project.tasks import echo
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import HandWorker, dead_letter, declare_task, store_events
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries


def shown_sentence(job):
    return re.search(r"^Why +(.+)$", delayq("show", job.id), re.MULTILINE)[1]


def refreshes(page):
    return any(attrs.get("data-seconds") for _, attrs in page.tags)


def links_to_card(page, name):
    return (name, f"{WORKERS}#worker-{name}") in page.links


def test_everyone_reads_the_sentence_of_show_and_gets_a_step_that_they_can_take(operator, staff):
    job = echo.using(at=hour(1)).enqueue()
    get_queue().pause()

    own = operator.open(job_url(job.id))
    support = staff("view_jobrecord").open(job_url(job.id))

    assert "the queue “default” is paused" in shown_sentence(job)
    assert shown_sentence(job) in own.text
    assert shown_sentence(job) in support.text
    assert ("Resume the queue “default”", QUEUES) in own.links
    assert "Ask someone who may pause and resume queues to resume the queue" in support.text
    assert "administrator to start a worker: manage.py runqueue --queues default" in support.text
    assert not any("Resume" in label for label in support.labels)


def test_the_step_for_a_dead_prerequisite_leads_to_its_replay_button(operator):
    dead = dead_letter(echo)
    job = echo.using(after=dead).enqueue()

    page = operator.open(job_url(job.id)).follow(f"Replay the dead letter {dead.id}")

    assert (page.url, "Replay" in page.labels) == (job_url(dead.id), True)


def test_the_page_refreshes_for_as_long_as_it_has_a_sentence(operator):
    dead, timer = dead_letter(echo), echo.using(at=hour(1)).enqueue()
    waiting = echo.using(after=timer).enqueue()
    assert all(refreshes(operator.open(job_url(job.id))) for job in (dead, timer, waiting))

    timer.cancel()
    store_events()
    page = operator.open(job_url(timer.id))
    assert not refreshes(page)
    assert "It has not started" not in page.text


def test_a_group_stays_text_in_the_sentence(operator, scratch_registry):
    task = declare_task(concurrency=1).using(group="<b>%(n)s")
    _, held = task.enqueue_many([()] * 2)
    HandWorker().claim()

    assert "its group “<b>%(n)s” is at its concurrency" in operator.open(job_url(held.id)).text


@pytest.mark.parametrize(
    ("due", "extras", "overrides"),
    [
        (9 * 10**14, "", "{}"),
        (1, '{"expires":9e14}', "{}"),
        (1, '{"expires":-2e14}', "{}"),
        (1, '{"expires":"soon"}', "{}"),
        (1, '{"waits":1}', '{"after":[5,null,"a.b"]}'),
        (1, '{"waits":1}', '{"after":{},"condition":[1]}'),
        (1, '{"waits":1}', '{"handler_queue":[5]}'),
        (1, '{"waits":1}', '{"handler_queue":"{no name}"}'),
    ],
)
@pytest.mark.parametrize("is_dead", [False, True])
def test_no_stored_value_breaks_the_page_or_show(
    operator, redis_server, is_dead, due, extras, overrides
):
    job = dead_letter(echo) if is_dead else echo.using(delay=60).enqueue()
    key, token = get_server().key("default", "jobs"), job.id.split(".")[1]
    head, _, outcome, _ = redis_server.client.hget(key, token).decode().split("\n")
    code, version, _, rest = head.split(" ", 3)
    lines = [f"{code} {version} {due} {rest}", extras, outcome, f"[[],{{}},{overrides}]"]
    redis_server.client.hset(key, token, "\n".join(lines))

    assert shown_sentence(job) in operator.open(job_url(job.id)).text


def test_without_redis_both_places_say_that_the_cause_is_not_known(operator, own_redis):
    server, output = own_redis(), StringIO()
    job = echo.using(at=hour(1)).enqueue()
    store_events()
    server.close()

    with pytest.raises(CommandError):
        call_command("delayq", "show", job.id, stdout=output)

    sentence = (
        "Redis is unavailable, so whether it has started, or what it waits for, is not known."
    )
    assert sentence in output.getvalue()
    assert sentence in operator.open(job_url(job.id)).text


def test_a_worker_has_one_name_everywhere_even_after_it_has_gone(operator, manage, journal):
    job = wait_at_gate.enqueue("end")
    process = manage("runqueue", "--queues", "default")
    wait_for_entries(journal, "began", 1)
    [worker] = wait_for(get_workers)
    name = worker.name

    assert f"worker   {name}\n" in process.output
    assert links_to_card(operator.open(job_url(job.id)), name)
    assert links_to_card(operator.open(JOBS, state="running"), name)
    assert f"worker-{name}" in [attrs.get("id") for _, attrs in operator.open(WORKERS).tags]
    assert f"The worker {name} has claimed it" in shown_sentence(job)

    open_gate("end")
    wait_for(lambda: job.state == "succeeded")
    assert process.stop() == 0
    store_events()
    page = operator.open(job_url(job.id))
    assert f"attempt 1 on {name} " in f"{page.text} "
    assert not links_to_card(page, name)
    assert f"attempt 1 on {name}, " in delayq("show", job.id)


def test_a_process_of_the_first_release_goes_by_its_workers_name_while_that_is_listed(operator):
    job, process = echo.enqueue(), HandWorker()
    process.claim()
    store_events()
    assert f"attempt 1 on {process.owner}" in operator.open(job_url(job.id)).text

    heartbeat("web:7:aa", owners=(process.owner,))

    page = operator.open(job_url(job.id))
    assert links_to_card(page, "web:7:aa")
    assert process.owner not in page.text + delayq("show", job.id)
