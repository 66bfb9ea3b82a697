from datetime import timedelta

import pytest

from django_delayq.core import codec
from django_delayq.core.redaction.job_text import Display
from tests.project.tasks import echo


def result(encoded):
    return Display(echo.name, b"[[]]").result(encoded)


@pytest.mark.parametrize(
    "value",
    [[], {}, (1,), {2}, set(), {1: "a"}, {"$decimal": "1"}, b"\xff", 10**30, "订单", None],
    ids=repr,
)
def test_values_read_as_they_do_in_python(value):
    assert result(codec.encode(value, 1000)) == repr(value)


def test_arguments_of_an_unknown_task_are_shown_without_names():
    payload = codec.encode_call([1], {"wait": timedelta(seconds=5)}, {"timeout": 9}, 1000)
    assert Display("gone", payload).arguments() == "1, wait=timedelta(0, 5, 0)"


def test_no_text_is_shown_for_an_unknown_task_since_its_secrets_are_unknown_too():
    payload = b'[[["DE89"]],{"iban":"DE89","payees":[{"iban":"DE89"}],"ids":{"order":7}}]'
    shown = Display("gone", payload).arguments()
    assert shown == "***, iban=***, payees=***, ids={'order': 7}"


def test_showing_a_value_never_runs_a_project_s_decoder(monkeypatch):
    monkeypatch.setitem(codec._DECODERS, "$:money", lambda stored: pytest.fail("It was run."))
    assert result(b'{"$:money":[990,"EUR"]}') == "money([990, 'EUR'])"


@pytest.mark.parametrize(
    "payload", [b"[[", b"7", b"[" * 5000, b'[[{"$tuple":1}]]'], ids=lambda payload: payload[:20]
)
def test_a_payload_that_is_no_call_is_shown_as_it_is(payload):
    assert Display(echo.name, payload).arguments() == payload.decode()
