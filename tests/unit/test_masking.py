import pytest

from django_delayq.masking import mask


@pytest.mark.parametrize(
    ("text", "arguments", "shown"),
    [
        ("no user ann@example.com", {"to": "ann@example.com"}, "no user ***"),
        ("wrong: abc", {"password": "abc"}, "wrong: ***"),
        ("wrong: 4711", {"PIN": 4711}, "wrong: ***"),
        ("wrong: abc", {"options": [{"auth": ("abc",)}]}, "wrong: ***"),
        (repr("two\nlines here"), {"text": "two\nlines here"}, "'***'"),
        (repr(b"\xffbinary data"), {"blob": b"\xffbinary data"}, "b'***'"),
        ("abc and abcdef", {"token": "abc", "secret": "abcdef"}, "*** and ***"),
    ],
)
def test_an_argument_that_an_error_repeats_is_hidden(text, arguments, shown):
    assert mask(text, arguments) == shown


def test_short_innocent_values_and_empty_secrets_leave_the_message_readable():
    text = "order 42 is not paid: None"

    assert mask(text, {"order": 42, "status": "paid", "token": "", "key": None}) == text
