"""Fills Redis with real timers, as fast as it takes them."""

import random
from concurrent.futures import ThreadPoolExecutor

from django_delayq import get_queue
from tests.tools.benchmarks import tasks

_BATCH = 100
_DAY = 86400


def some_delay():
    """Anywhere in a week, so that a timer lands anywhere among the others."""
    return random.uniform(_DAY, 8 * _DAY)


def add_timers(count):
    """Returns some thousands of them, from all over the week."""
    firsts = range(0, count, _BATCH)
    sampled = max(1, 5000 // len(firsts))

    def add_batch(first):
        calls = [(n,) for n in range(first, first + _BATCH)]
        return tasks.noop.using(delay=some_delay()).enqueue_many(calls)[:sampled]

    # One thread prepares a batch while Redis stores the other's.
    with ThreadPoolExecutor(2) as pool:
        sample = [job for some in pool.map(add_batch, firsts) for job in some]
    assert get_queue("bench").stats().scheduled == count
    random.shuffle(sample)
    return sample
