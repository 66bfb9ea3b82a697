"""A user's module. mypy must report the errors that the comments name, and no others."""

from datetime import UTC, datetime, timedelta
from typing import assert_type

from django_delayq import (
    CurrentJob,
    Flow,
    Job,
    Message,
    Outcome,
    Retry,
    RetryAfter,
    State,
    delayed_task,
    delayed_workflow,
)
from django_delayq.models import Schedule
from django_delayq.testing import Simulation


@delayed_task(queue="orders", delay=timedelta(minutes=30), retry=Retry(5))
def cancel_unpaid(order_id: int, *, reason: str = "unpaid") -> bool:
    return True


@delayed_task
async def notify(address: str) -> None: ...


@delayed_task
def like_options(self: int, delay: str, key: bytes) -> None: ...


@delayed_task(group_rate_limit="10/m", ordered=True)
def webhook(event_id: int) -> None:
    raise RetryAfter(60, group=True)


async def right_schedules() -> None:
    weekly = cancel_unpaid.using(key=1, cron="0 8 * * mon", timezone="Asia/Tokyo", catch_up=0)
    hourly = notify.using(key=1, every=timedelta(hours=1), overlap=True, until=datetime.now(UTC))
    assert_type(weekly.repeat(1, reason="late"), Schedule)
    assert_type(await hourly.arepeat("a"), Schedule)
    assert_type(await notify.aget_schedule("a"), Schedule | None)
    if schedule := assert_type(cancel_unpaid.get_schedule(1), Schedule | None):
        assert_type(schedule.next_at, datetime | None)
        assert_type(schedule.pause(), bool)
        assert_type(await schedule.acancel(), bool)


async def wrong_schedules() -> None:
    cancel_unpaid.using(key=1, every=60).repeat("1")  # error: arg-type
    cancel_unpaid.using(key=1, every=60).repeat()  # error: call-arg
    cancel_unpaid.repeat(1, cron="0 8 * * *")  # error: call-arg
    await notify.arepeat(1)  # error: arg-type
    cancel_unpaid.using(cron=8)  # error: arg-type
    cancel_unpaid.using(until=timedelta(days=1))  # error: arg-type
    cancel_unpaid.get_schedule(1.5)  # error: arg-type
    cancel_unpaid.get_schedule(1).pause()  # error: union-attr


async def right_calls() -> None:
    assert_type(cancel_unpaid(1), bool)
    assert_type(cancel_unpaid.enqueue(1), Job)
    assert_type(cancel_unpaid.enqueue(order_id=1, reason="fraud").state, State)
    assert_type(cancel_unpaid.using(key=1, priority="high").using(delay=5).enqueue(1), Job)
    assert_type(cancel_unpaid.using(at=datetime.now(UTC), after=notify.enqueue("a")).delay(1), Job)
    assert_type(await cancel_unpaid.aenqueue(1), Job)
    assert_type(await notify.using(retry=0).adelay("a"), Job)
    assert_type(like_options.enqueue(self=1, delay="soon", key=b"k"), Job)
    assert_type(cancel_unpaid.by_key(1).cancel(), Outcome)
    await notify("a")


async def wrong_arguments() -> None:
    cancel_unpaid.enqueue("1")  # error: arg-type
    cancel_unpaid.enqueue(1, reason=None)  # error: arg-type
    cancel_unpaid.enqueue()  # error: call-arg
    cancel_unpaid.enqueue(1, delay=60)  # error: call-arg
    notify.enqueue("a", "b")  # error: call-arg
    notify.enqueue(1)  # error: arg-type
    cancel_unpaid.using(key=1).enqueue("1")  # error: arg-type
    cancel_unpaid.using(key=1).enqueue()  # error: call-arg
    await cancel_unpaid.aenqueue("1")  # error: arg-type
    await cancel_unpaid.aenqueue()  # error: call-arg
    cancel_unpaid.aenqueue(1)  # error: unused-coroutine
    cancel_unpaid.delay("1")  # error: arg-type
    cancel_unpaid.delay()  # error: call-arg
    await cancel_unpaid.adelay("1")  # error: arg-type
    cancel_unpaid("1")  # error: arg-type


def wrong_options() -> None:
    cancel_unpaid.using(dealy=60)  # error: call-arg
    cancel_unpaid.using(delay=[60])  # error: arg-type
    cancel_unpaid.using(priority="urgent")  # error: arg-type
    cancel_unpaid.using(on_conflict="ignore")  # error: arg-type
    cancel_unpaid.using(about=1)  # error: arg-type
    cancel_unpaid.by_key(1.5)  # error: arg-type
    webhook.using(group_rate_limit="1/s")  # error: call-arg
    delayed_task(group_rate_limit=10)  # error: call-overload
    delayed_task(ordered="yes")  # error: call-overload
    delayed_task(key=1)  # error: call-overload
    delayed_task(retry="3")  # error: call-overload


@delayed_task
async def fetch_label(order_id: int) -> str:
    return "label"


@delayed_workflow(queue="orders", version=2)
def fulfil(flow: Flow, order_id: int, *, express: bool = False) -> None:
    assert_type(flow.step(cancel_unpaid, order_id, reason="late"), bool)
    assert_type(flow.step(cancel_unpaid.using(retry=0), order_id=order_id), bool)
    assert_type(flow.step(fetch_label, order_id), str)
    assert_type(flow.receive("paid", "refused", timeout=timedelta(hours=1)), Message | None)
    assert_type(flow.version, int)
    flow.sleep(datetime.now(UTC))


@delayed_workflow
def wrong_steps(flow: Flow) -> None:
    flow.step(cancel_unpaid, "1")  # error: call-overload
    flow.step(cancel_unpaid)  # error: call-overload
    flow.step(fetch_label, 1, 2)  # error: call-overload
    flow.step(fetch_label, "1")  # error: call-overload
    flow.step(len, "1")  # error: call-overload
    flow.receive("paid")  # error: call-arg
    flow.sleep(None)  # error: arg-type


def no_flow(order_id: int) -> None: ...


async def runs(flow: Flow) -> None:
    run = assert_type(fulfil.using(key=1).enqueue(1, express=True), Job)
    assert_type(wrong_steps.enqueue(), Job)
    assert_type(run.send("paid", {"amount": 1}, id="event"), bool)
    assert_type(await run.asend("paid"), bool)
    assert_type(fulfil.by_key(1).send("paid", id=1), bool)
    assert_type(await fulfil.by_key(1).asend("paid"), bool)
    assert_type(run.cancel(interrupt=True), Outcome)
    fulfil.enqueue()  # error: call-arg
    fulfil.enqueue(flow)  # error: arg-type
    fulfil.using(key=1).enqueue("1")  # error: arg-type
    wrong_steps.enqueue(flow)  # error: call-arg
    run.send(1)  # error: arg-type
    delayed_workflow(no_flow)  # error: arg-type
    delayed_workflow(version="2")  # error: call-overload


def add_up(numbers: list[int]) -> None: ...


async def loops(job: CurrentJob) -> None:
    assert_type(job.for_each(range(9), add_up, size=2), int)
    assert_type(await job.afor_each([1], add_up), int)
    assert_type(job.is_cancelled, bool)
    job.for_each(["a"], lambda chunk: assert_type(chunk, list[str]))
    job.for_each(("a",), add_up)  # error: arg-type


def crashes(delayq: Simulation) -> None:
    assert_type(delayq.crash_everywhere(lambda: ["paid"]), list[str])
