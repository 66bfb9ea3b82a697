"""A file in which tasks note what they did, so that tests need not take the queue's word for it."""

import json
import os
import time
from pathlib import Path

try:
    from django_delayq.core.runtime_context import running_job
except ModuleNotFoundError:
    # tests/formats also runs this module on the first release.
    from django_delayq.context import running_job

VARIABLE = "DELAYQ_TEST_JOURNAL"


def note(what, **details):
    # Unlike current_job(), this also knows the job in a task that the job has called plainly.
    job = running_job.get()
    entry = {"what": what, "time": time.time(), "pid": os.getpid(), **details}
    if job:
        entry |= {"id": job.id, "attempt": job.attempts}
    # One write to a file in append mode, so that processes cannot mix their lines.
    descriptor = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(descriptor, json.dumps(entry).encode() + b"\n")
    finally:
        os.close(descriptor)


class Journal:
    def __init__(self, path: Path):
        self.path = path

    def entries(self, what=None):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [entry for entry in map(json.loads, lines) if what in (None, entry["what"])]

    def labels(self, what="ran"):
        return [entry["label"] for entry in self.entries(what)]
