"""One run: produce under faults, drain, and judge."""

import time

from tests.tools.chaos import leftovers, schedule_rows
from tests.tools.chaos.faults import Faults
from tests.tools.chaos.judge import judge
from tests.tools.chaos.ledger import Ledger, tick_label
from tests.tools.chaos.pauser import Pauser
from tests.tools.chaos.schedule import FIRST_ROUND_SECONDS, Schedule
from tests.tools.chaos.timeline import LAG_SECONDS, Kind, Timeline
from tests.tools.chaos.verdict import Check, Verdict

WORKERS = PRODUCERS = 3
JOBS_A_SECOND = 220
# A larger backlog may not be restored between two losses of data, and then it only grows.
MAX_BACKLOG, BACKLOG_CHECK_SECONDS = 4000, 2
# Time for a job that should not run to show itself, once all that should have are done.
QUIET_SECONDS = 2
PROGRESS_SECONDS = 10
# These fail for as long as there is work to do.
MENDED_BY_WAITING = {
    *(Check.LOST, Check.MISSING, Check.STRANDED),
    *(Check.HANDLER_LOST, Check.LEFT, Check.NO_TICKS, Check.TICK_MISSING),
}


class RunFailed(Exception):
    """The run did not get as far as a verdict."""


class Run:
    def __init__(self, rig, jobs, seed, patience):
        self._rig, self._jobs, self._seed, self._patience = rig, jobs, seed, patience
        self._rate = min(JOBS_A_SECOND, jobs / FIRST_ROUND_SECONDS)
        self.ledger = Ledger()
        self.origin = time.time()
        self._deadline = self.origin + 90 + 3 * jobs / self._rate
        self._next_progress = self.origin + PROGRESS_SECONDS

    @property
    def timeline(self):
        return Timeline(self._faults.done)

    def produce(self):
        rig, next_check = self._rig, 0
        pace = [str(self._rate / PRODUCERS), str(rig.brake_file)]
        workers = rig.crew(
            "worker", WORKERS, lambda name: ["runqueue", "-v0", "--threads", "4"], has_remote=True
        )
        producers = rig.crew(
            "producer", PRODUCERS, lambda name: ["produce", name, str(self._seed), *pace]
        )
        self._crews = (workers, producers)
        self._faults = Faults(rig, workers, producers, self.ledger.visits)
        while not self.ledger.finishes:
            self._watch("waiting for the first job to run")
        pauser = Pauser(rig, self.ledger.pauses)
        with Schedule(self._faults, pauser, self._seed) as schedule:
            while self.ledger.accepted < self._jobs or self._kinds_to_come():
                schedule.raise_if_broken()
                self._watch("producing")
                if time.time() > next_check:
                    if rig.brake_file.exists():
                        # Producers that were told to slow down are not late.
                        self._deadline += BACKLOG_CHECK_SECONDS
                    rig.limit_backlog(MAX_BACKLOG)
                    next_check = time.time() + BACKLOG_CHECK_SECONDS
        producers.dismiss()

    def drain(self):
        """Returns the verdict once no job is awaited, none starts any more, or time is up."""
        self._end_schedules()
        ledger, began = self.ledger, time.time()
        while time.time() < self._deadline + self._patience:
            self._watch("draining")
            now, last_attempt = time.time(), ledger.last_attempt
            quiet = now - max(began, last_attempt)
            if now < ledger.last_due + 1 or quiet < QUIET_SECONDS:
                continue
            verdict = self._judge()
            awaited = verdict.failed & MENDED_BY_WAITING and quiet < self._patience
            if not awaited and ledger.last_attempt == last_attempt:
                return verdict
        if (verdict := self._judge()).failed:
            return verdict
        raise RunFailed("Out of time: every job has run, but some keep starting again.")

    def _end_schedules(self):
        """Cancels the schedules in rows, once each has shown that it outlived the faults."""
        if not self.ledger.changes:
            return
        began, patience = time.time(), schedule_rows.LONGEST_INTERVAL + self._patience
        while time.time() < min(self._deadline, self._backlog_seen(began)) + patience:
            self._rig.read_tables(self.ledger)
            self._watch("draining")
            schedule_rows.judge(verdict := Verdict(), self.ledger, self.timeline)
            if Check.NO_TICKS not in verdict.failed:
                break
            time.sleep(0.5)
        status, output = self._rig.command("cancel_schedules", ["cancel_schedules"])
        if status != 0:
            raise RunFailed(f"The schedules cannot be cancelled:\n{output}")

    def _backlog_seen(self, since):
        """When a tick from before `since` last started. New ticks wait behind such a backlog."""
        starts = (
            self.ledger.starts.get(tick_label(key, tick))
            for key, ticks in self.ledger.row_ticks.items()
            for tick in ticks
            if tick / 1000 < since
        )
        return max([since, *(min(each)[0] for each in starts if each)])

    def _judge(self):
        left = leftovers.read(self._rig.redis.client)
        self._rig.read_tables(self.ledger)
        # After the tables, so that no effect is known without the attempt that wrote it.
        self.ledger.catch_up(self._rig.ledger_folder)
        _, producers = self._crews
        self.ledger.note_kills({name: at + LAG_SECONDS for name, at in producers.killed.items()})
        return judge(self.ledger, self.timeline, left)

    def _kinds_to_come(self):
        return set(Kind) - {fault.kind for fault in self._faults.done}

    def _watch(self, phase):
        time.sleep(0.2)
        ledger, now = self.ledger, time.time()
        ledger.catch_up(self._rig.ledger_folder)
        if deserters := [name for crew in self._crews for name in crew.deserters()]:
            raise RunFailed(f"{', '.join(deserters)} ended without being killed.")
        if now > self._deadline and phase != "draining":
            raise RunFailed(f"Out of time while {phase}, with {ledger.accepted:,} jobs accepted.")
        if now > self._next_progress:
            self._next_progress = now + PROGRESS_SECONDS
            print(
                f"{now - self.origin:4.0f} s  {phase}: {ledger.accepted:,} jobs accepted, "
                f"{len(ledger.finishes):,} run, {len(self._faults.done)} faults",
                flush=True,
            )
