"""The two hooks that every project has: the active language and time zone."""

import logging
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta, tzinfo
from datetime import timezone as fixed_zone
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone, translation

from ..time_values import to_zoneinfo
from .base import NOTHING, ContextHook

logger = logging.getLogger("django_delayq.worker")


class LanguageHook(ContextHook):
    name = "language"
    async_safe = True

    def capture(self) -> str | dict[str, str] | None:
        language, default = translation.get_language(), settings.LANGUAGE_CODE
        if not language or language == default or language == translation.to_language(default):
            return None
        # A project may write to people in a language that is not in LANGUAGES. "unlisted" tells
        # such a language from one that is removed from LANGUAGES while the job waits.
        return language if _is_offered(language) else {"unlisted": language}

    def restore(self, value: Any) -> AbstractContextManager[object]:
        match value:
            case None:
                return NOTHING
            case {"unlisted": str(language)}:
                return translation.override(language)
            case str(language) if _is_offered(language):
                return translation.override(language)
        logger.warning("The language %r is not in LANGUAGES, so a job runs in the default.", value)
        return NOTHING


def _is_offered(language: str) -> bool:
    try:
        translation.get_supported_language_variant(language)
    except LookupError:
        return False
    return True


class TimeZoneHook(ContextHook):
    name = "timezone"
    async_safe = True

    def capture(self) -> str | list[Any] | None:
        zone = timezone.get_current_timezone()
        if zone is timezone.get_default_timezone():
            return None
        if key := _key(zone):
            return None if key == settings.TIME_ZONE else key
        now = datetime.now(zone)
        return [int((now.utcoffset() or timedelta()).total_seconds()), now.tzname() or ""]

    def restore(self, value: Any) -> AbstractContextManager[object]:
        if value is None:
            return NOTHING
        try:
            if isinstance(value, str):
                return timezone.override(ZoneInfo(value))
            seconds, name = value
            return timezone.override(fixed_zone(timedelta(seconds=seconds), name))
        except (LookupError, OSError, TypeError, ValueError):
            logger.warning("The time zone %r is unknown here, so a job runs in the default.", value)
            return NOTHING


def _key(zone: tzinfo) -> str | None:
    """The zone's IANA name, if it has one."""
    if named := to_zoneinfo(zone):
        return named.key
    return "UTC" if zone is UTC else None
