"""What the test helpers' worker and eager mode's share: claiming and settling jobs one by one."""

from ...broker import Claims, Client, ExchangeResult, Server
from ...core.job import EventKind, Settlement, State, StoredJob
from ...engine.dependencies import resolver
from ...engine.limits import QueueLimits
from ...exceptions import DelayQError
from ..execution import outcomes
from . import steps


class AllClaims:
    """One in-process worker's claims on every queue. Not thread-safe."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._client = Client(server)
        self._by_queue: dict[str, Claims] = {}

    def claim_one(self, queue: str) -> ExchangeResult:
        return self._of(queue).exchange(1)

    def settle(self, settlement: Settlement) -> State | None:
        claims = self._of(settlement.job.queue)
        claims.settle(settlement)
        [(_, state)] = claims.exchange(0).settled
        return state

    def close(self) -> None:
        self._client.close()

    def _of(self, queue: str) -> Claims:
        if queue not in self._by_queue:
            lease = self.server.config.lease
            self._by_queue[queue] = Claims(self._client, queue, lease, QueueLimits(queue))
        return self._by_queue[queue]


def do_chores(queue: str) -> list[Settlement]:
    """Resolve the queue's dependencies. Returns the jobs that this made dead letters of."""
    deaths: list[Settlement] = []

    def on_death(job: StoredJob, error: DelayQError) -> None:
        deaths.append(outcomes.unretryable(job, error))

    while resolver.do_chores(queue, on_death):
        pass
    return deaths


def error_of(settlement: Settlement, state: State | None) -> BaseException | None:
    """What went wrong in an attempt, if anything did."""
    job = settlement.job
    ended = job._replace(state=state or job.state, outcome=settlement.outcome)
    if state is State.SUCCEEDED and settlement.note and ended.result is not None:
        # If the result is intact, the note means that an atomic task's commit hook raised.
        return DelayQError(f"{job.task} has succeeded: {settlement.note}.")
    # Here an attempt is lost only by a simulated crash.
    has_crashed = settlement.kind is EventKind.LOST and not settlement.dead
    if has_crashed or steps.is_left_to_workflow(settlement):
        return None
    steps.note_traceback(settlement.error)
    return None if settlement.is_intended else settlement.error
