"""The signals that follow the end of an attempt."""

from django.dispatch import Signal

from ... import signals
from ...api.job import Job
from ...core import registry
from ...core.job import ENDED_STATES, EventKind, Settlement, State
from ...core.runtime_context import signalling


def _signal_of_end(state: State) -> Signal:
    def call_on_end(settlement: Settlement, **kwargs: object) -> None:
        if (declaration := registry.find(settlement.job.task)) and declaration.on_end:
            declaration.on_end(settlement, state)

    signal = Signal()
    signal.connect(call_on_end, weak=False)
    return signal


# Private signals that call a task's `on_end`, so that it runs on the same terms as receivers.
_ENDS = {state: _signal_of_end(state) for state in ENDED_STATES}
_FINISHES = {EventKind.SUCCEEDED: State.SUCCEEDED, EventKind.DISCARDED: State.DISCARDED}
_FAILURES = (EventKind.FAILED, EventKind.LOST, EventKind.DISCARDED)


def signals_for(settlement: Settlement, state: State | None) -> tuple[Signal, ...]:
    declaration = registry.find(settlement.job.task)
    if declaration and declaration.on_end and state in _ENDS:
        return *_public_signals(settlement, state), _ENDS[state]
    return _public_signals(settlement, state)


def _public_signals(settlement: Settlement, state: State | None) -> tuple[Signal, ...]:
    if state is State.SUCCEEDED:
        return (signals.job_succeeded,)
    # A workflow's step leaves no dead letter. Its run does, unless that catches the failure.
    if state is State.DEAD and not settlement.job.step:
        return signals.job_failed, signals.job_dead
    if state is not None and settlement.kind in _FAILURES:
        return (signals.job_failed,)
    return ()


def send(signal: Signal, settlement: Settlement) -> None:
    if signal in _ENDS.values():
        signal.send_robust(None, settlement=settlement)
        return
    job = settlement.job
    declaration = registry.find(job.task)
    details = {} if signal is signals.job_succeeded else {"error": settlement.error}
    state = State.DEAD if settlement.dead else _FINISHES.get(settlement.kind, State.SCHEDULED)
    with signalling(job._replace(state=state, outcome=settlement.outcome)):
        sender = declaration and declaration.task
        signal.send_robust(sender, job=Job(job.queue, job.token), **details)
