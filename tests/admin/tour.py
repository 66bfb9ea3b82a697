"""Fills the queues with a little of everything, and opens every page that shows any of it."""

from urllib.parse import urlencode

from django_delayq import Progress
from django_delayq.broker import get_store
from django_delayq.core.job import Report
from django_delayq.db.workflows import step_jobs
from tests.admin.backoffice import object_url
from tests.admin.browser import (
    ADD_SCHEDULE,
    DEAD_LETTERS,
    JOBS,
    RECORDS,
    SCHEDULE_ROWS,
    SECTIONS,
    job_url,
    schedule_url,
)
from tests.admin.scenery import count_attempts, declare_workflow, heartbeat, run_due_jobs
from tests.db.helpers import unsent
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events


def set_the_scene(task=echo, arguments=("text",), key="key", echoed="text"):
    """`echoed` is what jobs return, raise and report. Returns the addresses of the pages."""
    of_runs = _start_runs(task, arguments, key)
    effect = Effect.objects.create(label="an order")
    task, worker = task.using(about=effect), HandWorker()
    done = task.enqueue(*arguments)
    worker.succeed(*worker.claim(), result=echoed)
    dead = dead_letter(task.using(key=key), *arguments, error=ValueError(echoed))
    running = task.enqueue(*arguments)
    get_store("default").save_progress([Report(*worker.claim(), Progress(1, 2, echoed))])
    timer = task.using(key=key, delay=600).enqueue(*arguments)
    waiting = task.using(after=timer).enqueue(*arguments)
    ready = task.enqueue(*arguments)
    store_events()
    with unsent():
        pending = task.enqueue(*arguments)
    row = task.using(key=key, cron="0 8 * * *", timezone="Asia/Tokyo").repeat(*arguments)
    heartbeat(owners=(worker.owner,))
    count_attempts(task, succeeded=1, failed=1, dead=1)
    return [
        *SECTIONS,
        *(f"{JOBS}?state={state}" for state in ("waiting", "ready", "running", "pending")),
        *(job_url(job.id) for job in (done, dead, running, timer, waiting, ready, pending)),
        *(f"{JOBS}{timer.id}/{verb}/" for verb in ("run", "reschedule", "cancel")),
        f"{JOBS}{timer.id}/reschedule/?check=1&at=2001-01-01T00:00",
        *(f"{DEAD_LETTERS}{verb}/?died_by={'9' * 14}" for verb in ("replay", "discard")),
        f"{RECORDS}?time=failed",
        f"{RECORDS}?time=failed&from=2001-01-01&task={task.name}&state=dead",
        object_url(effect),
        f"{SCHEDULE_ROWS}?{urlencode({'q': key, 'about': row.about})}",
        f"{RECORDS}?{urlencode({'about': row.about})}",
        *of_runs,
        f"{JOBS}{running.id}/cancel/",
        ADD_SCHEDULE,
        *(schedule_url(row, view) for view in ("change", "run", "delete")),
    ]


def _start_runs(task, arguments, key):
    """One run waits for a message, and one for a step's job. Returns their pages' addresses."""

    @declare_workflow
    def fulfil(flow, label):
        flow.step(task, *arguments)
        flow.receive("paid", "a_message_with_a_long_name." * 3, timeout=None)
        flow.step(task.using(delay=600), *arguments)

    unpaid, paid = fulfil.using(key=key).enqueue(arguments[0]), fulfil.enqueue(arguments[0])
    unpaid.send("note", arguments[0])
    paid.send("paid", arguments[0])
    run_due_jobs()
    [step_job] = step_jobs(paid.id)
    return [
        *map(job_url, (unpaid.id, paid.id, step_job)),
        *(f"{JOBS}{unpaid.id}/{verb}/" for verb in ("send", "cancel")),
    ]


def every_page(browser, urls, search="text"):
    """With the questions that the dead letters' buttons ask, and the results of a search."""
    pages = [browser.open(url) for url in urls]
    pages += [browser.open(url, q=search) for url in (JOBS, DEAD_LETTERS, RECORDS)]
    pages.append(browser.open(RECORDS, time="failed", q=search))
    letters = browser.open(DEAD_LETTERS)
    pages += [letters.press(button) for button in ("Discard", "Discard group", "Discard all")]
    assert [page.url for page in pages if page.status != 200] == []
    return pages
