"""How a workflow's steps appear to a test, and to a caller in eager mode."""

from ...api.workflows.steps import record_step
from ...core import exception_groups
from ...core.job import EventKind, Settlement
from ...core.text import class_name
from ...exceptions import StepFailed


def is_bookkeeping(task: str) -> bool:
    """Whether the task is the built-in one that follows a step's job."""
    return task == record_step.name


def is_left_to_workflow(settlement: Settlement) -> bool:
    """Whether this is a step's last failure, which the body gets as StepFailed and may catch."""
    is_last = settlement.dead or settlement.kind is EventKind.DISCARDED
    if settlement.error is None or not (is_last and settlement.job.step):
        return False
    # A mock's assertion or a pytest.fail() must reach the test, whatever the body catches.
    return all(
        isinstance(error, Exception) and not isinstance(error, AssertionError)
        for error in exception_groups.members(settlement.error)
    )


def note_traceback(error: BaseException | None) -> None:
    """Show where a step failed. The error itself may be from an attempt that is long over."""
    if isinstance(error, StepFailed) and error.error and error.error.traceback:
        error.add_note(f"The step failed here:\n{error.error.traceback.rstrip()}")


def has_failed_with(error: BaseException, classes: tuple[type[BaseException], ...]) -> bool:
    """Whether `error` is the StepFailed for one of these errors, of which it has only the name."""
    if not isinstance(error, StepFailed) or error.error is None:
        return False
    left = list(classes)
    while left:
        if class_name(cls := left.pop()) == error.error.type:
            return True
        left += cls.__subclasses__()
    return False
