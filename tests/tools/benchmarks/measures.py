"""Each function takes one measurement, on a rig that it finds empty."""

import os
import signal
import time

from django_delayq import get_queue
from tests.support.waiting import wait_for
from tests.tools.benchmarks import tasks


def recovery(rig):
    """Seconds from a child's SIGKILL until its running job is back in the queue."""
    with rig.fresh(), rig.worker():
        job = tasks.hang_once.enqueue()
        [began] = rig.entries("began")
        with rig.worker():
            killed = time.monotonic()
            os.kill(began["pid"], signal.SIGKILL)
            wait_for(lambda: get_queue("bench").stats().running == 0 or job.attempts > 1, 60)
            return time.monotonic() - killed
