"""Tasks that have other decorators, or are declared in a class."""

import contextlib
import functools
import importlib
import json
from unittest import mock

import pytest
import sentry_sdk
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction

from django_delayq import ConfigurationError, delayed_task
from django_delayq.core import discovery
from django_delayq.core.redaction.scrubber import Scrubber

pytestmark = pytest.mark.usefixtures("scratch_registry")


def supplies_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("db", *args, **kwargs)

    return wrapper


def supplies_by_name(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs["db"] = "db"
        return function(*args, **kwargs)

    return wrapper


def supplies_by_partial(function):
    bound = functools.partial(function, "db")

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return bound(*args, **kwargs)

    return wrapper


def takes_a_tenant(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(kwargs.pop("tenant"), *args, **kwargs)

    return wrapper


def names_its_own(function):
    @functools.wraps(function)
    def wrapper(number):
        return function("db", number)

    return wrapper


class Supplier:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__("db", *args, **kwargs)


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def hides(function):
    return lambda *args: function(*args)


def in_a_coroutine(function):
    @functools.wraps(function)
    async def wrapper(*args):
        return function(*args)

    return wrapper


def look_up(db, order):
    return [db, order]


def numbers():
    yield 1


async def anumbers():
    yield 1


async def adouble(number):
    return number * 2


@pytest.mark.parametrize(
    ("decorator", "args", "kwargs"),
    [
        (supplies_first, [7], {}),
        (supplies_by_name, [], {"order": 7}),
        (supplies_by_partial, [7], {}),
        (takes_a_tenant, [7], {"tenant": "db"}),
        (names_its_own, [], {"number": 7}),
        (Supplier, [7], {}),
        (lambda function: passes_on(supplies_first(transaction.atomic(function))), [7], {}),
    ],
)
def test_a_call_that_works_through_a_decorator_can_be_enqueued(delayq, decorator, args, kwargs):
    task = delayed_task(decorator(look_up))

    job = task.enqueue(*args, **kwargs)

    delayq.assert_scheduled(task, args=args, kwargs=kwargs)
    delayq.run()
    assert job.result() == task(*args, **kwargs) == ["db", 7]


def test_a_periodic_task_may_get_its_argument_from_a_decorator(delayq):
    @delayed_task(every=60)
    @mock.patch("os.getcwd", return_value="here")
    def locate(getcwd):
        return getcwd()

    job = locate.enqueue()

    delayq.run()
    assert job.result() == "here"


@pytest.mark.parametrize(
    "decorator",
    [
        passes_on,
        transaction.atomic,
        functools.lru_cache,
        sync_to_async,
        staticmethod,
        names_its_own,
    ],
)
def test_a_wrong_call_is_still_refused_if_the_decorator_cannot_make_it_right(decorator):
    task = delayed_task(decorator(look_up))

    with pytest.raises(TypeError, match="too many positional arguments"):
        task.enqueue(1, 2, 3)


@pytest.mark.parametrize("decorator", [supplies_first, names_its_own])
def test_a_secret_is_masked_although_a_decorator_shifts_it(decorator):
    @delayed_task
    @decorator
    def log_in(db, password): ...

    payload, _ = Scrubber(log_in.name).scrub(json.dumps([["hunter2hunter2"]]), "", 1)[:2]

    assert "hunter2" not in payload


@pytest.mark.parametrize(
    "function",
    [
        passes_on(adouble),
        hides(adouble),
        async_to_sync(adouble),
        sentry_sdk.trace(adouble),
        staticmethod(adouble),
        sync_to_async(lambda number: number * 2),
        in_a_coroutine(lambda number: number * 2),
    ],
)
def test_sync_and_async_wrappers_run_their_function(delayq, function):
    job = delayed_task(function, name="double").enqueue(21)

    delayq.run()

    assert job.result() == 42


@pytest.mark.parametrize("generator", [numbers, anumbers])
@pytest.mark.parametrize("decorator", [passes_on, transaction.atomic, staticmethod])
def test_a_generator_under_a_decorator_is_refused(decorator, generator):
    with pytest.raises(TypeError, match="generator would never run"):
        delayed_task(decorator(generator))


@pytest.mark.parametrize(
    "function",
    [
        hides(numbers),
        hides(anumbers),
        contextlib.contextmanager(numbers),
        in_a_coroutine(numbers),
        lambda: (number for number in [1]),
    ],
)
def test_a_job_whose_work_was_never_started_does_not_succeed(delayq, function):
    job = delayed_task(function, name="idle").enqueue()

    with delayq.allow_failures():
        delayq.run()

    assert (job.state, job.attempts) == ("dead", 1)
    assert "never ran" in job.info().error.message


def test_a_decorator_may_run_the_generator_itself(delayq):
    @functools.wraps(numbers)
    def as_list(*args, **kwargs):
        return list(numbers(*args, **kwargs))

    job = delayed_task(as_list).enqueue()

    delayq.run()
    assert job.result() == [1]


@pytest.mark.parametrize(
    "decorators",
    [
        [delayed_task],
        [delayed_task, classmethod],
        [classmethod, delayed_task],
        [passes_on, delayed_task],
        [supplies_by_name, delayed_task],
    ],
)
def test_a_method_is_refused_with_the_fix(decorators):
    first, second = [*decorators, lambda function: function][:2]

    with pytest.raises(TypeError, match=r"method cannot be a task.*@staticmethod"):

        class Order:
            @second
            @first
            def cancel(self, reason=None): ...


class Till:
    def add(self, number):
        return 1 + number

    @classmethod
    def double(cls, number):
        return 2 * number

    @staticmethod
    def triple(number):
        return 3 * number


def test_a_bound_or_static_method_is_a_task_like_any_other(delayq):
    jobs = [delayed_task(method).enqueue(7) for method in (Till().add, Till.double, Till.triple)]

    delayq.run()

    assert [job.result() for job in jobs] == [8, 14, 21]


@pytest.fixture
def start_with(package):
    def start(source):
        (package / "jobs.py").write_text(
            "import functools, sentry_sdk\n"
            "from django.db import transaction\n"
            "from django.dispatch import Signal, receiver\n"
            "from django_delayq import delayed_task\n"
            f"from {__name__} import Supplier, hides\n{source}"
        )
        discovery.import_task_modules(["bakery.jobs"])
        return importlib.import_module("bakery.jobs")

    return start


@pytest.mark.parametrize(
    "decorator", ["transaction.atomic", "functools.cache", "sentry_sdk.trace", "Supplier", "hides"]
)
def test_a_decorator_that_jobs_would_skip_is_refused_at_the_start(start_with, decorator):
    with pytest.raises(
        ConfigurationError, match=r"bakery.jobs.work has .* Put @delayed_task first"
    ):
        start_with(f"@{decorator}\n@delayed_task(every=60)\ndef work(): ...")


def test_a_classmethod_is_refused_whatever_it_calls_its_class(start_with):
    with pytest.raises(ConfigurationError, match="method cannot be a task"):
        start_with("class Order:\n  @classmethod\n  @delayed_task\n  def work(klass, pk=1): ...")


@pytest.mark.parametrize(
    "source",
    [
        "@receiver(Signal())\n@delayed_task\ndef work(**kwargs): return 7\ntask = work",
        "def work(): return 7\ntask = delayed_task(transaction.non_atomic_requests(work))",
        "@delayed_task\ndef work(): return 7\ntask = work = work.using(priority='high')",
        "class A:\n  @staticmethod\n  @delayed_task\n  def work(): return 7\ntask = A().work",
        "class A:\n  @delayed_task\n  @staticmethod\n  def work(): return 7\ntask = A().work",
        "def work(): return 7\ntask = work.task = delayed_task(work)",
        # A project's own decorator, under which a call enqueues.
        "def job(function):\n  global task\n  task = made = delayed_task(function)\n"
        "  return functools.wraps(function)(lambda: made.enqueue())\n@job\ndef work(): return 7",
    ],
)
def test_what_leaves_the_task_as_it_is_may_go_above_it(delayq, start_with, source):
    job = start_with(source).task.enqueue()

    delayq.run()

    assert job.result() == 7
