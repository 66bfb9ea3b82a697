"""Checkouts that go on through a fault, and the verdict on them afterwards."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from django.db import connections, transaction

from django_delayq import get_queue
from django_delayq.db.outbox.relay import count_unsent
from tests.broker.connection.cluster import QUEUES
from tests.project.tasks import cancel_unpaid, mark, mark_mail
from tests.support.waiting import wait_for


class Load:
    """Each checkout commits a job, its dependent in another queue, and a timer in a third.

    Every other timer is cancelled. The rest are brought forward when the load ends.
    """

    def __init__(self, journal):
        self._journal = journal
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self.count = 0

    def __enter__(self):
        self._producer = self._pool.submit(self._produce)
        return self

    def __exit__(self, *exc_info):
        self._stop.set()
        self._pool.shutdown()
        self._producer.result()

    def _produce(self):
        try:
            for number in itertools.count():
                with transaction.atomic():
                    first = mark.enqueue(f"first {number}")
                    mark_mail.using(after=first).enqueue(f"second {number}")
                    cancel_unpaid.using(key=number).enqueue(f"timer {number}")
                if number % 2:
                    cancel_unpaid.by_key(number - 1).cancel()
                self.count = number + 1
                if number % 2 and self._stop.wait(0.03):
                    return
        finally:
            connections.close_all()

    def wait_for_checkouts(self, count):
        goal = self.count + count
        wait_for(lambda: self.count >= goal or self._producer.done(), 60)

    def wait_until_served(self):
        """Until a checkout that has yet to begin has had both its jobs run."""
        label = f"second {self.count + 1}"
        wait_for(lambda: label in self._journal.labels() or self._producer.done(), 60)

    def judge(self):
        """Asserts that all ran but the cancelled, and in order. Returns how many ran again."""
        numbers = range(self.count)
        for number in numbers:
            cancel_unpaid.by_key(number).reschedule(delay=0)
        owed = {f"{kind} {number}" for number in numbers for kind in ("first", "second")}
        owed |= {f"timer {number}" for number in numbers if number % 2}

        def missing():
            return owed - set(self._journal.labels())

        wait_for(lambda: not missing(), 60, lambda: f"never ran: {sorted(missing())}")
        wait_for(lambda: not _unfinished(), 60, lambda: f"left over: {_unfinished()}")
        labels = self._journal.labels()
        assert set(labels) == owed
        assert all(labels.index(f"first {n}") < labels.index(f"second {n}") for n in numbers)
        return sum(runs > 1 for runs in Counter(labels).values())


def _unfinished():
    counts = {}
    for queue in QUEUES:
        stats = get_queue(queue).stats()
        for state in ("scheduled", "waiting", "ready", "running", "dead"):
            counts[queue, state] = getattr(stats, state)
        counts[queue, "pending"] = count_unsent("default", queue)
    return +Counter(counts)
