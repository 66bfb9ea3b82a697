"""Signing up, and the reminder for a customer who then orders nothing."""

from uuid import UUID

from django.conf import settings
from django.core.mail import send_mail
from django.db import transaction

from django_delayq import delayed_task
from shop.models import Customer


class EmailTaken(Exception):
    pass


@transaction.atomic
def sign_up(email: str, is_vip: bool, token: UUID | None = None) -> Customer:
    """Create a customer. A repeat with the same `token` returns the first one."""
    customer, is_new = Customer.objects.get_or_create(
        email=Customer.normalize_email(email), defaults={"is_vip": is_vip, "sign_up_token": token}
    )
    if is_new:
        send_reminder.using(about=customer, key=customer.pk).enqueue(customer.pk)
    elif token is None or token != customer.sign_up_token:
        raise EmailTaken
    return customer


# `expires` counts from the due time: after a long outage, no reminder is better than a stale one.
@delayed_task(queue="mail", delay=settings.REMINDER_DELAY, expires=settings.REMINDER_DELAY)
def send_reminder(customer_id: int) -> None:
    # An order cancels this job, but it can start just before that cancel arrives.
    if customer := Customer.objects.filter(pk=customer_id, orders=None).first():
        body = "Thank you for signing up. The best time to plant a tree is still today."
        send_mail("Your plants are waiting", body, from_email=None, recipient_list=[customer.email])
