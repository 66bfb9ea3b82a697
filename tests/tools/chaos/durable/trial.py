"""What the three trials share: watching their processes, and waiting for a verdict."""

import time

from tests.tools.chaos.durable.ledger import DurableLedger
from tests.tools.chaos.run import PROGRESS_SECONDS, QUIET_SECONDS, RunFailed


class Trial:
    """A subclass has `run()`, which returns a verdict, `progress`, and the rows of its table."""

    def __init__(self, rig, size, seed, patience):
        self._rig, self._size, self._seed, self._patience = rig, size, seed, patience
        self._crews = []
        self.ledger = DurableLedger()
        self.faults = []
        self._began = self._moved = time.time()
        self._last_progress = None
        self._next_report = self._began + PROGRESS_SECONDS

    def dismiss(self):
        for crew in self._crews:
            crew.dismiss()

    def _watch(self, seconds=0.2):
        """Returns for how long the trial has made no progress."""
        time.sleep(seconds)
        self.ledger.catch_up(self._rig.ledger_folder)
        if deserters := [name for crew in self._crews for name in crew.deserters()]:
            raise RunFailed(f"{', '.join(deserters)} ended without being killed.")
        now, progress = time.time(), self.progress
        if progress != self._last_progress:
            self._moved, self._last_progress = now, progress
        if now > self._next_report:
            self._next_report = now + PROGRESS_SECONDS
            print(f"{now - self._began:4.0f} s  {progress}, {len(self.faults)} faults", flush=True)
        return now - self._moved

    def _watch_until(self, condition, seconds=0.2):
        while not condition():
            if self._watch(seconds) > 60 + self._patience:
                raise RunFailed(f"Stuck at {self.progress}.")

    def _drain(self, prefix, judge):
        """Returns the verdict once it is clean and no step runs, or patience has run out."""
        began = time.time()
        while True:
            self._watch(0.5)
            quiet = time.time() - max(began, self.ledger.last_step)
            if quiet > QUIET_SECONDS:
                self._rig.read_stories(self.ledger, prefix)
                verdict = judge(self.ledger)
                if not verdict.failed or quiet > self._patience:
                    return verdict
            elif time.time() - began > 10 * self._patience + 60:
                raise RunFailed("Out of time: steps keep starting.")
