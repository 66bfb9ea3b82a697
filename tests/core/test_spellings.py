"""Rates and durations as people type them."""

import pytest

from django_delayq import InvalidOption
from django_delayq.core.rate import Rate
from django_delayq.core.time_values import to_seconds


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("10/min", (10, 60)),
        ("100/hour", (100, 3600)),
        (" 10 / second\n", (10, 1)),
        ("10 Per Minute", (10, 60)),
        ("5/10 seconds", (5, 10)),
        ("1,000/Day", (1000, 86_400)),
        ("7/week", (7, 604_800)),
        ("0.5/s", (1, 2)),
        ("1.5/m", (1, 40)),
        ("10.0/s", (10, 1)),
        ("0.125/s", (1, 8)),
    ],
)
def test_a_rate_may_be_written_out(text, rate):
    assert Rate.parse(text) == rate


@pytest.mark.parametrize(
    "text",
    [
        "10/M",
        "10/month",
        "1,5/s",
        "0,500/s",
        "10.000/d",
        "16.67/s",
        "0.0/s",
        "1/100ms",
        "10/60",
        "/s",
    ],
)
def test_a_rate_that_is_ambiguous_or_cannot_be_kept_is_refused(text):
    with pytest.raises(InvalidOption, match="must be like"):
        Rate.parse(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("15", 15),
        (" 0.5\n", 0.5),
        ("-1", -1),
        ("0s", 0),
        ("250ms", 0.25),
        ("5 Min", 300),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("1 day, 2 hours", 93_600),
        ("PT5M", 300),
        ("01:30:00", 5400),
    ],
)
def test_a_duration_may_be_text(text, seconds):
    assert to_seconds(text, "delay") == seconds


@pytest.mark.parametrize(
    "text",
    ["", "soon", "inf", "1M", "1 month", "P1M", "1:30", "1h30", "1,5h", "2031-01-01 00:00:00"],
)
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(InvalidOption, match="delay must be a timedelta, a number of seconds or"):
        to_seconds(text, "delay")
