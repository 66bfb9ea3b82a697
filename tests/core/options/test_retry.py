import json
import math
from datetime import timedelta

import pytest

from django_delayq import InvalidOption, JobTimeout, Retry
from django_delayq.core.options.retry import dump_retry, load_retry


def waits(retry, count):
    return [retry.delay(number) for number in range(1, count + 1)]


def test_the_wait_doubles_from_a_minute_up_to_an_hour():
    assert waits(Retry(8, jitter=False), 8) == [60, 120, 240, 480, 960, 1920, 3600, 3600]


def test_backoff_factor_and_cap_can_be_chosen():
    retry = Retry(4, timedelta(seconds=2), factor=3, cap=timedelta(seconds=20), jitter=False)

    assert waits(retry, 4) == [2, 6, 18, 20]


@pytest.mark.parametrize("jitter", [True, False])
@pytest.mark.parametrize("number", [1020, 1025, 1_000_000])
def test_the_wait_at_a_huge_attempt_is_the_cap(number, jitter):
    assert Retry(3, jitter=jitter).delay(number) == 3600
    assert Retry(3, backoff=0, jitter=jitter).delay(number) == 0


def test_jitter_spreads_the_waits_and_never_shortens_them():
    seen = {Retry(3).delay(1) for _ in range(200)}

    assert len(seen) > 100
    assert 60 <= min(seen) <= max(seen) <= 75


def test_a_ladder_gives_exact_waits_and_the_count():
    retry = Retry(delays=[1, timedelta(seconds=5), 7200])

    assert retry.times == 3
    assert waits(retry, 3) == [1, 5, 7200]


def test_a_ladders_last_wait_repeats_if_more_retries_are_asked_for():
    assert waits(Retry(4, delays=[1, 5]), 4) == [1, 5, 5, 5]


def test_only_the_named_errors_and_their_subclasses_are_retried():
    retry = Retry(3, on=(OSError, KeyError))

    assert retry.covers(ConnectionResetError())
    assert retry.covers(KeyError())
    assert not retry.covers(LookupError())
    assert not retry.covers(type("OSError", (Exception,), {})())


def test_a_timeout_is_retried_by_default():
    assert Retry(3).covers(JobTimeout())
    assert not Retry(3, on=OSError).covers(JobTimeout())


@pytest.mark.parametrize("retry", [Retry(0), Retry(2, 1, 3, 9, False, OSError), Retry(delays=[1])])
def test_a_policy_travels_with_a_job_unchanged(retry):
    assert load_retry(json.loads(json.dumps(dump_retry(retry)))) == retry


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"times": None}, "a count"),
        ({"times": -1}, "a count"),
        ({"times": True}, "a count"),
        ({"times": 1.5}, "a count"),
        ({"backoff": -1}, "backoff"),
        ({"backoff": math.nan}, "backoff"),
        ({"cap": math.inf}, "cap"),
        ({"factor": 0.5}, "factor"),
        ({"factor": math.nan}, "factor"),
        ({"jitter": 0.2}, "jitter"),
        ({"on": "OSError"}, "exception classes"),
        ({"on": OSError()}, "exception classes"),
        ({"delays": []}, "delays"),
        ({"delays": "15"}, "delays"),
        ({"delays": 5}, "delays"),
        ({"delays": [1, -1]}, "delays"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(options, complaint):
    with pytest.raises(InvalidOption, match=complaint):
        Retry(**{"times": 3, **options})
