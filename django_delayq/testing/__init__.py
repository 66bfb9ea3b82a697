"""Test a project's jobs with no Redis server, worker or sleep. See docs/how-to/testing.md."""

try:
    from .mixin import DelayQTestMixin
    from .simulation import Simulation
    from .snapshots import JobSnapshot
except ModuleNotFoundError as error:
    if error.name not in ("fakeredis", "lupa", "time_machine"):
        raise
    raise ModuleNotFoundError(
        f"django-delayq's test helpers need the module {error.name!r}. Install django-delayq with "
        'its extra "testing", or run: pip install "fakeredis[lua]" time-machine',
        name=error.name,
    ) from None

__all__ = ["DelayQTestMixin", "JobSnapshot", "Simulation"]
