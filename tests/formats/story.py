"""Leaves jobs, outbox rows and records in every state. test_opening.py says what each must do."""

import time
from datetime import UTC, datetime

from django.conf import settings
from django.test import override_settings
from django.utils import timezone, translation

from django_delayq import Progress, Retry, get_job, get_queue
from django_delayq.broker import (
    Cancel,
    Leases,
    MetricsStore,
    Target,
    TaskMetrics,
    Timing,
    Totals,
    WorkerProfile,
    get_server,
    get_store,
)
from django_delayq.core import ids
from django_delayq.core.job import EventKind, Failure, Hold, Report, Settlement
from django_delayq.db import pairing
from django_delayq.db.outbox.operations import Operation
from django_delayq.engine.schedules import firing
from django_delayq.engine.schedules.in_code import Ticker
from django_delayq.engine.submit import submit, task_transaction
from django_delayq.worker.execution import atomic, outcomes
from tests.db.helpers import unsent
from tests.formats import tasks
from tests.formats.past import back_at
from tests.formats.tasks import EVERY_TYPE, FAR_OFF, echo
from tests.project.models import Effect
from tests.support.claiming import HandWorker, do_chores, store_events
from tests.support.proxy import Proxy

_QUEUES = ("shop", "mail", "paused", "lost")
_FAILURE = Failure("ValueError", "boom", 'File "shop/tasks.py", line 7\nValueError: boom\n')
_SECRET = {"password": "hunter2-hunter2"}
_A_CENTURY = 100 * 365 * 86400

timer = echo.using(at=FAR_OFF)


class Story:
    """The order matters, since a worker claims whatever is due."""

    def __init__(self, redis_server):
        self._redis = redis_server
        self._jobs = {}

    def tell(self):
        """Returns the jobs' ids by their labels."""
        with back_at(datetime(2023, 12, 31, tzinfo=UTC)):
            self._fire_ticks()
            self._schedule_rows()
        with back_at(datetime(2024, 1, 1, 12, tzinfo=UTC)):
            assert abs(get_store("shop").now() / 1000 - time.time()) < 5, "Redis is not in the past"
            self._worker = HandWorker("shop")
            self._ended()
            self._timers()
            self._retrying()
            self._groups()
            self._running()
            self._dependents()
            self._unrecorded_later()
            self._due()
            self._other_queues()
            self._figures()
            for queue in _QUEUES:
                store_events(queue)
            self._unrecorded()
            self._unsent()
            self._unanswered()
        return {label: job.id for label, job in self._jobs.items()}

    def _add(self, label, task, *args):
        self._jobs[label] = job = task.enqueue(*args)
        return job

    def _start(self, label, task, *args):
        job = self._add(label, task, *args)
        [claimed] = self._worker.claim()
        assert claimed.id == job.id
        return claimed

    def _fail(self, claimed, **how):
        self._worker.settle(Settlement(claimed, EventKind.FAILED, _FAILURE.to_outcome(), **how))

    def _fire_ticks(self):
        Ticker(tasks.new_year._options).fire(get_store("shop").now())

    def _schedule_rows(self):
        digest = tasks.digest.using(timezone="Europe/Berlin")
        options = {"until": datetime(2024, 2, 1, tzinfo=UTC), "priority": 5, "retry": Retry(2)}
        digest.using(key="fired", cron="@yearly", about=Effect(pk=7), **options).repeat(EVERY_TYPE)
        digest.using(key="missed", cron="0 12 1 6 *").repeat()
        digest.using(key="paused", every=90.5).repeat().pause()

    def _ended(self):
        worker = self._worker
        worker.succeed(self._start("succeeded", echo, EVERY_TYPE), EVERY_TYPE)
        worker.succeed(self._start("only a record", tasks.forgetful, "kept"), "kept")
        worker.succeed(self._start("masked", tasks.forgetful, _SECRET), _SECRET)
        self._fail(self._start("succeeded at last", echo), delay=0)
        worker.succeed(*worker.claim())
        self._fail(self._start("dead", echo.using(key="dead"), "revived"), delay=0)
        self._fail(*worker.claim(), dead=True)
        self._fail(self._start("discarded", echo), dead=True)
        self._jobs["discarded"].discard()
        self._fail(self._start("to replay", tasks.forgetful), dead=True)
        self._fail(self._start("to discard", tasks.forgetful), dead=True)
        self._add("cancelled", timer).cancel()
        self._add("superseded", timer.using(key=4711))
        job = self._add("cancelled by a user", timer)
        cancel = Cancel(Target(ids.split(job.id)[1]), by="admin")
        submit([Operation("shop", cancel)], "default")
        self._add("expired", echo.using(expires=0.001))
        time.sleep(0.01)
        assert not worker.claim()

    def _timers(self):
        self._add("timer", timer, EVERY_TYPE)
        self._add("keyed timer", timer.using(key=4711, about=Effect(pk=4711)), 4711)
        self._add("overdue timer", echo.using(delay=1800))
        self._add("with an audit level", tasks.always_recorded.using(delay=1800))
        self._add("overdue debounced timer", echo.using(key="debounced", delay=600, max_wait=900))
        self._add("overdue and past its expiry", echo.using(delay=1800, expires=60))
        self._add("sent from another database", timer.using(key="other", database="postgres"))

    def _retrying(self):
        worker = self._worker
        self._fail(self._start("retrying", echo), delay=_A_CENTURY)
        self._fail(self._start("on its last retry", tasks.fail.using(retry=Retry(1))), delay=60)
        worker.settle(Settlement(self._start("postponed", echo), EventKind.POSTPONED, delay=60))
        worker.settle(outcomes.unknown_task(self._start("deferred", echo))._replace(delay=60))
        worker.settle(outcomes.lost(self._start("suspect", echo), "Its process died."))
        worker.settle(outcomes.lost(*worker.claim(), "Its process died."))

    def _groups(self):
        worker = self._worker
        in_order, webhook = tasks.in_order.using(group="acme"), tasks.webhook
        self._fail(self._start("first in its order", in_order, "first"), delay=60)
        self._add("second in its order", in_order.using(priority="high"), "second")
        claimed = self._start("holding its group", webhook.using(group="held"))
        hold = Hold(_A_CENTURY, ("webhook",))
        worker.settle(Settlement(claimed, EventKind.POSTPONED, delay=_A_CENTURY, hold=hold))
        self._add("in a held group", webhook.using(group="held"))
        worker.succeed(self._start("within its group's rate", webhook.using(group="acme")))
        self._add("waiting for its group's rate", webhook.using(group="acme"))
        assert not worker.claim()

    def _running(self):
        get_store("shop").save_progress(
            [Report(self._start("running", echo), Progress(1, 4, "pages"))]
        )
        self._start("running and cancelled", echo)
        self._jobs["running and cancelled"].cancel()
        atomic.run_atomically(
            self._start("running and committed", tasks.charge), "default", lambda: 990
        )
        task_transaction.set(None)
        self._start("holding a slot", tasks.one_at_a_time.using(group="acme"))
        self._add("waiting for a slot", tasks.one_at_a_time.using(group="acme"))
        self._worker.succeed(self._start("within the rate", tasks.hourly_ration))
        self._add("waiting for the rate", tasks.hourly_ration)
        assert not self._worker.claim()

    def _dependents(self):
        def add(label, *prerequisites):
            self._add(label, tasks.collect.using(after=[self._jobs[p] for p in prerequisites]))

        add("after a timer", "succeeded", "keyed timer")
        add("after a dead letter", "dead")
        claimed = self._start("has news for a dependent", echo, "news")
        add("not told yet", "has news for a dependent")
        do_chores("shop", "mail")
        self._worker.succeed(claimed, "news")
        add("not linked yet", "overdue timer")

    def _unrecorded_later(self):
        self._to_succeed = self._start("succeeded, unrecorded", echo)
        self._to_fail = self._start("dead, unrecorded", echo)

    def _due(self):
        for priority in ("low", "medium", "high"):
            self._add(f"ready, {priority}", echo.using(priority=priority, timeout=30), priority)
        self._add("cancelled when ready", echo).cancel()
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            self._add("with context", tasks.whereabouts)
        self._fire_ticks()
        [self._jobs["tick"]] = (
            job for job in get_queue("shop").jobs("ready") if job.info().task == "new_year"
        )
        firing.fire_due(pairing.require().id, "shop", get_store("shop").now())
        self._jobs["tick of a row"] = get_job(tasks.digest.get_schedule("fired").last_job)

    def _other_queues(self):
        self._add("paused", tasks.in_paused_queue)
        get_queue("paused").pause()
        self._add("lost", tasks.in_lost_queue)
        store_events("lost")
        self._redis.client.delete(*self._redis.client.keys(get_server().key("lost", "*")))

    def _figures(self):
        now, server = get_store("shop").now(), get_server()
        profile = WorkerProfile("host:1", "host", 1, ("shop",), 1, 8, now, 15_000)
        Leases(server, "shop").renew([], profile._replace(owners=(self._worker.owner,)))
        figures = TaskMetrics(90, 10, 1, 0, Timing(100, 20, 2), Timing(100, 1, 0.1))
        MetricsStore(server, "shop").add(("historian", 1), {"echo": Totals(figures)})

    def _unrecorded(self):
        self._worker.succeed(self._to_succeed, "late news")
        self._fail(self._to_fail, dead=True)
        self._add("enqueued, unrecorded", timer)
        self._add("sent, unrecorded", timer.using(key="sent"))

    def _unsent(self):
        by_id = self._add("to cancel by id", timer), self._add("to move by id", timer)
        self._add("to cancel by key", timer.using(key="cancel"))
        self._add("to move by key", timer.using(key="move"))
        with unsent():
            self._add("unsent", echo, EVERY_TYPE)
            self._add("unsent timer", timer.using(key="unsent", about=Effect(pk=1)))
            self._add("unsent, debounced", echo.using(key="both", delay=60, max_wait=90))
            self._add("unsent, past its expiry", echo.using(expires=60))
            self._add("unsent, to a taken key", echo.using(key=4711, on_conflict="keep"))
            self._add("unsent, of a moved task", tasks.moved.using(key=1, on_conflict="keep"))
            self._add("unsent dependent", tasks.collect.using(after=self._jobs["unsent"]))
            batch = echo.enqueue_many([(1,), (2,)])
            self._jobs |= {"unsent, first of two": batch[0], "unsent, second of two": batch[1]}
            self._jobs["to replay"].replay()
            self._jobs["to discard"].discard()
            by_id[0].cancel()
            by_id[1].reschedule(delay=60)
            echo.by_key("cancel").cancel()
            echo.by_key("move").reschedule(delay=60)
        with unsent("postgres"):
            self._add("unsent, in another database", echo.using(database="postgres"))

    def _unanswered(self):
        """Redis has the job, and so does the outbox, since the caller heard no reply."""
        with (
            Proxy(self._redis.port) as proxy,
            override_settings(DELAYQ=settings.DELAYQ | {"URL": proxy.url}),
        ):
            # Or Redis would refuse the first delivery, whose sender does not know its time.
            get_server().set_clock("shop")
            drop = proxy.withhold_reply(lambda request: b"unanswered" in request)
            self._add("unanswered", echo, "unanswered")
            assert drop.happened
