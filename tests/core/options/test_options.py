"""Bad input fails at the call. No Redis runs here, so reaching it would be another error."""

import asyncio
import inspect
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import UUID

import pytest

from django_delayq import InvalidOption, Retry, SerializationError, delayed_task, get_queue
from django_delayq.core import fields
from django_delayq.core.job import State, StoredJob
from django_delayq.core.options import Options
from django_delayq.core.options.validators import key_text
from tests.project.tasks import cancel_unpaid, echo

pytestmark = pytest.mark.usefixtures("scratch_registry")


def plain(order_id, *more, note=""):
    """Does little."""
    return order_id


def test_the_defaults_are_the_documented_ones():
    options = Options.for_task("shop.task", {})

    assert (options.queue, options.priority, options.retry) == ("default", 0, Retry(3))
    assert (options.timeout, options.keep_result, options.when.delay) == (600, 600, 0)


@pytest.mark.parametrize(("word", "number"), [("high", 10), ("medium", 0), ("low", -10)])
def test_a_priority_may_be_a_word(word, number):
    assert Options.for_task("shop.task", {"priority": word}).priority == number


@pytest.mark.parametrize("decorator", [delayed_task, delayed_task(), delayed_task(delay=5)])
def test_a_task_still_looks_and_runs_like_its_function(decorator):
    task = decorator(plain)

    assert task(7) == 7
    assert (task.name, task.__doc__) == (f"{__name__}.plain", "Does little.")
    assert inspect.signature(task) == inspect.signature(plain)


def test_an_async_task_can_be_awaited_directly():
    @delayed_task
    async def double(number):
        return number * 2

    assert asyncio.run(double(4)) == 8


def test_using_leaves_the_task_as_it_was():
    assert (echo.using(queue="mail").queue, echo.queue) == ("mail", "default")


@pytest.mark.parametrize(
    "option",
    [
        {"queue": ""},
        {"queue": "a{b}"},
        {"queue": "q" * 41},
        {"queue": None},
        {"delay": float("nan")},
        {"priority": 101},
        {"priority": -101},
        {"priority": True},
        {"priority": "urgent"},
        {"retry": -1},
        {"retry": True},
        {"retry": None},
        {"timeout": 0},
        {"timeout": "five"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_the_decorator_and_by_using(option):
    [name] = option
    with pytest.raises(InvalidOption, match=rf"plain: {name} .*must be"):
        delayed_task(**option)(plain)
    with pytest.raises(InvalidOption, match=rf"echo: {name} .*must be"):
        echo.using(**option)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ({"name": "two words"}, "name must be"),
        ({"name": "n" * 201}, "name must be"),
        ({"aliases": "old"}, "aliases must be a list"),
        ({"aliases": ["bad queue:old"]}, "alias's queue"),
        ({"keep_result": -1}, "keep_result"),
        ({"keep_result": None}, "keep_result"),
    ],
)
def test_a_bad_option_of_a_task_is_refused_when_it_is_declared(option, complaint):
    with pytest.raises(InvalidOption, match=complaint):
        delayed_task(plain, **option)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"delay": 1, "at": datetime(2031, 1, 1, tzinfo=UTC)}, "delay and at"),
        ({"key": 1, "queue": "mail"}, "key and queue"),
        ({"queue": "mial"}, "not declared. Did you mean 'mail'"),
        ({"key": 1, "on_conflict": "kep"}, "Did you mean 'keep'"),
    ],
)
def test_options_of_a_job_that_cannot_work_are_refused(options, complaint):
    with pytest.raises(InvalidOption, match=complaint):
        echo.using(**options)


@pytest.mark.parametrize("value", [1, "", None])
def test_atomic_is_a_flag_or_an_alias(value):
    with pytest.raises(InvalidOption, match="True, False or a database's alias"):
        delayed_task(atomic=value)(plain)


def test_key_and_queue_are_refused_also_in_separate_calls():
    with pytest.raises(InvalidOption, match="key and queue"):
        echo.using(queue="mail").using(key=1)


def test_an_unknown_option_leads_to_the_right_one():
    with pytest.raises(TypeError, match="Did you mean 'priority'"):
        echo.using(priorty=1)
    with pytest.raises(TypeError, match="pass it to @delayed_task"):
        echo.using(keep_result=1)
    with pytest.raises(TypeError, match=r"pass it to using\(\)"):
        delayed_task(plain, key=1)


def test_keys_are_compared_as_text():
    assert key_text(7) == key_text("7")
    assert key_text(UUID(int=7)) == key_text(str(UUID(int=7)))


@pytest.mark.parametrize(
    "key",
    [None, True, 1.0, b"a", (1,), "", "k" * 201, 10**5000, "a\nb", "a\x00", "\ud800"],
    ids=lambda key: type(key).__name__,
)
def test_a_bad_key_is_refused_wherever_keys_are_taken(key):
    with pytest.raises(InvalidOption, match="echo: key "):
        echo.using(key=key)
    with pytest.raises(InvalidOption, match="echo: key "):
        echo.by_key(key)


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((1, 2), {}), ((1,), {"delay": 5}), ((1,), {"order_id": 1})]
)
def test_a_wrong_call_is_a_type_error_that_shows_the_signature(args, kwargs):
    with pytest.raises(TypeError, match=r"cancel_unpaid: .* It takes \(order_id\)"):
        cancel_unpaid.enqueue(*args, **kwargs)


def test_a_refused_argument_is_named_however_it_was_passed():
    task = delayed_task(plain)

    with pytest.raises(SerializationError, match=r"argument 'more\[1\]'"):
        task.enqueue(1, 2, object())
    with pytest.raises(SerializationError, match="argument 'note'"):
        task.enqueue(1, note=object())


def test_arguments_that_are_no_tuple_are_refused_instead_of_being_spread():
    with pytest.raises(TypeError, match=r"\(value,\)"):
        echo.enqueue_many(["a"])
    with pytest.raises(TypeError, match=r"\(value,\)"):
        echo.apply_async("a")


def test_enqueue_many_refuses_a_key():
    with pytest.raises(InvalidOption, match="cannot take a key"):
        echo.using(key=1).enqueue_many([(1,)])


@pytest.mark.parametrize("target", ["orders", dict, echo])
def test_the_decorator_refuses_what_is_no_function(target):
    with pytest.raises(TypeError, match="goes on a function"):
        delayed_task(target)


def test_the_decorator_refuses_a_generator():
    def numbers():
        yield 1

    with pytest.raises(TypeError, match="generator"):
        delayed_task(numbers)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: get_queue("oders"), "Did you mean 'orders'"),
        (lambda: get_queue().jobs("succeeded"), "JobRecord"),
        (lambda: get_queue().replay(task=plain), "a task or its name"),
        (lambda: get_queue().discard(error=""), "an exception class or some text"),
        (lambda: get_queue().discard(error=ValueError()), "an exception class or some text"),
    ],
)
def test_a_bad_request_to_a_queue_is_refused(call, complaint):
    with pytest.raises(InvalidOption, match=complaint):
        call()


def test_a_job_carries_and_shows_a_falsy_option_that_is_not_the_default(monkeypatch):
    field = SimpleNamespace(name="keep_result", in_payload=False, label="Kept")
    monkeypatch.setattr(fields, "OPTIONS", [field])
    monkeypatch.setattr(fields, "LABELLED", [field])
    assert Options("task").extras() == {}
    extras = Options("task", keep_result=0).extras()
    job = StoredJob("default", "token", State.READY, 1, 0, 0, 0, "-", "task", extras, b"", b"")
    assert job.labelled_fields() == {"Kept": 0}
