import pytest

from django_delayq import InvalidOption
from django_delayq.core.options.cron import read_cron


@pytest.mark.parametrize(
    ("cron", "complaint"),
    [
        ("*/90 * * * *", r"the minute '\*/90' would mean only 0\. .* every="),
        ("0 */48 * * *", "the hour .* only 0"),
        ("0 0 */45 * *", "the day of month .* only 1"),
        ("0 0 1 */18 *", "the month .* only 1"),
        ("0 0 * * */14", "the day of week .* only 0"),
        ("5,50/15 * * * *", "'50/15' would mean only 50"),
        ("0 9-17/12 * * *", "only 9"),
        ("0 0 * * mon-fri/5", "only 1"),
        ("0 22-2/6 * * *", "only 22"),
        ("0 0 L/2 * *", "takes no step"),
        ("*/0 * * * *", "bad minute"),
        ("0 24-2 * * *", "bad hour"),
    ],
)
def test_a_step_that_would_never_be_taken_is_refused(cron, complaint):
    with pytest.raises(InvalidOption, match=complaint):
        read_cron(cron)


@pytest.mark.parametrize(
    "cron",
    [
        "*/60 */24 */31 */12 */7",
        "30/60 9-9/1 * * *",
        "*/45 */5 */2 jan-jun/2 0-7",
        "0 0 L * 5L,1#2",
    ],
)
def test_an_expression_that_does_what_it_says_is_left_as_written(cron):
    assert read_cron(cron) == cron


@pytest.mark.parametrize(
    ("cron", "listed"),
    [
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 21-5/4 * * *", "0 21,1,5 * * *"),
        ("0 0 30-2 NOV-feb *", "0 0 30,31,1,2 11,12,1,2 *"),
        ("0 0 * * sat-sun", "0 0 * * 6,0"),
        ("0 0 * * wed,fri-mon", "0 0 * * wed,5,6,0,1"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
    ],
)
def test_a_range_may_wrap_round(cron, listed):
    assert read_cron(cron) == listed
