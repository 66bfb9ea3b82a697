import time
from datetime import timedelta

import copies
from django.db import connection, models, transaction

from django_delayq import current_job, delayed_task, delayed_workflow, get_job, get_queue
from django_delayq.exceptions import JobCancelled
from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import moment
from tests.tools.benchmarks.tenants.projects import note_start

_LOOK_EVERY = 0.001


class Row(models.Model):
    visits = models.IntegerField(db_default=0)

    class Meta:
        app_label = "benchmark"

    def __str__(self):
        return str(self.pk)


def _step(place, total):
    if place == 3:
        probe.count(total)


@delayed_task
def plain(place, total):
    _step(place, total)


@delayed_task(atomic=True)
def atomic(place, total):
    _step(place, total)


@delayed_workflow
def three_steps(flow, steps, total):
    for place in (1, 2, 3):
        flow.step(globals()[steps], place, total)


@delayed_task
def reserve(number):
    pass


@delayed_task
def ship(number):
    note_start(number)


@delayed_workflow
def order(flow, number):
    flow.step(reserve, number)
    flow.receive("paid", timeout=timedelta(days=7))
    flow.step(ship, number)


@delayed_workflow
def nap(flow, number, due_ms):
    flow.step(reserve, number)
    flow.sleep(moment(due_ms))
    flow.step(ship, number)


@delayed_task
def until_cancelled():
    job = current_job()
    note_start(0)
    while not job.is_cancelled:
        time.sleep(_LOOK_EVERY)
    note_start(0)


@delayed_task
def until_interrupted():
    try:
        note_start(0)
        while True:
            time.sleep(_LOOK_EVERY)
    except JobCancelled:
        note_start(0)
        raise


@delayed_task
def walk(function):
    note_start(0)
    note_start(current_job().for_each(Row.objects.all(), globals()[function]))


def ignore(rows):
    pass


def update(rows):
    Row.objects.filter(pk__in=[row.pk for row in rows]).update(visits=models.F("visits") + 1)


def enqueue_ping():
    start("plain", None, 1)


def start(steps, key, total):
    (three_steps if key is None else three_steps.using(key=key)).enqueue(steps, total)


def start_order(number):
    return order.using(key=number).enqueue(number).id


def start_nap(number, due_ms):
    nap.enqueue(number, due_ms)


def copy_run(job_id, count):
    copies.add(job_id, count)


def pay(number):
    """Returns the time of the commit."""
    committed = []
    with transaction.atomic():
        # Before the hook that delivers the wake-up, so that the delivery counts.
        transaction.on_commit(lambda: committed.append(time.time()))
        assert order.by_key(number).send("paid", number)
    return committed[0]


def settled_runs():
    """How many runs wait, or None while any is due or running."""
    stats = get_queue("default").stats()
    return None if stats.ready or stats.running else stats.waiting


def enqueue(task, *arguments):
    return globals()[task].enqueue(*arguments).id


def cancel(job_id, interrupt):
    """Returns the time of the call."""
    job, called = get_job(job_id), time.time()
    job.cancel(interrupt=interrupt)
    return called


def add_rows(count):
    with connection.schema_editor() as editor:
        editor.create_model(Row)
        editor.execute(f"INSERT INTO {Row._meta.db_table} SELECT generate_series(1, {count})")
