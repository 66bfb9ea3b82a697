"""A contender's producer: a process that takes calls as lines of JSON and answers each."""

import importlib
import json
import os
import sys
import time


class Agent:
    def __init__(self):
        if "DJANGO_SETTINGS_MODULE" in os.environ:
            importlib.import_module("django").setup()
        self._queue = importlib.import_module("tasks")

    def enqueue(self, task, calls):
        task, enqueue = getattr(self._queue, task), self._queue.enqueue
        with _Stopwatch() as spent:
            for call in calls:
                enqueue(task, *call)
        return spent

    def enqueue_many(self, task, calls):
        task, calls = getattr(self._queue, task), [tuple(call) for call in calls]
        with _Stopwatch() as spent:
            self._queue.enqueue_many(task, calls)
        return spent

    def enqueue_at(self, task, timers):
        """Each timer is its due millisecond and then its arguments."""
        task = getattr(self._queue, task)
        with _Stopwatch() as spent:
            for due_ms, *call in timers:
                self._queue.enqueue_at(due_ms, task, *call)
        return spent

    def call(self, function, *arguments):
        """For what only one contender has."""
        return getattr(self._queue, function)(*arguments)

    def call_each(self, function, calls):
        function = getattr(self._queue, function)
        with _Stopwatch() as spent:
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
