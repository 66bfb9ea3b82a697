"""The first trial: workflows go through the first part's faults, and through a deploy."""

import threading
import time
from contextlib import suppress

import psycopg

from tests.tools.chaos.durable.judge import judge_orders
from tests.tools.chaos.durable.plans import Step
from tests.tools.chaos.durable.rig import stop_gracefully
from tests.tools.chaos.durable.trial import Trial
from tests.tools.chaos.durable.verdict import OrderCheck, OrderCount, Restart
from tests.tools.chaos.faults import Faults
from tests.tools.chaos.pauser import Pauser
from tests.tools.chaos.run import RunFailed
from tests.tools.chaos.schedule import FIRST_ROUND_SECONDS, Schedule
from tests.tools.chaos.timeline import Kind

WORKERS, PRODUCERS = 3, 2
RUNS_A_SECOND = 80
# Behind a larger backlog, nearly every message and cancel would come before its run's start.
MAX_BACKLOG = 600


class OrderFaults(Faults):
    def __init__(self, rig, workers, producers):
        super().__init__(rig, workers, producers, visits=[])
        self.deploy_is_due = threading.Event()
        self.deploy_put_off_at = None

    def visit(self, random):
        """Left to the first part, since a copy is refused before it could see a workflow."""

    def deploy(self, random):
        """Only a finished step may be removed, so this is put off while a run is retrying it."""
        if not self._may_deploy():
            self.deploy_put_off_at = self.deploy_put_off_at or time.time()
            return
        with self._recorded(Restart.GRACEFUL):
            stop_gracefully(self._workers, list(self._workers.members))
        if self._may_deploy():
            with self._recorded(Restart.DEPLOY):
                self._rig.release = 2
            self.deploy_is_due.clear()
            self.deploy_put_off_at = None
        for _ in range(WORKERS):
            self._workers.hire()

    def _may_deploy(self):
        # A run may be stranded in that step, which is for the judge to report.
        if self.deploy_put_off_at and time.time() > self.deploy_put_off_at + 90:
            return True
        with suppress(psycopg.OperationalError):
            return not self._rig.has_unfinished_step(Step.REMOVED.value)
        return False


class OrderSchedule(Schedule):
    def _process_faults(self, luck):
        """The deploy takes its turn among the kills, which need workers to be there."""
        for turn in super()._process_faults(luck):
            yield turn
            if self._faults.deploy_is_due.is_set():
                yield 0, self._faults.deploy


class Orders(Trial):
    kinds = (*(kind for kind in Kind if kind is not Kind.VISIT), Restart.DEPLOY)
    counts, checks = OrderCount, OrderCheck

    @property
    def progress(self):
        tally = self.ledger.tally
        return f"{tally['started']:,} workflows started, {tally[Step.CLOSE]:,} closed"

    def run(self):
        rig, tally = self._rig, self.ledger.tally
        rate = min(RUNS_A_SECOND, self._size / FIRST_ROUND_SECONDS) / PRODUCERS
        arguments = [str(self._seed), str(rate), str(rig.full_file)]
        workers = rig.workers("worker", WORKERS, has_remote=True)
        producers = rig.crew("producer", PRODUCERS, lambda name: ["order", name, *arguments])
        self._crews += [workers, producers]
        faults = OrderFaults(rig, workers, producers)
        self.faults = faults.done
        self._watch_until(lambda: tally[Step.CLOSE])
        with OrderSchedule(faults, Pauser(rig, self.ledger.pauses), self._seed) as schedule:

            def is_past(count):
                schedule.raise_if_broken()
                self._limit_backlog(is_deploy_waiting=bool(faults.deploy_put_off_at))
                return tally["started"] >= count

            self._watch_until(lambda: is_past(self._size / 2))
            faults.deploy_is_due.set()
            self._watch_until(lambda: is_past(self._size) and self._has_had_every_fault())
        producers.dismiss()
        status, output = rig.command("finish_orders", ["finish_orders"])
        if status != 0:
            raise RunFailed(f"The killed producers' calls cannot be made:\n{output}")
        return self._drain("order", judge_orders)

    def _has_had_every_fault(self):
        if time.time() > self._began + 300 + self._size / 10:
            raise RunFailed("Out of time before every kind of fault had happened.")
        return {fault.kind for fault in self.faults}.issuperset(self.kinds)

    def _limit_backlog(self, is_deploy_waiting):
        tally = self.ledger.tally
        # A killed producer's runs may wait until the end, and a cancelled run may never start.
        backlog = tally["can close"] - (tally[Step.CLOSE] - tally[Step.UNDO])
        if backlog > MAX_BACKLOG or is_deploy_waiting:
            self._rig.full_file.touch()
        else:
            self._rig.full_file.unlink(missing_ok=True)
