"""Importing this makes an idle worker's minute pass in two seconds, given a LEASE to match."""

from django_delayq.broker import empty_queues
from django_delayq.worker.runtime import wakeups

wakeups.USUAL.update({looks: seconds / 30 for looks, seconds in wakeups.USUAL.items()})
empty_queues.RETEST_AFTER //= 30
