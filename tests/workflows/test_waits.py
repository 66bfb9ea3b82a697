import logging
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from django_delayq import (
    DelayQError,
    Fatal,
    InvalidOption,
    Message,
    Retry,
    SerializationError,
    get_queue,
)
from django_delayq.core import journal
from django_delayq.db import workflows as stored
from django_delayq.engine import workflows
from django_delayq.worker.in_process.claims import AllClaims
from tests.workflows.conftest import deploy, failing


@pytest.fixture
def order():
    @deploy
    def order(flow):
        message = flow.receive("paid", "cancelled", timeout=1800)
        flow.sleep(timedelta(days=1))
        return message and [message.name, message.value]

    return order


def test_a_sleeping_run_is_waiting_everywhere_and_wakes_on_time(delayq):
    run = deploy(lambda flow: flow.sleep("1h")).enqueue()
    delayq.run()

    stats = get_queue().stats()
    assert (run.state, run.due_at) == ("waiting", timezone.now() + timedelta(hours=1))
    assert (stats.waiting, stats.scheduled) == (1, 0)
    assert [list(get_queue().jobs(each)) for each in ("waiting", "scheduled")] == [[run], []]
    delayq.advance(seconds=3599.999)
    assert run.state == "waiting"
    delayq.advance(seconds=0.001)
    assert (run.state, get_queue().stats().waiting) == ("succeeded", 0)


def test_a_deadline_is_fixed_at_the_first_visit(delayq):
    began, fail = timezone.now(), failing(0)

    @deploy
    def flow(flow):
        fail()
        flow.sleep(timezone.now() + timedelta(hours=1))
        return timezone.now() - began

    run = flow.enqueue()
    delayq.advance(minutes=30)
    fail = failing(1)
    run.reschedule(delay=0)
    delayq.allow_failures(ValueError)
    delayq.advance(hours=2)

    assert run.result() == timedelta(hours=1)


def test_a_run_may_wait_more_often_than_a_job_may_be_postponed(delayq):
    run = deploy(lambda flow: [flow.sleep(1) for _ in range(120)], retry=0).enqueue()

    delayq.advance(minutes=2)

    assert run.state == "succeeded"


def test_an_expiry_applies_only_to_the_start(delayq):
    run = deploy(lambda flow: flow.sleep(3600), expires=60).enqueue()

    delayq.advance(hours=1)

    assert run.state == "succeeded"


@pytest.mark.parametrize("value", [7, None, "", 0, False, {}])
@pytest.mark.parametrize("is_early", [False, True])
def test_a_message_arrives_whatever_its_value_and_however_early(delayq, order, value, is_early):
    run = order.using(key=1).enqueue()
    if not is_early:
        delayq.advance(minutes=29)

    assert order.by_key(1).send("paid", value) is True
    delayq.advance(days=1)

    assert run.result() == ["paid", value]
    assert Message("paid", value)


def test_after_the_timeout_a_sender_is_told_that_it_has_lost(delayq, order):
    run = order.using(key=1).enqueue()
    delayq.advance(minutes=30)

    assert [order.by_key(1).send("paid"), run.send("cancelled"), run.send("other")] == [0, 0, 1]
    delayq.advance(days=1)
    assert run.result() is None


def test_a_message_is_refused_without_an_unfinished_run(delayq, order):
    assert order.by_key(1).send("paid") is False
    run = order.using(key=1).enqueue()
    run.cancel()

    assert (order.by_key(1).send("paid"), run.send("paid")) == (False, False)


def test_a_message_commits_or_rolls_back_with_its_transaction(delayq, order):
    with transaction.atomic():
        run = order.using(key=1).enqueue()
        with transaction.atomic():
            assert run.send("cancelled")
            transaction.set_rollback(True)
        assert order.by_key(1).send("paid", 7)
    delayq.advance(days=1)

    assert run.result() == ["paid", 7]


@pytest.mark.parametrize("keep_open", [False, True])
def test_a_later_receive_or_keep_open_takes_a_message_after_a_timeout(delayq, keep_open):
    @deploy
    def flow(flow):
        flow.receive("paid", timeout=60, keep_open=keep_open)
        flow.sleep(60)
        return flow.receive("paid", timeout=None).value

    run = flow.enqueue()
    delayq.advance(seconds=90)
    assert run.send("paid", "between") is keep_open
    delayq.advance(days=3650)
    assert run.send("paid", "later") is not keep_open
    delayq.run()

    assert run.result() == ("between" if keep_open else "later")


def test_messages_arrive_in_order_and_a_repeated_id_once(delayq):
    flow = deploy(lambda flow: [flow.receive("item", timeout=60).value for _ in range(3)])
    run, by_key = flow.using(key=1).enqueue(), flow.by_key(1)

    assert all([run.send("item", 1, id=10), by_key.send("item", 2, id="10"), run.send("item", 3)])
    delayq.run()
    assert by_key.send("item", 3)
    delayq.run()

    assert run.result() == [1, 3, 3]
    # A provider that repeats its webhook must not cause a refund.
    assert (by_key.send("item", id=10), by_key.send("item", id=11)) == (True, False)


def test_a_message_that_was_never_received_is_logged_at_the_end(delayq, order, caplog):
    run = order.enqueue()
    run.send("paid"), run.send("paid")

    with caplog.at_level(logging.WARNING):
        delayq.advance(days=1)

    assert "without receiving 1 message that it had accepted: paid" in caplog.text


def test_a_message_sent_while_the_run_goes_to_sleep_wakes_it(delayq, monkeypatch):
    settle = AllClaims.settle

    def send_first(claims, settlement):
        if settlement.job.attempts == 1:
            assert run.send("paid", 7)
        return settle(claims, settlement)

    monkeypatch.setattr(AllClaims, "settle", send_first)
    run = deploy(lambda flow: flow.receive("paid", timeout=None).value).enqueue()
    delayq.run()

    assert run.result() == 7


def test_a_wake_up_that_was_lost_is_sent_again(delayq, monkeypatch):
    run = deploy(lambda flow: flow.receive("paid", timeout=None).value).enqueue()
    delayq.run()
    with monkeypatch.context() as patch:
        patch.setattr(workflows, "submit", lambda *arguments: None)
        run.send("paid", 7)
    delayq.advance(minutes=1)
    assert run.state == "waiting"

    workflows.repeat_wakes()
    delayq.run()

    assert (run.result(), stored.runs().get().woken_at) == (7, None)


def test_a_second_start_keeps_the_first_run_until_that_ends(delayq, order):
    start = order.using(key=1).enqueue
    first = start()
    assert start() == first
    delayq.advance(hours=1)
    assert (start(), order.by_key(1).state) == (first, "waiting")

    delayq.advance(days=1)

    assert start() != first
    assert order.by_key(1).send("paid")


def test_a_dead_run_gives_up_its_key_and_takes_it_back_at_a_replay(delayq, step):
    fragile = step("fragile", failing(2, Fatal))
    flow = deploy(lambda flow: flow.step(fragile) or flow.receive("paid", timeout=None).value)
    delayq.allow_failures(Fatal)
    first = flow.using(key=1).enqueue()
    delayq.run()
    assert flow.by_key(1).send("paid") is False
    second = flow.using(key=1).enqueue()
    delayq.run()
    assert (second != first, second.state) == (True, "dead")

    first.replay()
    delayq.run()
    assert flow.by_key(1).send("paid", 7)
    delayq.run()

    assert first.result() == 7


def test_a_bad_message_is_refused_with_its_cause(delayq, order, step, monkeypatch):
    run, plain = order.enqueue(), step("plain")
    with pytest.raises(InvalidOption, match="a message's name"):
        run.send("two words")
    with pytest.raises(InvalidOption, match="a message's id"):
        run.send("paid", id="")
    with pytest.raises(SerializationError, match=r"message 'paid' .* cannot be carried"):
        run.send("paid", object())
    for handle in plain.enqueue(), plain.by_key(1):
        with pytest.raises(DelayQError, match="plain is not a workflow"):
            handle.send("paid")
    monkeypatch.setattr(journal, "MAX_MESSAGES", 1)
    run.send("other")
    with pytest.raises(DelayQError, match="A run takes 1 messages"):
        run.send("other")


def test_a_run_that_has_done_steps_does_not_expire(delayq, step, calls):
    a, fail = step("reserve"), failing(1)

    @deploy(retry=Retry(3, backoff=600))
    def flow(flow):
        flow.step(a)
        fail()

    run = flow.using(expires=60).enqueue()
    delayq.allow_failures(ValueError)
    delayq.advance(hours=3)
    assert run.state == "succeeded"


def test_a_start_that_rolled_back_accepts_no_message(delayq):
    flow = deploy(lambda flow: None)
    with transaction.atomic():
        run = flow.enqueue()
        transaction.set_rollback(True)
    assert not run.send("paid")
