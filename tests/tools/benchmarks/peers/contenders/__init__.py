"""One small project per queue, in a folder that only that queue's own processes import.

Each has a module `tasks`, so that names take the same room in every queue's messages. It holds:

- the tasks `noop`, `timer` and `slow`, and `async_noop` if the queue runs coroutines;
- `enqueue(task, *args)`, `enqueue_at(due_ms, task, *args)` and `enqueue_many(task, calls)`,
  each in the queue's fastest documented way. They may be coroutine functions.

A queue that lives in the database needs only `noop`, `enqueue` and `enqueue_many`. Like ours, it
also has `enqueue_timeout(order_id)`, `has_waiting(total)` and `has_recorded(total)`.

A project is set up for one **purpose**:

- "sync", "async", "timers": tuned for no-ops of that kind, with no stored results;
- "batches": the same, for a task that takes many jobs in one call;
- "defaults": as installed, but with one process, and able to run timers;
- "quiet": the defaults, with the settings that save idle commands and make no timer late.
"""

import json
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

SETUP = "BENCH_SETUP"
OURS = "delayq"


@dataclass(frozen=True)
class Contender:
    label: str
    distribution: str
    # The worker's arguments to Python or Node, and what each purpose adds to them and to the
    # environment.
    command: str
    options: dict[str, str] = field(default_factory=dict)
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    runs_functions: bool = True
    runs_coroutines: bool = True
    is_python: bool = True
    in_database: bool = False
    # How many workers drain a backlog in the database. Ours is one worker of two processes.
    workers: int = 1

    def worker(self, purpose, url):
        return f"{self.command} {self.options.get(purpose, '')}".format(url=url).split()


# Thread counts, pools and batches are the fastest of those tried for no-ops, on two cores. Ours has
# its default options.
_CELERY_ALONE = "--without-gossip --without-mingle --without-heartbeat"
_RQ_UNFORKED = "--worker-class rq.SimpleWorker --disable-job-desc-logging"

CONTENDERS = {
    OURS: Contender("django-delayq", "django-delayq", "-m django runqueue -v0"),
    "blitzq": Contender(
        "BlitzQ",
        "blitzq",
        "-m blitzq worker tasks:queue --log-level WARNING",
        {
            "sync": "--concurrency 300 --batch-size 300 --threads 1 --no-warn-cpu-bound",
            "async": "--concurrency 10000 --batch-size 5000",
        },
    ),
    "ardiq": Contender(
        "ArdiQ",
        "ardiq",
        "-m ardiq run tasks:app --quiet",
        variables={purpose: {"BENCH_CONCURRENCY": "256"} for purpose in ("sync", "async")},
    ),
    "vtasks": Contender(
        "django-vtasks",
        "django-vtasks",
        "-m django runworker",
        {"sync": "--concurrency 200", "async": "--concurrency 20"},
    ),
    "dramatiq": Contender(
        "Dramatiq",
        "dramatiq",
        "-m dramatiq tasks --processes 1",
        {"sync": "--threads 8", "async": "--threads 32"},
        {purpose: {"dramatiq_queue_prefetch": "1000"} for purpose in ("sync", "async")},
    ),
    "huey": Contender(
        "Huey",
        "huey",
        "-m huey.bin.huey_consumer tasks.huey --quiet",
        {"sync": "--workers 2"},
        runs_coroutines=False,
    ),
    "celery": Contender(
        "Celery",
        "celery",
        "-m celery --app tasks worker --loglevel WARNING --concurrency 1",
        {
            "sync": f"--pool solo --prefetch-multiplier 128 {_CELERY_ALONE}",
            "timers": f"--pool solo --prefetch-multiplier 128 {_CELERY_ALONE}",
            "quiet": _CELERY_ALONE,
        },
        runs_coroutines=False,
    ),
    "rq": Contender(
        "RQ",
        "rq",
        "-m rq.cli worker --url {url} --quiet",
        {
            "sync": _RQ_UNFORKED,
            "async": _RQ_UNFORKED,
            "timers": f"{_RQ_UNFORKED} --with-scheduler",
            "defaults": "--with-scheduler",
        },
    ),
    "bullmq": Contender(
        "BullMQ on Node",
        "bullmq",
        "tasks.js worker",
        {"sync": "100", "async": "100"},
        runs_functions=False,
        is_python=False,
    ),
    "tasksdb": Contender(
        "django-tasks-db",
        "django-tasks-db",
        "-m django db_worker -v0 --no-startup-delay",
        in_database=True,
        workers=2,
    ),
    "procrastinate": Contender(
        "Procrastinate",
        "procrastinate",
        "-m django procrastinate worker",
        {"defaults": "--concurrency 8"},
        in_database=True,
        workers=2,
    ),
}
ON_REDIS = [name for name, each in CONTENDERS.items() if not each.in_database]
ON_POSTGRES = [name for name, each in CONTENDERS.items() if each.in_database or name == OURS]


def setup():
    """Has no fallback, lest a queue use its default address and so somebody's own Redis."""
    return json.loads(os.environ[SETUP])


def is_tuned():
    return setup()["purpose"] not in ("defaults", "quiet")


def moment(due_ms):
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=due_ms)


def batches(calls, size):
    return (calls[start : start + size] for start in range(0, len(calls), size))
