"""Says which jobs the record list may lack, so that an empty list misleads nobody."""

from collections.abc import Iterator

from django.utils import timezone
from django.utils.translation import gettext

from ...core import registry
from ...core.conf import Config
from ...core.labels import span
from .period import DateRange

_TASKS_NAMED = 5


def unrecorded(config: Config, task: str, period: DateRange) -> Iterator[str]:
    """Notes on what the audit levels leave out, for one task, or for all if `task` is ""."""
    if config.eager:
        yield gettext("Eager mode keeps no records. Dead letters are listed on their page.")
        return
    levels = {each.options.name: each.options.audit or config.audit for each in registry.listed()}
    if task:
        levels = {task: levels.get(task, config.audit)}
    if set(levels.values() or [config.audit]) == {"off"} and config.audit == "off":
        yield gettext("Recording is off. The dead letters are still listed on their page.")
    elif names := _names(levels, "off"):
        text = gettext("Recording is off for %(tasks)s. Dead letters are listed on their page.")
        yield text % {"tasks": names}
    if period.is_of_failures:
        return
    if set(levels.values() or [config.audit]) == {"failures"}:
        yield gettext("Only jobs that have failed, or were changed here, are recorded.")
    elif names := _names(levels, "failures"):
        text = gettext("For %(tasks)s, only jobs that failed or were changed here are recorded.")
        yield text % {"tasks": names}


def pruned(config: Config, state: str, period: DateRange) -> str:
    """A note if retention may have deleted jobs of this period. `state` is "" for every state."""
    kept = [time for each, time in config.retention.items() if state in ("", each)]
    shortest = min((time for time in kept if time is not None), default=None)
    if shortest is None or config.eager:
        return ""
    # A job finishes after it was enqueued and after it failed, and only then starts to age.
    if period.start and timezone.now() - period.start <= shortest:
        return ""
    text = gettext("Jobs that finished over %(time)s ago may be missing: old records are deleted.")
    return text % {"time": span(shortest.total_seconds())}


def _names(levels: dict[str, str], level: str) -> str:
    names = sorted(name for name in levels if levels[name] == level)
    return ", ".join(names[:_TASKS_NAMED] + ["…"] * (len(names) > _TASKS_NAMED))
