from contextlib import suppress

import pytest
from django.contrib.auth.models import Group, User
from django.db import DatabaseError, transaction
from django.db.models import F, Value
from django.db.models.functions import Concat
from django.utils import timezone

from django_delayq import InvalidLoop, Progress, current_job, delayed_task, get_job
from django_delayq.engine import loops
from django_delayq.exceptions import RolledBack
from django_delayq.models import Cursor
from tests.project.models import Effect
from tests.workflows.conftest import deploy, effects, failing


@pytest.fixture(autouse=True)
def rows():
    return Effect.objects.bulk_create(Effect(label="") for _ in range(10))


def change(chunk):
    Effect.objects.filter(pk__in=[row.pk for row in chunk]).update(
        label=Concat(F("label"), Value("x"))
    )


def looping(rows, function, size=3, **options):
    def loop():
        return current_job().for_each(rows(), function, size)

    return delayed_task(loop, name="loop", **options)


def failing_at(number):
    chunks = []

    def function(chunk):
        chunks.append(chunk)
        change(chunk)
        if len(chunks) == number:
            raise ValueError

    return function


@pytest.mark.parametrize(
    "source",
    [
        lambda: Effect.objects,
        lambda: Effect.objects.filter(label=""),
        lambda: Effect.objects.order_by("-pk").reverse(),
        lambda: Effect.objects.values_list("pk", "label", named=True),
        lambda: list(Effect.objects.order_by("pk")),
        lambda: (row for row in list(Effect.objects.order_by("pk"))),
    ],
)
def test_a_retry_goes_on_after_the_last_chunk_that_committed(delayq, source):
    job = looping(source, failing_at(3)).enqueue()
    delayq.allow_failures(ValueError)
    delayq.run()
    assert (effects(), job.info().progress.done) == (["x"] * 6 + [""] * 4, 6)

    delayq.advance(minutes=1)

    assert (effects(), job.result(), job.info().progress) == (["x"] * 10, 10, Progress(10, 10))


def test_two_loops_keep_their_own_places_through_a_replay(delayq):
    fail = failing(1)

    @delayed_task(retry=0)
    def twice():
        current_job().for_each(Effect.objects.all(), change, 4)
        current_job().for_each(Effect.objects.all(), change, 4)
        fail()

    job = twice.enqueue()
    delayq.allow_failures(ValueError)
    delayq.run()
    job.replay()
    delayq.run()

    assert (job.state, effects()) == ("succeeded", ["xx"] * 10)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_loop_is_never_skipped_for_the_cursor_of_another(delayq, is_named):
    Effect.objects.bulk_create(Effect(label=label) for label in "aabb")
    tenants, seen, fail = ["a", "b"], [], failing(1)

    @delayed_task
    def migrate():
        for tenant in tenants.copy():
            if tenant == "b":
                fail()
            rows = Effect.objects.filter(label=tenant)
            current_job().for_each(rows, seen.extend, name=tenant if is_named else None)
            tenants.remove(tenant)

    job = migrate.enqueue()
    delayq.allow_failures()
    delayq.advance(minutes=5)

    assert (job.state, len(seen)) == (("succeeded", 4) if is_named else ("dead", 2))


def test_a_filter_that_counts_from_now_goes_on_after_a_retry(delayq):
    User.objects.bulk_create(User(username=name) for name in "xyz")
    seen, fail = [], failing(1)

    def function(users):
        if seen:
            fail()
        seen.extend(users)

    job = looping(
        lambda: User.objects.filter(date_joined__lte=timezone.now()), function, 2
    ).enqueue()
    delayq.allow_failures(ValueError)
    delayq.advance(minutes=5)

    assert (job.result(), len(seen)) == (3, 3)


def test_a_call_inside_a_python_loop_needs_a_name(delayq):
    twice = delayed_task(lambda: [current_job().for_each([1], len) for _ in "ab"], name="twice")
    twice.enqueue()

    with pytest.raises(InvalidLoop, match="called again from the same line"):
        delayq.run()


def test_rows_that_the_loop_adds_are_not_visited(delayq):
    def copy(chunk):
        Effect.objects.bulk_create(Effect(label="copy") for _ in chunk)

    job = looping(Effect.objects.all, copy).enqueue()
    delayq.run()

    assert (job.result(), effects().count("copy")) == (10, 10)


def test_a_row_that_a_join_finds_twice_comes_once(delayq):
    groups, seen = [Group.objects.create(name=name) for name in "ab"], []
    for name in "xyz":
        User.objects.create(username=name).groups.set(groups)

    looping(lambda: User.objects.filter(groups__in=groups), seen.extend, 2).enqueue()
    delayq.run()

    assert [user.username for user in seen] == ["x", "y", "z"]


def test_a_cancel_stops_the_loop_after_its_chunk(delayq):
    job = looping(
        Effect.objects.all, lambda rows: (change(rows), get_job(job.id).cancel())
    ).enqueue()

    delayq.run()

    assert (job.state, effects()) == ("cancelled", ["x"] * 3 + [""] * 7)


def test_an_async_task_may_loop_with_an_async_function(delayq):
    async def mark(chunk):
        await Effect.objects.filter(pk__in=[row.pk for row in chunk]).aupdate(label="x")

    @delayed_task
    async def loop():
        return await current_job().afor_each(Effect.objects.all(), mark, 4)

    job = loop.enqueue()
    delayq.run()

    assert (job.result(), effects()) == (10, ["x"] * 10)


def test_a_step_goes_on_with_its_loop_in_its_own_job_and_after_a_replay(delayq):
    fail = failing(1)
    first, function = failing_at(2), lambda rows: (first(rows), rows[0] != last or fail())
    last = Effect.objects.last()
    loop = looping(Effect.objects.all, function, retry=1)
    run = deploy(lambda flow: flow.step(loop)).enqueue()
    delayq.allow_failures()
    delayq.advance(hours=1)
    assert (run.state, effects()) == ("dead", ["x"] * 9 + [""])

    run.replay()
    delayq.run()

    assert (run.result(), effects()) == (10, ["x"] * 10)


def test_a_list_that_has_changed_is_an_error_and_not_a_gap(delayq):
    job = looping(lambda: list(Effect.objects.filter(label="")), failing_at(2)).enqueue()
    delayq.allow_failures()

    delayq.advance(hours=1)

    assert "were on an earlier attempt" in job.info().error.message
    assert (job.state, effects().count("x")) == ("dead", 3)


def test_a_chunk_that_has_caught_a_database_error_does_not_count(delayq):
    def swallow(chunk):
        change(chunk)
        with suppress(DatabaseError):
            Effect.objects.create(label=None)

    looping(Effect.objects.all, swallow).enqueue()

    with pytest.raises(RolledBack):
        delayq.run()
    assert (Cursor.objects.get().done, set(effects())) == (0, {""})


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        (lambda: Effect.objects.all()[:3], {}, "cannot take a slice"),
        (lambda: {1, 2}, {}, "of type set"),
        (lambda: 7, {}, "of type int"),
        (list, {"size": 0}, "a size from 1 to 10,000"),
        (list, {"atomic": True}, "cannot run in a transaction"),
        (lambda: [1], {"function": lambda rows: (yield)}, "is a generator"),
    ],
)
def test_bad_use_is_a_dead_letter_that_names_its_cause(delayq, source, arguments, cause):
    job = looping(source, **{"function": change, **arguments}).enqueue()

    with pytest.raises(InvalidLoop, match=cause):
        delayq.run()
    assert job.state == "dead"


def test_a_chunk_enqueues_only_if_it_commits(delayq, step, calls):
    mail, fail = step("mail"), failing(1)

    def function(rows):
        assert transaction.get_connection().in_atomic_block
        mail.enqueue(len(rows))
        fail()

    looping(Effect.objects.filter(label="").all, function, 6).enqueue()
    delayq.allow_failures(ValueError)
    delayq.advance(hours=1)

    assert calls == [("mail", 6), ("mail", 4)]


def test_a_loop_on_sqlite_leaves_other_writers_a_turn(delayq, monkeypatch):
    pauses = []
    monkeypatch.setattr(loops, "_SQLITE_TURN", -1)
    monkeypatch.setattr(loops.time, "sleep", lambda _: pauses.append(effects().count("x")))

    looping(Effect.objects.all, change, 5).enqueue()
    delayq.run()

    assert pauses == [0, 5, 10]
