"""The tasks of the saved jobs. Saved data names them, so add to these and change none."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils import timezone, translation

from django_delayq import current_job, delayed_task
from tests.project.journal import note

FAR_OFF = datetime(2200, 1, 1, tzinfo=UTC)
EVERY_TYPE = {
    "json": [None, True, -1, 0.1, "naïve 订单\n\x00", [], {}],
    "numbers": (2**70, 2**2001, float("inf"), Decimal("9.90")),
    "text": [b"\x00\xff", "\ud800"],
    "collections": [{1}, frozenset({2}), {3: 4}, {"$decimal": "not one"}],
    "id": UUID(int=4711),
    "times": [
        date(2024, 2, 29),
        time(9, 30),
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        FAR_OFF,
        timedelta(days=1, microseconds=1),
    ],
}


def _echo(value):
    note("ran")
    return value


@delayed_task(name="echo", queue="shop")
def echo(value=None):
    return _echo(value)


@delayed_task(name="forgetful", queue="shop", keep_result=0)
def forgetful(value=None):
    return _echo(value)


@delayed_task(name="always_recorded", queue="shop", audit="all")
def always_recorded():
    note("ran")


@delayed_task(name="fail", queue="shop")
def fail():
    note("ran")
    raise ValueError("again")


@delayed_task(name="whereabouts", queue="shop")
async def whereabouts():
    return _echo([translation.get_language(), timezone.get_current_timezone_name()])


@delayed_task(name="charge", queue="shop", atomic=True)
def charge():
    return _echo("charged twice")


@delayed_task(name="one_at_a_time", queue="shop", concurrency=1)
def one_at_a_time():
    note("ran")


@delayed_task(name="hourly_ration", queue="shop", rate_limit="1/h")
def hourly_ration():
    note("ran")


@delayed_task(name="new_year", queue="shop", cron="@yearly", timezone="UTC", overlap=True)
def new_year():
    note("tick", year=current_job().tick.year)
    note("ran")


@delayed_task(name="digest", queue="shop")
def digest(value=None):
    note("digest", label=current_job().tick.month)
    return _echo(value)


@delayed_task(name="in_order", queue="shop", ordered=True)
def in_order(label):
    note("in order", label=label)
    note("ran")


@delayed_task(name="webhook", queue="shop", group_rate_limit="1/h")
def webhook():
    note("ran")


@delayed_task(name="collect", queue="mail")
def collect():
    return _echo(current_job().results())


@delayed_task(name="moved", queue="mail", aliases=["shop:moved_away"])
def moved():
    note("ran")


@delayed_task(name="in_paused_queue", queue="paused")
def in_paused_queue():
    note("ran")


@delayed_task(name="in_lost_queue", queue="lost")
def in_lost_queue():
    note("ran")
