"""The base class of context hooks, and the values that its methods receive."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...exceptions import ConfigurationError
from ..text import class_name

NOTHING = nullcontext()


@dataclass(frozen=True, slots=True)
class EnqueueCall:
    """One call of `enqueue` or `enqueue_many`. `job_ids` is filled as the call ends."""

    task: str
    queue: str
    job_ids: list[str] = field(default_factory=list)


@dataclass(slots=True)
class SendCall:
    """One call of `send`. `is_accepted` and the run's `job_id` are set as the call ends."""

    name: str
    is_accepted: bool = False
    job_id: str | None = None  # None if no unfinished run was found


class ContextHook:
    """Subclass it, and list the class in `DELAYQ["CONTEXT"]`.

    One instance serves all the threads of a process, so it must keep nothing of a job on `self`.
    """

    # It is stored with each value, so it has to stay the same while such jobs exist.
    name: ClassVar[str]
    # True promises that `restore` never blocks, which spares each async job a thread.
    async_safe: ClassVar[bool] = False
    # False keeps the value out of the schedules that `repeat()` makes, which outlive the request.
    repeats: ClassVar[bool] = True

    def capture(self) -> Any:
        """Returns the value for the job to carry, of any type valid as an argument, or None."""
        return None

    def restore(self, value: Any) -> AbstractContextManager[object]:
        """Surrounds each attempt. `value` is None for a job that carries none."""
        return NOTHING

    def wrap_enqueue(self, call: EnqueueCall) -> AbstractContextManager[object]:
        """Surrounds each call that enqueues jobs, and the `capture` in it."""
        return NOTHING

    def wrap_step(self) -> AbstractContextManager[object]:
        """Surrounds each step that runs inside its workflow's attempt, and so inside `restore`."""
        return NOTHING

    def wrap_send(self, call: SendCall) -> AbstractContextManager[object]:
        """Surrounds each call that sends a message to a workflow's run."""
        return NOTHING

    def flush(self) -> None:
        """Called after the last job of a worker's process, to send what is still buffered."""


def enter(stack: ExitStack, hook: ContextHook, manager: object) -> None:
    """Like `stack.enter_context`, except that the hook cannot suppress an exception."""
    if manager is NOTHING:
        return
    if not isinstance(manager, AbstractContextManager):
        raise ConfigurationError(
            f"{class_name(type(hook))} returned {class_name(type(manager))} in place of a context "
            "manager. Return one from restore() and the wrap methods, or use @contextmanager."
        )

    def leave(*details: Any) -> None:
        manager.__exit__(*details)

    manager.__enter__()
    stack.push(leave)
