"""The audit events of one queue that are not in the database yet."""

import secrets
from typing import NamedTuple

from ..jobs import Event
from . import wire
from .link import Server

# Each step reads a few hundred events. Further back, the job's record is simply behind.
_MAX_SEARCH_STEPS = 100


class EventBatch(NamedTuple):
    events: list[Event]
    unreadable: int
    last_id: str


class EventStream:
    def __init__(self, server: Server, queue: str) -> None:
        self._server = server
        self.queue = queue
        self._reader = secrets.token_hex(8)

    def next_batch(self, stored: EventBatch | None) -> EventBatch | None:
        """Drop the batch that is `stored` and return the next, or None if there is none.

        Raises StreamBusy while another reader is at work.
        """
        keep_from = "0-0"
        if stored is not None:
            millis, _, sequence = stored.last_id.partition("-")
            keep_from = f"{millis}-{int(sequence) + 1}"
        reply = self._server.run("next_events", self.queue, self._reader, keep_from)
        if reply is None:
            raise StreamBusy
        if not reply:
            return None
        last_id, *entries = reply
        events = [event for event in map(self._parse, entries) if event]
        return EventBatch(events, len(entries) - len(events), last_id.decode())

    def span(self) -> tuple[int, int] | None:
        """The milliseconds of the oldest and the newest event, or None if there is none."""
        match self._server.run("event_span", self.queue):
            case [oldest, newest]:
                return int(oldest.partition(b"-")[0]), int(newest.partition(b"-")[0])
        return None

    def latest(self, token: str) -> Event | None:
        start = "+"
        for _ in range(_MAX_SEARCH_STEPS):
            match self._server.run("find_event", self.queue, token, start):
                case [_, entry]:
                    return self._parse(entry)
                case [position]:
                    start = position
                case _:
                    break
        return None

    def _parse(self, entry: bytes) -> Event | None:
        try:
            return wire.parse_event(self.queue, entry)
        except (KeyError, ValueError):
            return None


class StreamBusy(Exception):
    """Another process is storing the queue's events."""
