from datetime import UTC, timedelta, tzinfo
from zoneinfo import ZoneInfo

import pytz
from django.utils import timezone, translation

from tests.core.hooks import jobs
from tests.core.hooks.test_hooks import payloads


class HomeMade(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=-3)

    def dst(self, moment):
        return timedelta()

    def tzname(self, moment):
        return "home"


def only_on_the_site():
    with pytz.open_resource("EST") as rules:
        return ZoneInfo.from_file(rules, key="Mars/Olympus_Mons")


def test_the_language_and_the_time_zone_travel_as_far_as_the_worker_knows_them(burst):
    def enqueued(language, zone, task=jobs.look):
        with translation.override(language), timezone.override(zone):
            return task.enqueue()

    expected = {
        enqueued("de", "Asia/Tokyo"): ["de", "Asia/Tokyo"],
        enqueued("de-at", "Asia/Tokyo", jobs.alook): ["de-at", "Asia/Tokyo"],
        enqueued(None, None): ["en-us", "UTC"],
        enqueued("tlh", timezone.get_fixed_timezone(330)): ["tlh", "+0530"],
        enqueued("en-us", HomeMade()): ["en-us", "home"],
        # The worker has neither.
        enqueued("fr", only_on_the_site()): ["en-us", "UTC"],
        jobs.look.enqueue(): ["en-us", "UTC"],
    }
    spoken = enqueued("de", timezone.get_fixed_timezone(-90), jobs.speak)

    worker = burst("--threads", "1", LANGUAGES=[("en", "English"), ("de", "German")])

    assert [job.result()[1:] for job in expected] == list(expected.values())
    assert spoken.result() == ["Montag", -90 * 60]
    assert "The language 'fr' is not in LANGUAGES" in worker.output
    assert "The time zone 'Mars/Olympus_Mons' is unknown here" in worker.output


def test_only_what_differs_from_the_defaults_is_stored(redis_server, settings):
    settings.LANGUAGE_CODE = "pt-BR"
    for language, zone in [("pt-br", UTC), (None, ZoneInfo.no_cache("UTC")), ("de", None)]:
        with translation.override(language), timezone.override(zone):
            jobs.look.enqueue()

    stored = sorted(payloads(redis_server), key=len)
    assert stored == [b"[[]]", b"[[]]", b'[[],{},{"context":{"language":"de"}}]']
