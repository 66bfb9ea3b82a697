"""Schedules as data. A row's `next_tick` is its timer: workers find it through an index.

Every write locks the row, and so does the worker that fires a tick. So a tick fires before a change
commits, or it sees the change.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core import codec, hooks, ids, registry
from ..core.conf import get_config
from ..core.options import Options, related_object, schedule, stored, validators
from ..core.options.cron import MAX_CRON_LENGTH
from ..core.time_values import from_millis, to_millis
from ..exceptions import SerializationError
from . import schedule_checks as checks
from .fields import AboutField, AnyCharField, AnyTextField, TaskField
from .indexes import PausedIndex, SparseIndex

# Workers and `_arm` write these columns, so the values in an instance may be outdated.
TIMER_FIELDS = ("timer_queue", "next_tick", "origin", "fingerprint", "last_job", "skipped")
_BATCH = 500


class Write(NamedTuple):
    """What a write of schedules needs from the layers above the models."""

    now: int  # in milliseconds, by Redis's clock
    installation: str
    cancel_jobs: Callable[[Sequence["Schedule"]], None]  # for rows that are paused or deleted


class ScheduleQuerySet(models.QuerySet[Any]):
    """Bulk writes check each row and set its timer, as `save()` does."""

    @property
    def db(self) -> str:
        """Always the schedules' own database, since a router may name a replica or a tenant's."""
        return getattr(self, "_db") or Schedule._alias()  # noqa: B009

    def about(self, instance: models.Model) -> "ScheduleQuerySet":
        return self.filter(about=related_object.label_of(instance))

    def get_or_create(self, defaults: Any = None, **kwargs: Any) -> tuple[Any, bool]:
        if "task" in kwargs:
            defaults = {"task": kwargs["task"], **(defaults or {})}
        return super().get_or_create(_with_task_wrapped(defaults), **kwargs)

    def update_or_create(
        self, defaults: Any = None, create_defaults: Any = None, **kwargs: Any
    ) -> tuple[Any, bool]:
        return super().update_or_create(_with_task_wrapped(defaults), create_defaults, **kwargs)

    def bulk_create(self, objs: Iterable[Any], *args: Any, **kwargs: Any) -> list[Any]:
        schedules = list(objs)
        with Schedule._writing(self.db) as write:
            for each in schedules:
                each._start(write)
            super().bulk_create(schedules, *args, **kwargs)
            # A conflict changes only some of a row's columns, so update() must set its timer.
            for batch in _in_batches(schedules if kwargs.get("update_conflicts") else ()):
                tasks, keys = {each.task for each in batch}, {each.key for each in batch}
                rows = Schedule.objects.using(self.db).filter(task__in=tasks, key__in=keys)
                rows.update(task=models.F("task"), is_paused=models.F("is_paused"))
        return schedules

    def bulk_update(self, objs: Iterable[Any], fields: Any, batch_size: int | None = None) -> int:
        schedules, names = list(objs), _columns(fields)
        for each in schedules:
            for name in names:
                setattr(each, name, checks.normalized(name, getattr(each, name)))
        return super().bulk_update(schedules, names, batch_size)

    def update(self, **values: Any) -> int:
        values = {name: checks.normalized(name, value) for name, value in values.items()}
        table, count = Schedule._base_manager.using(self.db), 0
        with Schedule._writing(self.db) as write:
            for batch in _in_batches(list(self.values_list("pk", flat=True))):
                # The filter is applied again, in case another transaction has changed a row.
                count += super(ScheduleQuerySet, self.filter(pk__in=batch)).update(**values)
                rows, changed = list(table.filter(pk__in=batch).select_for_update()), set[str]()
                for row in rows:
                    before = vars(row).copy()
                    checks.check(row, values)
                    row._arm(write.now)
                    changed.update(name for name in before if before[name] != vars(row)[name])
                if changed:
                    table.bulk_update(rows, changed)
                if "is_paused" in values:
                    write.cancel_jobs([row for row in rows if row.is_paused])
        self._result_cache = None
        return count

    def delete(self) -> tuple[int, dict[str, int]]:
        table, count = Schedule._base_manager.using(self.db), 0
        with Schedule._writing(self.db) as write:
            for batch in _in_batches(list(self.values_list("pk", flat=True))):
                # The filter is applied again, as in `update`.
                found = table.filter(pk__in=self.filter(pk__in=batch).values("pk"))
                write.cancel_jobs(rows := list(found.select_for_update()))
                count += table.filter(pk__in=[row.pk for row in rows]).delete()[0]
        self._result_cache = None
        return count, {Schedule._meta.label: count} if count else {}

    # As in Django, `Schedule.objects.delete()` must not exist.
    delete.queryset_only = True  # type: ignore[attr-defined]


class Schedule(models.Model):
    """Runs a task with fixed arguments at each tick. `repeat()` makes one."""

    # The app sets these, since they need the layers above this one.
    _alias: ClassVar[Callable[[], str]]
    _writing: ClassVar[Callable[[str], AbstractContextManager[Write]]]

    task = TaskField(_("task"), max_length=validators.MAX_NAME_LENGTH)
    key = AnyCharField(_("key"), max_length=validators.MAX_KEY_LENGTH)
    about = AboutField(_("about"), max_length=related_object.MAX_LENGTH, blank=True)
    # As a job's, with no override but the context. `args` and `kwargs` read and write it.
    payload = AnyTextField(_("payload"), default="[[]]")
    queue = models.CharField(_("queue"), max_length=40, blank=True)  # empty for the task's own
    options = models.JSONField(_("options"), default=dict, blank=True)  # see core/options/stored.py

    cron = models.CharField(_("cron expression"), max_length=MAX_CRON_LENGTH, blank=True)
    every = models.DurationField(_("interval"), null=True, blank=True)
    timezone = models.CharField(_("time zone"), max_length=64, blank=True)
    catch_up = models.PositiveSmallIntegerField(_("catch up"), default=1)
    overlap = models.BooleanField(_("overlap"), default=False)
    until = models.DateTimeField(_("until"), null=True, blank=True)
    is_paused = models.BooleanField(_("paused"), default=False)

    # Only this installation's workers fire it, so a copy of the database does not.
    installation = models.CharField(max_length=8, default="", editable=False)
    # The queue whose workers fire it. Empty until a worker that can fire it has seen it.
    timer_queue = models.CharField(max_length=40, default="", editable=False)
    # In milliseconds, as is `origin`, from which an interval counts. Null if no tick is to come.
    next_tick = models.BigIntegerField(null=True, default=0, editable=False)
    origin = models.BigIntegerField(default=0, editable=False)
    # Of the timing that gave `next_tick`. A worker that finds another sets the timer anew.
    fingerprint = models.CharField(max_length=8, default="", editable=False)
    last_job = models.CharField(max_length=64, default="", editable=False)  # the last tick's
    skipped = models.PositiveIntegerField(default=0, editable=False)  # ticks, while that job ran

    objects = ScheduleQuerySet.as_manager()

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        constraints = [models.UniqueConstraint(fields=["key", "task"], name="delayq_schedule_once")]
        indexes = [
            models.Index(
                fields=["installation", "timer_queue", "next_tick"], name="delayq_schedule_timer"
            ),
            models.Index(
                fields=["task", "timer_queue", "queue", "id"], name="delayq_schedule_by_task"
            ),
            SparseIndex(fields=["about", "id"], name="delayq_schedule_by_about"),
            PausedIndex(fields=["is_paused", "task", "id"], name="delayq_schedule_paused"),
        ]

    def __str__(self) -> str:
        return f"{self.task} {self.key}"

    def save(self, **kwargs: Any) -> None:
        """Check the schedule as `repeat()` does, and store it with its next tick."""
        alias = kwargs.pop("using", None) or Schedule._alias()
        with Schedule._writing(alias) as write:
            is_new = self.pk is None or kwargs.get("force_insert")
            row = None if is_new else self._locked(alias)
            if row:
                kwargs["update_fields"] = self._change(row, kwargs.get("update_fields"), write)
            elif is_new or self._state.adding:
                self._start(write)
            else:
                raise self.DoesNotExist(
                    f"The schedule {self} has been cancelled. Call repeat() to make it again."
                )
            super().save(using=alias, **kwargs)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        alias = using or Schedule._alias()
        with Schedule._writing(alias) as write:
            if row := self._locked(alias):
                write.cancel_jobs([row])
            return super().delete(alias, keep_parents)

    @property
    def next_at(self) -> datetime | None:
        """The time of the next tick, or None if the schedule is paused or has ended."""
        return from_millis(self.next_tick) if self.next_tick else None

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(codec.decode_call(self.payload.encode()).args)

    @args.setter
    def args(self, args: Sequence[object]) -> None:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple or a list, not {type(args).__name__}.")
        self._set_call(args, self.kwargs)

    @property
    def kwargs(self) -> Mapping[str, Any]:
        # Read-only, since a change to the decoded copy would be lost.
        return MappingProxyType(codec.decode_call(self.payload.encode()).kwargs)

    @kwargs.setter
    def kwargs(self, kwargs: Mapping[str, object]) -> None:
        if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
            raise TypeError("kwargs must be a dict whose keys are the parameters' names.")
        self._set_call(self.args, kwargs)

    def pause(self) -> bool:
        """Stop the ticks, and cancel their unstarted jobs. Returns False if the row is gone."""
        return self._set_paused(True)

    def resume(self) -> bool:
        """Go on with the next tick from now. Those that fell in the pause do not run."""
        return self._set_paused(False)

    def cancel(self) -> bool:
        """Delete the schedule, and cancel its ticks' unstarted jobs."""
        count, _ = Schedule.objects.filter(pk=self.pk).delete()
        self.next_tick = None
        return count > 0

    def count_from(self, moment: datetime) -> bool:
        """Set the ticks as if the schedule had been made at a moment in the past or the future."""
        since, alias = to_millis(moment, "moment"), Schedule._alias()
        with Schedule._writing(alias) as write:
            if row := self._locked(alias):
                row._set_timer(since)
                row._arm(write.now)
                models.Model.save(row, using=alias, update_fields=TIMER_FIELDS)
                self.refresh_from_db(alias, TIMER_FIELDS)
        return row is not None

    async def acount_from(self, moment: datetime) -> bool:
        return await sync_to_async(self.count_from)(moment)

    async def apause(self) -> bool:
        return await sync_to_async(self.pause)()

    async def aresume(self) -> bool:
        return await sync_to_async(self.resume)()

    async def acancel(self) -> bool:
        return await sync_to_async(self.cancel)()

    # A template that names one of these, as in {% if schedule.pause %}, must not call it.
    pause.alters_data = resume.alters_data = cancel.alters_data = True  # type: ignore[attr-defined]

    def clean(self) -> None:
        if errors := checks.errors_by_field(self):
            raise ValidationError(errors)

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        # Django would turn a task or an object into text, and refuse "1h". `clean` reads those.
        kinds = {"task": str, "about": str, "every": timedelta}
        unread = [name for name, kind in kinds.items() if not isinstance(getattr(self, name), kind)]
        super().clean_fields([*(exclude or ()), *unread])

    def timing(self) -> schedule.Schedule:
        """When it ticks. Raises InvalidOption if the columns do not say."""
        timing = checks.read_timing(
            self.cron, self.every, self.timezone, self.catch_up, self.overlap, self.until
        )
        if isinstance(timing, schedule.Interval):
            return replace(timing, origin=self.origin)
        return timing

    def job_options(self) -> Options:
        """The options of a tick's job. Raises InvalidOption if the task is gone, for example."""
        options = checks.declaration_of(self).options
        if self.options != {}:
            options = stored.load_options(options, self.options)
        # Limits are counted in the task's own queue, even if the schedule is older than they are.
        if self.queue and not options.is_limited:
            return replace(options, queue=registry.require_queue(self.queue))
        return options

    def _replace(self, alias: str, write: Write, columns: Mapping[str, object]) -> None:
        """Save a new or a locked row with the values of a `repeat()`."""
        for name, value in {**columns, "is_paused": False}.items():
            setattr(self, name, value)
        checks.check(self)
        if self.every is not None or self.installation != write.installation:
            self._set_timer(write.now)
        self.installation = write.installation
        self._arm(write.now)
        super().save(using=alias)

    def _set_timer(self, now: int) -> None:
        """Set `next_tick` as for a new schedule, so that no tick up to `now` fires."""
        self.origin = now
        self.next_tick, self.fingerprint = self._tick_after(now), self.timing().fingerprint

    def _tick_after(self, now: int) -> int | None:
        # A clock that is behind the workers' must not make the last tick fire again.
        return next(self.timing().ticks_after(max(now, self._last_tick())), None)

    def _last_tick(self) -> int:
        return ids.created_millis(parts[1]) if (parts := ids.split(self.last_job)) else 0

    def _arm(self, now: int) -> None:
        """Bring the timer into line with the other columns. An unchanged timing keeps its tick."""
        if self.is_paused:
            self.next_tick = None
        elif (timing := self.timing()).fingerprint != self.fingerprint:
            self._set_timer(now)
        elif self.next_tick is None:
            self.next_tick = self._tick_after(now)
        elif timing.until is not None and self.next_tick > timing.until:
            self.next_tick = None

    def _start(self, write: Write) -> None:
        """Prepare a new row."""
        checks.check(self)
        self.installation, self.last_job, self.skipped = write.installation, "", 0
        self._set_timer(write.now)
        self._arm(write.now)

    def _change(self, row: "Schedule", names: Iterable[str] | None, write: Write) -> set[str]:
        """Apply this instance's values to the stored row, and take the row's timer."""
        if names is None:
            editable = {field.name for field in self._meta.fields if field.editable}
            names = editable - {"id"} - self.get_deferred_fields()
        names = _columns(names)
        changed = {name for name in names if getattr(self, name) != getattr(row, name)}
        for name in changed:
            setattr(row, name, getattr(self, name))
        checks.check(row, changed)
        row._arm(write.now)
        if row.is_paused and "is_paused" in changed:
            write.cancel_jobs([row])
        names.update(TIMER_FIELDS)
        for name in names:
            setattr(self, name, getattr(row, name))
        return names

    def _locked(self, alias: str) -> "Schedule | None":
        return Schedule._base_manager.using(alias).select_for_update().filter(pk=self.pk).first()

    def _set_paused(self, is_paused: bool) -> bool:
        self.is_paused = is_paused
        try:
            self.save(update_fields=["is_paused"])
        except self.DoesNotExist:
            return False
        return True

    def _set_call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        context = hooks.stored_context(self.payload.encode())
        overrides = {hooks.CONTEXT: context} if context else {}
        try:
            payload = codec.encode_call(args, kwargs, overrides, get_config().max_payload)
        except codec.EncodeError as error:
            culprit = "the payload" if error.argument is None else f"argument {error.argument!r}"
            raise SerializationError(f"{self.task}: {culprit} {error}") from None
        self.payload = payload.decode()


def _columns(names: Iterable[str]) -> set[str]:
    return {"payload" if name in ("args", "kwargs") else name for name in names}


def _with_task_wrapped(defaults: Any) -> Any:
    # Django calls a callable value, which would run the task.
    task = (defaults or {}).get("task")
    return {**defaults, "task": lambda: task} if hasattr(task, "using") else defaults


def _in_batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
