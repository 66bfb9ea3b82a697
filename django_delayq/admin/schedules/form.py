"""The form that adds or changes a schedule. It saves only the fields that its user has changed."""

import functools
import json
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

from django import forms
from django.core.exceptions import ValidationError
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core import registry
from ...core.options.schedule import read_catch_up
from ...core.text import describe_parameters
from ...core.time_values import from_millis, to_local, to_millis, to_positive_seconds, user_zone
from ...db import schedules
from ...exceptions import InvalidOption
from ...models import Schedule
from ..jobs.due_time_fields import LocalTimeField
from . import arguments

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Schedule]
else:
    _ModelForm = forms.ModelForm

CALL = ("task", *arguments.FIELDS)
TIMING = ("cron", "every", "timezone", "catch_up", "overlap", "until")

# The field that shows an error in a column which the form lacks.
_SHOWN_AT = {"payload": "args", "options": "task", "queue": "task"}
_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


class ArgumentsField(forms.CharField):
    """Gives the JSON list or object that was typed. An empty box is an empty one."""

    widget = forms.Textarea({"rows": 3, "class": "vLargeTextField", "spellcheck": "false"})

    def __init__(self, kind: type, **options: Any) -> None:
        super().__init__(required=False, **options)
        self._kind = kind

    def clean(self, value: Any) -> Any:
        parsed = arguments.parse(text) if (text := super().clean(value)) else self._kind()
        if isinstance(parsed, self._kind):
            return parsed
        if self._kind is list:
            raise ValidationError(gettext('Enter a list in square brackets, as in [42, "weekly"].'))
        raise ValidationError(gettext('Enter names and values in braces, as in {"user_id": 42}.'))


class IntervalField(forms.Field):
    """Reads what `every=` does, such as "5 min"."""

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, timedelta):
            return value
        for unit, seconds in _UNITS.items():
            if not value % timedelta(seconds=seconds):
                return f"{value // timedelta(seconds=seconds)} {unit}"
        return f"{value.total_seconds()} s"

    def to_python(self, value: Any) -> timedelta | None:
        if not (text := unicodedata.normalize("NFKC", value or "").strip()):
            return None
        try:
            return timedelta(seconds=to_positive_seconds(text, "every"))
        except InvalidOption:
            message = gettext(
                "“%(text)s” is not an interval. Enter one above zero, in s, min, h, d or w, "
                "as in “5 min” or “1h 30m”. For months, use a cron expression."
            )
            raise ValidationError(message % {"text": text[:80]}) from None


class EndField(LocalTimeField):
    """Gives a datetime as the database takes it, which is naive without USE_TZ."""

    def prepare_value(self, value: Any) -> Any:
        return f"{to_local(value):%Y-%m-%dT%H:%M:%S}" if isinstance(value, datetime) else value

    def to_python(self, value: Any) -> datetime | None:
        if (time := super().to_python(value)) is None:
            return None
        try:
            return from_millis(max(0, to_millis(time, "until")))
        except InvalidOption as error:
            raise ValidationError(str(error)) from None


class ScheduleForm(_ModelForm):
    task = forms.ChoiceField(label=_("Task"))
    args = ArgumentsField(
        list,
        label=_("Arguments"),
        help_text=_(
            'A JSON list, such as [42, "weekly"]. If you change the task or an argument, '
            "type each secret again, in place of its ***."
        ),
    )
    kwargs = ArgumentsField(
        dict,
        label=_("Keyword arguments"),
        help_text=_('A JSON object, such as {"user_id": 42, "limit": {"$decimal": "9.90"}}.'),
    )
    every = IntervalField(
        label=_("Interval"),
        required=False,
        help_text=_("In place of a cron expression, such as “5 min”. A number alone is seconds."),
    )
    catch_up = forms.IntegerField(
        label=_("Catch up"),
        required=False,
        help_text=_("How many missed ticks run after downtime, from 0 to 100."),
    )
    until = EndField(label=_("Until"), required=False)
    # Digests of the values that the page showed at first. They tell which ones the user changed.
    opened = forms.CharField(widget=forms.HiddenInput, required=False)

    class Meta:
        model = Schedule
        fields = ("task", "key", *TIMING, "is_paused")
        widgets = {"timezone": forms.TextInput({"list": "delayq-zones", "autocomplete": "off"})}
        help_texts = {
            "key": _("Tells this schedule from the task's others, as a customer's id does."),
            "cron": _("Minute, hour, day, month and weekday, such as “0 8 * * mon”."),
            "timezone": _("Such as Europe/Berlin. If it is empty, the site's time zone applies."),
            "overlap": _("Lets a tick run while the last one's run is not over."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stored = arguments.Arguments(self.instance.task, self.instance.payload)
        if not registry.find(self.instance.task):
            self._stored.mask_all()
        self.initial.update((name, self._stored.text(name)) for name in arguments.FIELDS)
        if isinstance(task := self.fields.get("task"), forms.ChoiceField):
            task.choices = _task_choices(self.instance.task)
        text = gettext("The latest time for a tick, in %(zone)s. Leave it empty for no end.")
        self.fields["until"].help_text = text % {"zone": user_zone()}
        shown = {name: self[name].field.prepare_value(self[name].initial) for name in self._names}
        current = {name: self._digest(name, value) for name, value in shown.items()}
        current["call"] = self._digest("call", self.instance.task + self.instance.payload)
        self.initial["opened"] = json.dumps(current)
        self._edited: list[str] = []
        self._conflicts: list[str] = []
        self.has_withheld_secret = False
        if self.is_bound:
            self._merge(shown, current)

    @property
    def _names(self) -> list[str]:
        return [name for name in self.fields if name != "opened"]

    def _digest(self, name: str, value: object) -> str:
        if name in ("overlap", "is_paused"):
            value = bool(value)
        # A browser changes line breaks, and leaves out a time's seconds if they are zero.
        text = "".join(("" if value is None else str(value)).splitlines())
        if name == "until" and text.count(":") == 2:
            text = text.removesuffix(":00")
        return salted_hmac(__name__, ascii(text), algorithm="sha256").hexdigest()[:16]

    def _merge(self, shown: dict[str, Any], current: dict[str, str]) -> None:
        """Gives each field that the user has left alone the value that the row has by now."""
        opened = current
        with suppress(RecursionError, TypeError, ValueError):
            opened = current | json.loads(self["opened"].data)
        data = dict(self.data.items(), opened=self.initial["opened"])
        for name in self._names:
            if self._digest(name, self[name].data) in (opened[name], current[name]):
                data[name] = shown[name]
                continue
            self._edited.append(name)
            # The task and its arguments must fit each other, and a secret's change does not show.
            watched = "call" if name in CALL else name
            if opened[watched] != current[watched]:
                self._conflicts.append(name)
        self.data = data

    @functools.cached_property
    def changed_data(self) -> list[str]:
        return self._edited

    @property
    def changed_columns(self) -> set[str]:
        return {"payload" if name in arguments.FIELDS else name for name in self._edited}

    @property
    def is_preview(self) -> bool:
        return "_preview" in self.data

    def is_valid(self) -> bool:
        """A preview counts as invalid, so that the admin shows the form again and saves nothing."""
        return super().is_valid() and not self.is_preview

    def withhold_typed_secrets(self) -> None:
        """Call this before showing a submitted form again."""
        typed = {name: self.data.get(name) or "" for name in self._edited if name in CALL[1:]}
        safe = arguments.without_typed_secrets(self.data.get("task") or "", typed)
        self.data = {**self.data, **safe}
        self.has_withheld_secret = safe != typed

    def clean_timezone(self) -> str:
        typed: str = self.cleaned_data["timezone"]
        return zones().get("_".join(typed.lower().split()).replace("_/_", "/"), typed)

    def clean_catch_up(self) -> int:
        typed = self.cleaned_data["catch_up"]
        try:
            return 1 if typed is None else read_catch_up(typed)
        except InvalidOption as error:
            raise ValidationError(str(error)) from None

    def clean(self) -> None:
        super().clean()
        if "until" not in self._edited:
            # The text lacks the microseconds, and may name an hour that the clocks repeat.
            self.errors.pop("until", None)
            self.cleaned_data["until"] = self.instance.until
        for name in self._conflicts:
            self.add_error(name, self._conflict(name))
        self._check_timing()
        self._check_key()
        if self._changes_call and not any(map(self.has_error, CALL)):
            self._set_call()

    def _conflict(self, name: str) -> str:
        text = gettext(
            "Someone else has changed this since you opened the form. It is now: %(value)s. "
            "Save again to replace their change with yours."
        )
        value = self.fields[name].prepare_value(self[name].initial)
        return text % {"value": "\N{EN DASH}" if value in (None, "") else value}

    def _check_timing(self) -> None:
        if self.has_error("cron") or self.has_error("every"):
            return
        if bool(self.cleaned_data["cron"]) == (self.cleaned_data["every"] is not None):
            text = gettext("Fill in either a cron expression or an interval, but not both.")
            self.add_error("every" if self.cleaned_data["cron"] else "cron", text)

    def _check_key(self) -> None:
        task, key = self.cleaned_data.get("task"), self.cleaned_data.get("key")
        if not task or not key or {"task", "key"}.isdisjoint(self._edited):
            return
        # A row may have been made under a name that is now an alias.
        found = registry.find(task)
        names = [name for name in registry.names() if registry.find(name) is found] or [task]
        if schedules.rows().filter(task__in=names, key=key).exclude(pk=self.instance.pk).exists():
            text = gettext(
                "This task already has a schedule with the key “%(key)s”. Change that schedule, "
                "or choose another key."
            )
            self.add_error("key", text % {"key": key})

    @property
    def _changes_call(self) -> bool:
        return self.instance.pk is None or not set(CALL).isdisjoint(self._edited)

    def _set_call(self) -> None:
        typed = {name: self.cleaned_data[name] for name in arguments.FIELDS}
        self._stored = self._stored.edited(self.cleaned_data["task"], typed)
        self.instance.payload = self._stored.payload

    def add_error(self, field: str | None, error: Any) -> None:
        """Also places the model's errors, which may concern a column that the form lacks."""
        if field is not None or not hasattr(error, "error_dict"):
            return super().add_error(field, error)
        skips_call = not self._changes_call or any(map(self.has_error, CALL))
        skips_timing = self.has_error("cron") or self.has_error("every")
        for column, errors in error.message_dict.items():
            name = _SHOWN_AT.get(column, column)
            # The model has checked an old value in place of a refused one. And a schedule whose
            # task is gone can still be retimed.
            is_skipped = skips_call if name in CALL else skips_timing and name in ("cron", "every")
            if not is_skipped and not self.has_error(name):
                hide = self._stored.secrets.hide_in_error
                texts = list(map(hide, errors)) if name in CALL else errors
                super().add_error(name if name in self.fields else None, texts)
        return None


@functools.cache
def zones() -> dict[str, str]:
    """The names of the time zones, by their lower case."""
    return {name.lower(): name for name in sorted(available_timezones())}


def _task_choices(current: str) -> list[tuple[str, str]]:
    """The project's tasks. The built-in ones take arguments that only the package can make."""
    choices = {
        each.options.name: f"{each.options.name}{describe_parameters(each.signature)}"
        for each in registry.declarations()
        if each.options.name not in registry.built_in
    }
    if current and current not in choices:
        gone = gettext("%(task)s (no longer declared)") % {"task": current}
        choices[current] = current if registry.find(current) else gone
    return [("", "---------"), *sorted(choices.items())]
