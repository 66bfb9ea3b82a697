import pytest

from django_delayq.core.labels import span


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 ms"),
        (0.00146, "1.5 ms"),
        (0.25, "250 ms"),
        (0.9996, "1 s"),
        (2.54, "2.5 s"),
        (12.4, "12 s"),
        (59.7, "1 min"),
        (216, "3 min 36 s"),
        (1790, "30 min"),
        (3590, "1 h"),
        (4800, "1 h 20 min"),
        (90_000, "1 d 1 h"),
        (86_400 * 400, "400 d"),
    ],
)
def test_a_span_has_the_units_that_suit_its_length(seconds, text):
    assert span(seconds) == text
