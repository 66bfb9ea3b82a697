"""A contender's producer: a process that takes calls as lines of JSON and answers each."""

import asyncio
import importlib
import inspect
import json
import os
import statistics
import sys
import time


class Agent:
    def __init__(self):
        if "DJANGO_SETTINGS_MODULE" in os.environ:
            importlib.import_module("django").setup()
        self._queue = importlib.import_module("tasks")
        self._runner = asyncio.Runner()

    def enqueue(self, task, calls):
        task = getattr(self._queue, task)
        return self.call_each("enqueue", [(task, *call) for call in calls])

    def enqueue_many(self, task, calls):
        task = getattr(self._queue, task)
        return self.call_each("enqueue_many", [(task, [tuple(call) for call in calls])])

    def enqueue_at(self, task, timers):
        """Each timer is its due millisecond and then its arguments."""
        task = getattr(self._queue, task)
        return self.call_each("enqueue_at", [(due_ms, task, *call) for due_ms, *call in timers])

    def enqueue_steadily(self, count, rate):
        """Enqueues `rate` jobs a second, one by one. Each notes how long it waited."""

        def calls():
            start = time.monotonic()
            for number in range(count):
                time.sleep(max(start + number / rate - time.monotonic(), 0))
                yield self._queue.timer, time.time() * 1000, 1

        return self.call_each("enqueue", calls())

    def time_enqueues(self, calls):
        """Returns the median call's milliseconds."""
        seconds = [self.enqueue("noop", [call])["seconds"] for call in calls]
        return statistics.median(seconds) * 1000

    def compare_checkouts(self, count):
        shop = importlib.import_module("tests.tools.benchmarks.peers.shop")
        return shop.compare_checkouts(self._queue.enqueue_timeout, count)

    def migrate(self):
        importlib.import_module("django.core.management").call_command("migrate", verbosity=0)

    def call(self, function, *arguments):
        """For what not every contender has."""
        return getattr(self._queue, function)(*arguments)

    def call_each(self, function, calls):
        function = getattr(self._queue, function)

        async def await_each():
            for call in calls:
                await function(*call)

        is_async = inspect.iscoroutinefunction(function)
        with _Stopwatch() as spent:
            if is_async:
                self._runner.run(await_each())
            else:
                for call in calls:
                    function(*call)
        return spent


class _Stopwatch(dict):
    def __enter__(self):
        self._start = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *exc_info):
        self["seconds"] = time.perf_counter() - self._start[0]
        self["cpu"] = time.process_time() - self._start[1]


def main():
    answers, sys.stdout = sys.stdout, sys.stderr
    agent = Agent()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(agent, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
