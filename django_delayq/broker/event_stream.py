"""The audit events of one queue that are not in the database yet."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from ..core.job import Event
from .connection.client import Server
from .loss_check import LossCheck, Position
from .repair import Condition
from .wire import parse_event

# Each step reads a few hundred events. A search gives up on events further back.
_MAX_SEARCH_STEPS = 100
# Reading this many events blocks Redis for about 3 ms.
BATCH_SIZE = 2000


class EventBatch(NamedTuple):
    events: list[Event]
    unreadable: int
    deliveries: list[tuple[str, str]]  # the name and the location of each completed delivery
    last_id: str
    is_full: bool  # so more events are probably waiting


class Preview(NamedTuple):
    """A batch that must not be stored until `next_batch` has returned it."""

    batch: EventBatch
    proof: list[bytes]


class EventSearch(NamedTuple):
    events: dict[str, Event]  # each job's latest, by token
    is_complete: bool


class EventStream:
    def __init__(self, server: Server, queue: str) -> None:
        self._server = server
        self.queue = queue
        self.last_stored: Position | None = None  # the latest position that Redis has agreed to
        self.condition = Condition.UNCHANGED  # as of the latest batch
        self._reader = secrets.token_hex(8)

    def next_batch(
        self, stored: Position, size: int = BATCH_SIZE, preview: Preview | None = None
    ) -> EventBatch | LossCheck | None:
        """Drop the events that are `stored` and return the next batch, or None if there is none.

        Returns a `LossCheck` instead if Redis does not know that position, and raises StreamBusy
        while another reader has the lock. The batch is the preview's, if that is still the next.
        """
        # Read from the current primary: an old one could miss that the checkpoint has moved.
        self._server.topology.refresh()
        proof = preview.proof if preview else ()
        reply = self._server.run("offer_events", self.queue, self._reader, *stored, size, *proof)
        if reply[0] in (b"empty", b"busy", b"batch"):
            self.last_stored = stored
        match reply:
            case [b"empty", condition]:
                self.condition = Condition(condition.decode())
                return None
            case [b"busy"]:
                raise StreamBusy
            case [b"batch", batch, condition]:
                self.condition = Condition(condition.decode())
                return preview.batch if preview and batch == b"previewed" else self._batch(*batch)
            case _:
                return LossCheck.parse(reply)

    def preview(self, batch: EventBatch, size: int = BATCH_SIZE) -> Preview | None:
        """Read the batch that follows this one, if there is one. Any thread may call this."""
        match self._server.run("preview_events", self.queue, batch.last_id, size):
            case [[last_id, entries, delivered, is_full], proof]:
                following = self._batch(last_id, entries, delivered, is_full)
                return Preview(following, [proof, *delivered])
        return None

    def release(self) -> None:
        """Let another reader take the next batch without waiting for this one's lock to expire."""
        self._server.run("offer_events", self.queue, self._reader)

    def span(self) -> tuple[int, int] | None:
        """The milliseconds of the oldest and the newest event, or None if there is none."""
        match self._server.run("read_event_span", self.queue):
            case [oldest, newest, _]:
                return int(oldest.partition(b"-")[0]), int(newest.partition(b"-")[0])
        return None

    def length(self) -> int:
        match self._server.run("read_event_span", self.queue):
            case [_, _, length]:
                return int(length)
        return 0

    def newest(self) -> int:
        """The millisecond of the newest event, or 0."""
        return (self.span() or (0, 0))[1]

    def reaches_back_to(self, millis: float) -> bool:
        span = self.span()
        return span is not None and span[0] <= millis

    def latest(self, tokens: Iterable[str]) -> EventSearch:
        wanted, start = set(tokens), "+"
        events: dict[str, Event] = {}
        for _ in range(_MAX_SEARCH_STEPS):
            start, *entries = self._server.run("find_events", self.queue, " ".join(wanted), start)
            events |= {event.job.token: event for event in map(self._parse, entries) if event}
            wanted -= events.keys()
            if not start:
                break
        return EventSearch(events, is_complete=not start)

    def of_job(self, token: str, after: int = 0) -> list[Event]:
        """The job's events, newest first, at least as far back as the version `after`."""
        start = "+"
        events: list[Event] = []
        for _ in range(_MAX_SEARCH_STEPS):
            start, *entries = self._server.run("find_events", self.queue, token, start, "all")
            events += filter(None, map(self._parse, entries))
            if not start or (events and events[-1].job.version <= after + 1):
                break
        return events

    def _batch(
        self, last_id: bytes, entries: list[bytes], delivered: list[bytes], is_full: int
    ) -> EventBatch:
        events = list(filter(None, map(self._parse, entries)))
        deliveries = [each.decode().partition(" ")[::2] for each in delivered]
        unreadable = len(entries) - len(events)
        return EventBatch(events, unreadable, deliveries, last_id.decode(), bool(is_full))

    def _parse(self, entry: bytes) -> Event | None:
        try:
            return parse_event(self.queue, entry)
        except (KeyError, ValueError):
            return None


class StreamBusy(Exception):
    """Another process is storing the queue's events."""
