"""What is measured. A line has one series of readings for each contender."""

from typing import NamedTuple


class Line(NamedTuple):
    label: str
    unit: str

    @property
    def is_rate(self):
        """More is better only for these."""
        return self.unit == "jobs/s"


LINES = {
    "default": Line("Drain with records, PostgreSQL", "jobs/s"),
    "sqlite": Line("Drain with records, SQLite", "jobs/s"),
    "checkout": Line("A keyed timer adds to a checkout", "ms"),
    "default-enqueue": Line("One enqueue, PostgreSQL", "ms"),
    "default-bulk": Line("Bulk enqueue, PostgreSQL", "jobs/s"),
    "lateness": Line("Timer lateness at p99", "ms"),
    "records": Line("PostgreSQL per finished job", "bytes"),
    "prune": Line("Pruning a million records", "s"),
    "default-steady": Line("Redis's CPU a job at 100/s, with records", "µs"),
    "default-steady-10": Line("Redis's CPU a job at 100/s, with records, ten workers", "µs"),
    "idle": Line("Idle Redis commands", "a minute"),
    "idle-200": Line("Idle Redis commands, 200 queues", "a minute"),
    "quiet": Line("Idle Redis commands, set to be quiet", "a minute"),
    "kill": Line("20 jobs done after `kill -9`", "s"),
    "drain": Line("Drain, sync, lean", "jobs/s"),
    "async": Line("Drain, async, lean", "jobs/s"),
    "limits": Line("Drain under limits that never bind, lean", "jobs/s"),
    "batches": Line("Drain, 100 jobs a call, unacknowledged", "jobs/s"),
    "steady": Line("Redis's CPU a job at 100/s, lean", "µs"),
    "steady-10": Line("Redis's CPU a job at 100/s, lean, ten workers", "µs"),
    "enqueue": Line("One enqueue, lean", "jobs/s"),
    "bulk": Line("Bulk enqueue, lean", "jobs/s"),
    "bytes": Line("Redis per ready job", "bytes"),
    "bytes-timer": Line("Redis per waiting timer", "bytes"),
    "keyed": Line("Redis per keyed timer", "bytes"),
    "memory": Line("Worker growth with timers", "MB"),
}
