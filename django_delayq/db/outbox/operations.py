"""An operation on jobs, and the row that keeps it until Redis and the records have it."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...broker import Batch, Cancel, Change, Discard, Move, Origin, Replay, Subject, get_store
from ...core import ids
from ...core.job import State, StoredJob
from ...core.time_values import When

# A reader passes over keys that it does not know. One that it must not miss needs a new format.
_FORMAT = 1
_CHANGES: dict[str, type[Change]] = {
    "enqueue": Batch,
    "cancel": Cancel,
    "reschedule": Move,
    "replay": Replay,
    "discard": Discard,
}


class Operation(NamedTuple):
    queue: str
    change: Change
    # For an enqueue that keeps its key's holder: the task's names in the queues that it has left.
    elsewhere: Mapping[str, Sequence[str]] = {}
    origin: Origin | None = None  # the direct write that this one stands in for

    @property
    def subject(self) -> Subject | None:
        """The jobs that it acts on besides any that it adds. A row has only one dead letter."""
        if isinstance(self.change, Replay | Discard):
            return Subject(self.change.letters[0][0])
        if not isinstance(self.change, Batch):
            return self.change.subject
        return None if self.change.key is None else Subject(self.change.key, self.change.names)

    @property
    def tokens(self) -> list[str]:
        """Those of the jobs that it adds."""
        return [token for token, _ in self.change.jobs] if isinstance(self.change, Batch) else []

    @property
    def group(self) -> str:
        subject = self.subject
        if subject is None:
            return ids.group_of_token(self.tokens[0])
        group_of = ids.group_of_key if subject.names else ids.group_of_token
        return group_of(subject.token_or_key)

    @property
    def is_timed(self) -> bool:
        change = self.change
        if isinstance(change, Batch) and (change.ceiling or "expires_in" in change.extras):
            return True
        return isinstance(change, Batch | Move) and not change.when.is_now

    def called_at(self, now: float) -> "Operation":
        """With its times made absolute, so that waiting in the outbox does not move them."""
        if not isinstance(self.change, Batch | Move):
            return self
        change = self.change._replace(when=self.change.when.fixed(now))
        if isinstance(change, Batch) and change.ceiling:
            change = change._replace(ceiling=change.ceiling.fixed(now))
        if isinstance(change, Batch) and "expires_in" in change.extras and not change.when.is_fixed:
            expires = math.ceil(now * 1000) + int(change.extras["expires_in"])
            change = change._replace(extras={**change.extras, "expires": expires})
        return self._replace(change=change)

    def resolved(self) -> Change:
        """The change as Redis should get it now. No script can see into another queue."""
        if isinstance(self.change, Batch) and self.change.key is not None:
            for queue, names in self.elsewhere.items():
                holder = get_store(queue).lookup(Subject(self.change.key, names))
                if holder and holder.state is not State.RUNNING:
                    return self.change._replace(on_conflict=holder.id)
        return self.change

    def pending_job(self, token: str, now: float) -> StoredJob:
        batch = self.change
        assert isinstance(batch, Batch)
        due = batch.when.fixed(now).at_millis or 0
        return StoredJob(
            queue=self.queue,
            token=token,
            state=State.PENDING,
            version=0,
            due=max(due, int(now * 1000)),
            priority=batch.priority,
            attempts=0,
            claim="-",
            task=batch.names[0],
            extras={"key": batch.key, "about": batch.extras.get("about")},
            outcome=b"",
            payload=dict(batch.jobs)[token],
        )


class Row(NamedTuple):
    """`operation` is None if this version cannot read it. `called` is in microseconds."""

    token: str
    database: str
    group: str
    called: int
    operation: Operation | None
    id: int = 0


def encode(operation: Operation) -> str:
    change = operation.change
    body: dict[str, Any] = {"format": _FORMAT, "verb": change.verb, **change._asdict()}
    if isinstance(change, Batch | Move):
        body["when"] = [change.when.at_millis, change.when.is_fixed]
    if isinstance(change, Batch):
        body["jobs"] = [(token, payload.decode()) for token, payload in change.jobs]
        if ceiling := body.pop("ceiling"):
            body["ceiling"] = [ceiling.at_millis, ceiling.is_fixed]
        if not change.extras:
            del body["extras"]
    elif not change.by:
        del body["by"]
    if operation.elsewhere:
        body["elsewhere"] = operation.elsewhere
    if operation.origin:
        body["origin"] = operation.origin
    return json.dumps(body, separators=(",", ":"))


def decode(queue: str, text: str) -> Operation | None:
    try:
        body = json.loads(text)
        if body.pop("format") != _FORMAT:
            return None
        elsewhere, origin = body.pop("elsewhere", {}), body.pop("origin", None)
        for name in body.keys() & {"when", "ceiling"}:
            body[name] = When(0, *body[name])
        if "subject" in body:
            body["subject"] = Subject(*body["subject"])
        if "jobs" in body:
            body["jobs"] = [(token, payload.encode()) for token, payload in body["jobs"]]
        kind = _CHANGES[body["verb"]]
        change = kind(**{name: body[name] for name in kind._fields if name in body})
        change.arguments()
        return Operation(queue, change, dict(elsewhere), origin and tuple(origin))
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
