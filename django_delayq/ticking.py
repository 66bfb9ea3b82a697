"""Turns a periodic task's ticks into jobs. Any number of processes may: Redis takes each once."""

from typing import NamedTuple

from . import codec, ids, registry, terms
from .audit import losses
from .broker import Runner, Watermarks, get_server
from .conf import get_config
from .options import Options

_NEVER = 2**62
# How many of a schedule's ticks are looked for in the records.
_LOOK_BACK = 100


class Fired(NamedTuple):
    ticks: int = 0
    skipped: int = 0  # of those, the ones that would have overlapped a run


class Ticker:
    """`next_tick` is the millisecond from which `fire` has something to do."""

    def __init__(self, options: Options) -> None:
        assert options.schedule is not None
        self.name = options.name
        self.next_tick = 0
        self._schedule = options.schedule
        self._watermarks = _watermarks(options, get_server())
        self._known: int | None = None

    def fire(self, now: int) -> Fired:
        """`now` is by Redis's clock."""
        self._known = self._watermarks.read(self._known)
        fired = Fired()
        if ticks := self._schedule.due(self._known, now):
            tokens = {tick: ids.token_of_tick(self.name, tick) for tick in ticks}
            payload = codec.encode_call((), {}, {}, get_config().max_payload)
            fired = Fired(len(ticks), self._watermarks.advance(tokens, payload))
            self._known = ticks[-1]
        self.next_tick = next(self._schedule.ticks_after(max(now, self._known)), _NEVER)
        return fired


def restore_watermarks(queue: str, runner: Runner) -> None:
    """Whatever Redis has lost, no recorded tick then fires again, and missed ones are caught up."""
    # At a lower level, the last tick with a record is not the last that fired.
    periodic = [options for options in registry.periodic(queue) if options.audit_level == "all"]
    if not periodic:
        return
    now = runner.run("clock", queue) // 1000
    for options in periodic:
        assert options.schedule is not None
        watermarks = _watermarks(options, runner)
        # By their ids, since no index leads from a task to its records.
        ticks = {
            ids.join(queue, ids.token_of_tick(options.name, tick)): tick
            for tick in options.schedule.latest(_LOOK_BACK, watermarks.peek(), now)
        }
        recorded = losses.records(queue).filter(pk__in=ticks).values_list("pk", flat=True)
        if tick := max(map(ticks.__getitem__, recorded), default=None):
            watermarks.note_fired(tick, ids.token_of_tick(options.name, tick))


def _watermarks(options: Options, runner: Runner) -> Watermarks:
    assert options.schedule is not None
    return Watermarks(runner, options.queue, options.schedule, terms.batch_of(options, []))
