"""Turns a periodic task's ticks into jobs. Any number of processes may: Redis takes each once."""

import json
from typing import NamedTuple

from . import codec, ids, registry, terms
from .audit import losses
from .broker import Watermarks, get_server
from .conf import get_config
from .options import Options

_NEVER = 2**62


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
        self._watermarks = _watermarks(options)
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


def restore_watermarks(queue: str) -> None:
    """So that workers which start after a total loss catch up from the last recorded tick."""
    for options in registry.periodic(queue):
        ticks = losses.records(queue).filter(task=options.name, extras__contains='"tick"')
        for extras in ticks.order_by("-pk").values_list("extras", flat=True)[:1]:
            _watermarks(options).read(json.loads(extras).get("tick"))


def _watermarks(options: Options) -> Watermarks:
    assert options.schedule is not None
    return Watermarks(get_server(), options.queue, options.schedule, terms.batch_of(options, []))
