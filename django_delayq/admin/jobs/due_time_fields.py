"""The form fields for a job's new due time. They refuse what could be read in two ways."""

import re
import unicodedata
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext

from ...core.time_values import format_time, parse_seconds, user_zone


def time_with_zone(millis: int) -> str:
    return f"{format_time(millis)} ({user_zone()})"


class LocalTimeField(forms.Field):
    """Gives an aware datetime. Unlike Django's field, it notices clock changes without USE_TZ."""

    widget = forms.DateTimeInput({"type": "datetime-local"})

    def to_python(self, value: Any) -> datetime | None:
        if not (text := (value or "").strip()):
            return None
        try:
            time = parse_datetime(text)
        except ValueError:
            time = None
        if time is None or ":" not in text:
            raise forms.ValidationError(gettext("Enter a date and a time, as in 2030-12-31 09:30."))
        return time if timezone.is_aware(time) else _in_user_zone(time)


def _in_user_zone(time: datetime) -> datetime:
    zone = user_zone()
    before, after = (time.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    if before is None or after is None or before == after:
        return time.replace(tzinfo=zone)
    if before < after:
        text = gettext(
            "%(time)s does not exist in %(zone)s, because the clocks go forward then. "
            "Choose another time."
        )
    else:
        text = gettext(
            "%(time)s comes twice in %(zone)s, because the clocks go back then. "
            "Choose another time."
        )
    raise forms.ValidationError(text % {"time": time.isoformat(" ", "minutes"), "zone": zone})


class MinutesField(forms.Field):
    """Gives the seconds in "90", "1.5", "1,5" or a duration with units, such as "2h 30m"."""

    # A number input would let the browser drop a decimal comma, and send 15 for "1,5".
    widget = forms.TextInput({"inputmode": "decimal", "size": 8, "autocomplete": "off"})

    def to_python(self, value: Any) -> Decimal | None:
        if not (text := unicodedata.normalize("NFKC", value or "").strip()):
            return None
        if match := re.match(r"([1-9][0-9]{0,2})[.,]([0-9]{3})(?![0-9])", text):
            message = gettext(
                "“%(text)s” could mean %(whole)s or a fraction. Write thousands without a "
                "separator, and a fraction with at most two decimals."
            )
            raise forms.ValidationError(message % {"text": match[0], "whole": match[1] + match[2]})
        text = re.sub(r"(?<![A-Za-z]),(?=[0-9])", ".", text)
        if re.fullmatch(r"[0-9]{0,30}\.?[0-9]{1,30}", text):
            return Decimal(text) * 60
        if (seconds := parse_seconds(text)) is None:
            raise forms.ValidationError(gettext("Enter 0 or more minutes, as in 90 or 1.5."))
        return seconds
