"""Lets a supervisor renew its children's leases, and take over the jobs of dead processes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..core.job import Settlement, State, StoredJob
from ..exceptions import BrokerError
from . import wire
from .batching import in_batches
from .connection.client import Client, ClientPool, ScriptRunner, Server
from .loss_check import Position
from .workers import Heartbeat, WorkerProfile


class Renewed(NamedTuple):
    next_expiry: float | None  # seconds until some lease runs out
    has_poison_jobs: bool
    stored: Position
    silent_owners: list[str]
    is_quiet: bool  # nobody had a lease, and no poison job is waiting


class Checked(NamedTuple):
    """Claim ids by status. A claim in neither set belongs to a job that Redis has forgotten."""

    held: set[str]
    taken: set[str]  # the job runs again under another claim, or has ended


class Leases:
    """A supervisor's leases on one queue."""

    def __init__(self, server: Server, queue: str, limits: Callable[[], str] = str) -> None:
        self._lease = server.config.lease
        # One thread renews on all nodes, so a silent node must not delay the others' renewals.
        is_sharded = server.topology.is_sharded
        self._runner: ScriptRunner = (
            ClientPool(server, short_timeout(server)) if is_sharded else server
        )
        self._limits = limits
        self._heartbeat = Heartbeat()
        self._key_count = "-"
        self.queue = queue

    def renew(
        self,
        owners: Iterable[str],
        profile: WorkerProfile | None = None,
        *,
        has_isolated_process: bool = False,
    ) -> Renewed:
        header = f"{round(self._lease * 1000)} {not has_isolated_process:d} {self._key_count}"
        with self._heartbeat.sending(profile) as heartbeat:
            expiry, flags, epoch, stored, *silent = self._runner.run(
                "renew_leases", self.queue, header, self._limits(), heartbeat, *owners
            )
        self._key_count = flags[-1:].decode()
        return Renewed(
            None if expiry < 0 else expiry / 1000,
            b"s" in flags,
            Position(epoch.decode(), stored.decode()),
            [owner.decode(errors="replace") for owner in silent],
            b"q" in flags,
        )

    def expire_group_limits(self) -> None:
        """Have Redis delete the groups' windows and holds as they run out, if no worker is left."""
        lease, rank = round(self._lease * 1000), 0
        while rank := self._runner.run("expire_group_limits", self.queue, lease, rank):
            pass

    def check_claims(self, owner: str, claim_ids: Iterable[str]) -> Checked:
        letters: dict[str, str] = {}
        for batch in in_batches(claim_ids, len):
            reply = self._runner.run("check_claims", self.queue, owner, *batch)
            letters.update(zip(batch, reply.decode(), strict=True))
        return Checked(
            held={claim for claim, letter in letters.items() if letter == "h"},
            taken={claim for claim, letter in letters.items() if letter == "t"},
        )

    def claimed_by(self, owner: str, *, gone: bool) -> list[StoredJob]:
        """Return some of the owner's jobs, but only if it is `gone` or its lease has expired."""
        found = self._runner.run("list_claimed", self.queue, owner, "gone" if gone else "silent")
        return [wire.parse_job(self.queue, text) for text in found]

    def settle(self, settlements: Sequence[Settlement]) -> list[tuple[Settlement, State | None]]:
        endings = map(wire.settlement, settlements)
        states = self._runner.run("settle", self.queue, self._limits(), *endings)
        return list(zip(settlements, wire.parse_states(states), strict=True))


class PositionReader:
    """Reads a queue's audit position in one plain command, where any script costs three."""

    def __init__(self, server: Server, client: Client) -> None:
        self._server = server
        self._client = client

    def position(self, queue: str) -> Position | None:
        """Return the position, or None if Redis has no such queue or does not answer."""
        meta = self._server.key(queue, "meta")
        try:
            epoch, stored = self._client.command(queue, "HMGET", meta, "epoch", "stored")
        except BrokerError:
            return None
        return Position(epoch.decode(), (stored or b"0-0").decode()) if epoch else None


def short_timeout(server: Server) -> float:
    return max(server.config.lease / 6, 0.25)
