"""What a keyed timer adds to a checkout, beside a job of django-tasks-db."""

import statistics
import time
from datetime import timedelta

from django.conf import settings
from django.db import connections, transaction
from django.tasks import task
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django_tasks_db.models import DBTaskResult

from django_delayq import get_queue
from tests.project.models import Effect
from tests.tools.benchmarks import tasks
from tests.tools.benchmarks.scale.tables import Table

_CHECKOUTS = 25  # of one form in a row
_TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}


@task
def cancel_unpaid(order_id):
    pass


class OnlyDatabase:
    """A router that makes the rig a project with one database."""

    def __init__(self, alias):
        self.db_for_read = self.db_for_write = lambda model, **hints: alias


def measure(rig, quick):
    turns = 4 if quick else 40
    rows = []
    for name, alias in (("PostgreSQL", "postgres"), ("SQLite", "default")):
        project = override_settings(DATABASE_ROUTERS=[OnlyDatabase(alias)], TASKS=_TASKS)
        with rig.fresh("all", alias), project:
            rows += [[name, *row] for row in _compare(alias, turns)]
    yield Table(
        "A checkout with one `INSERT` and one delayed job",
        f"Medians of {turns * _CHECKOUTS:,} transactions, whose forms take turns. One thread, no "
        "worker. PostgreSQL has `fsync` off, and SQLite is in WAL mode with `synchronous=NORMAL`. "
        "django-tasks-db has no keys.",
        ["Database", "Job", "Until commit", "With commit hooks", "Added", "Added queries"],
        rows,
    )


def _compare(alias, turns):
    def keyed(order):
        tasks.cancel_unpaid.using(key=order.pk, database=alias).enqueue(order.pk)

    def in_database(order):
        cancel_unpaid.using(run_after=timezone.now() + timedelta(minutes=30)).enqueue(order.pk)

    forms = {
        "None": (lambda order: None, False),
        "Keyed, with the outbox": (keyed, [alias]),
        "Keyed, `OUTBOX=False`": (keyed, False),
        "django-tasks-db": (in_database, False),
    }
    times, queries = {name: [] for name in forms}, {}
    for _ in range(turns):
        for name, (enqueue, outbox) in forms.items():
            with override_settings(DELAYQ=settings.DELAYQ | {"OUTBOX": outbox}):
                # The first one connects to Redis and asks it the time.
                _checkout(alias, enqueue)
                with CaptureQueriesContext(connections[alias]) as captured:
                    _checkout(alias, enqueue)
                queries[name] = len(captured)
                times[name] += [_checkout(alias, enqueue) for _ in range(_CHECKOUTS)]
    # A send that fails raises nothing, and would pass for a fast one.
    each = Effect.objects.count() // len(forms)
    assert (get_queue("bench").stats().scheduled, DBTaskResult.objects.count()) == (2 * each, each)

    bare = statistics.median(whole for _, whole in times["None"])
    for name, pairs in times.items():
        committed, whole = map(statistics.median, zip(*pairs, strict=True))
        cells = [f"{seconds * 1000:.2f} ms" for seconds in (committed, whole, whole - bare)]
        yield [name, *cells, str(queries[name] - queries["None"])]


def _checkout(alias, enqueue):
    """Seconds until the commit, and until its hooks have run."""
    began, committed = time.perf_counter(), []
    with transaction.atomic(alias):
        transaction.on_commit(lambda: committed.append(time.perf_counter()), alias)
        enqueue(Effect.objects.create(label="order"))
    return committed[0] - began, time.perf_counter() - began
