"""A free trial of the Plant Club, from its start to its first payment, as one workflow.

The body runs again from the top at each wake, so it only decides what comes next. Every query and
every look at the clock is in a step. The steps that write are atomic, and so happen once.
"""

from datetime import datetime
from uuid import UUID, uuid5

from django.conf import settings
from django.core.mail import send_mail
from django.db import transaction
from django.utils import timezone

from django_delayq import (
    Flow,
    JobCancelled,
    RetryAfter,
    current_job,
    delayed_task,
    delayed_workflow,
)
from shop import provider
from shop.models import Notice, Subscription

Status = Subscription.Status
ROUNDS = 3


@delayed_workflow(queue="billing")
def trial(flow: Flow, subscription_id: UUID) -> None:
    try:
        remind_at, ends_at = flow.step(start_trial, subscription_id)
        flow.sleep(remind_at)
        flow.step(remind, subscription_id)
        flow.sleep(ends_at)
        is_paid = collect_payment(flow, subscription_id)
        flow.step(end_trial, subscription_id, Status.PAID if is_paid else Status.LAPSED)
    except JobCancelled:
        # The cancel may have come during a charge, so only the provider knows what was paid.
        flow.step(refund, subscription_id)
        flow.step(end_trial, subscription_id, Status.CANCELLED)


def collect_payment(flow: Flow, subscription_id: UUID) -> bool:
    for number in range(1, ROUNDS + 1):
        if flow.step(charge, subscription_id):
            return True
        deadline = flow.step(ask_for_card, subscription_id, number)
        # Once the last wait has timed out, send() tells the customer that it is too late.
        flow.receive("card_updated", timeout=deadline, keep_open=number < ROUNDS)
    return flow.step(charge, subscription_id)


# The steps. In the workflow's own queue, they run on its thread and need no job of their own.


@delayed_task(queue="billing", atomic=True)
def start_trial(subscription_id: UUID) -> list[datetime]:
    ends_at = timezone.now() + settings.TRIAL_LENGTH
    _update(subscription_id, status=Status.TRIAL, charge_at=ends_at)
    _notify(subscription_id, "Welcome to the Plant Club. Your free trial has begun.")
    return [ends_at - settings.TRIAL_LENGTH / 3, ends_at]


@delayed_task(queue="billing", atomic=True)
def remind(subscription_id: UUID) -> None:
    _notify(subscription_id, f"Your trial ends soon. We will then charge €{Subscription.PRICE}.")


@delayed_task(queue="billing")
def charge(subscription_id: UUID) -> bool:
    """A declined card is a result. Only an error, as when the provider is down, is retried."""
    job = current_job()
    assert job is not None
    subscription = Subscription.objects.get(pk=subscription_id)
    if subscription.is_cancel_requested:
        # cancel() misses a dead letter, which staff may replay. So repeat it, and let it arrive.
        cancel(subscription_id)
        raise RetryAfter(1)
    # The id is this step's own: the same after a crash or a retry, and new in the next round.
    return provider.charge_card(
        subscription_id, subscription.card, Subscription.PRICE, idempotency_key=job.id
    )


@delayed_task(queue="billing", atomic=True)
def ask_for_card(subscription_id: UUID, number: int) -> datetime:
    deadline = timezone.now() + settings.CARD_TIMEOUT
    _update(subscription_id, status=Status.OVERDUE, charge_at=deadline)
    _notify(subscription_id, f"Your card was declined. Please update it ({number} of {ROUNDS}).")
    return deadline


@delayed_task(queue="billing")
def refund(subscription_id: UUID) -> None:
    provider.refund(subscription_id)


@delayed_task(queue="billing", atomic=True)
def end_trial(subscription_id: UUID, status: str) -> None:
    texts: dict[str, str] = {
        Status.PAID: f"Thank you. We have charged €{Subscription.PRICE}, and you are a member.",
        Status.LAPSED: "We could not charge your card, so your subscription has ended.",
        Status.CANCELLED: "Your subscription is cancelled, and has cost you nothing.",
    }
    _update(subscription_id, status=status, charge_at=None)
    _notify(subscription_id, texts[status])


@delayed_task(queue="mail")
def mail_notice(notice_id: int) -> None:
    notice = Notice.objects.select_related("subscription").get(pk=notice_id)
    send_mail("The Plant Club", notice.text, None, [notice.subscription.email])


def _update(subscription_id: UUID, **values: object) -> None:
    Subscription.objects.filter(pk=subscription_id).update(**values)


def _notify(subscription_id: UUID, text: str) -> None:
    notice = Notice.objects.create(subscription_id=subscription_id, text=text)
    # No rollback can take an email back, so it is a job that commits with the step.
    mail_notice.enqueue(notice.pk)


# What a customer can do. Each change to the run commits with the subscription's row.


@transaction.atomic
def subscribe(email: str, card: str, token: UUID) -> Subscription:
    """Start a trial. A repeat with the same `token` returns the first one."""
    subscription, is_new = Subscription.objects.get_or_create(
        pk=uuid5(token, f"{email} {card}"), defaults={"email": email, "card": card}
    )
    if is_new:
        run = trial.using(key=subscription.pk, about=subscription).enqueue(subscription.pk)
        subscription.job_id = run.id
        subscription.save(update_fields=["job_id"])
    return subscription


@transaction.atomic
def update_card(subscription_id: UUID, card: str, token: UUID) -> bool:
    """Save the card, and have an overdue payment tried at once. False if it is too late."""
    subscription = Subscription.objects.select_for_update().get(pk=subscription_id)
    if subscription.is_decided:
        return False
    # A message from the time of the trial would be kept, and would cut the first wait short.
    is_overdue = subscription.status == Status.OVERDUE
    if is_overdue and not trial.by_key(subscription_id).send("card_updated", id=f"{token} {card}"):
        return False
    _update(subscription_id, card=card)
    return True


@transaction.atomic
def cancel(subscription_id: UUID) -> None:
    _update(subscription_id, is_cancel_requested=True)
    trial.by_key(subscription_id).cancel()
