"""The record list's filters. Their choices come from the code, to avoid reading every row."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from ...core import registry
from ...core.job import State
from ...core.labels import label
from ...core.text import storable
from ...models import JobRecord


class _Filter(admin.SimpleListFilter):
    parameter_name: str

    def has_output(self) -> bool:
        return True

    @property
    def chosen(self) -> str:
        return storable(self.value() or "", 200)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(**{self.parameter_name: self.chosen}) if self.chosen else queryset


class StateFilter(_Filter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(state.value, label(state)) for state in State if state is not State.PENDING]


class QueueFilter(_Filter):
    title = _("queue")
    parameter_name = "queue"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(name, name) for name in registry.queue_names()]


class TaskFilter(_Filter):
    title = _("task")
    parameter_name = "task"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(found.options.name, found.options.name) for found in registry.listed()]


def choices_of(filters: Iterable[object]) -> dict[str, str]:
    """The chosen task, queue and state. Each is "" if there is none."""
    return {each.parameter_name: each.chosen for each in filters if isinstance(each, _Filter)}


def split_by_index(
    records: QuerySet[JobRecord], chosen: dict[str, str]
) -> list[QuerySet[JobRecord]]:
    """Splits filtered records into querysets, each a time-ordered range of one index.

    Three indexes thus serve every combination of task, queue and state. An index for each
    combination would make seven, and slow down the workers that write the records.
    """
    parts = [records]
    if chosen["task"] and not chosen["queue"]:
        parts = [records.filter(queue=queue) for queue in _queues_of(chosen["task"])]
    if (chosen["task"] or chosen["queue"]) and not chosen["state"]:
        # Query in lifecycle order, so that a job that advances meanwhile is still found.
        parts = [part.filter(state=state.value) for part in parts for state in State]
    return parts


def index_for(chosen: dict[str, str]) -> str:
    """The index that the parts from `split_by_index` must use, or "" if no other one fits them."""
    return next((f"delayq_record_by_{name}" for name in ("task", "queue") if chosen[name]), "")


def _queues_of(task: str) -> Iterator[str]:
    """A task's queues, by seeking through the index. DISTINCT would read all of its records."""
    queues = JobRecord.objects.filter(task=task).order_by("queue").values_list("queue", flat=True)
    queue = queues.first()
    while queue is not None:
        yield queue
        queue = queues.filter(queue__gt=queue).first()
