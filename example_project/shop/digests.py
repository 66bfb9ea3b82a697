"""A digest that each customer times: one schedule for each, whose key is the customer's id.

A schedule is a row. It commits or rolls back with the customer's settings, even if Redis is down.
"""

from datetime import time, timedelta
from typing import Any

from django.core.mail import send_mail
from django.db import transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver

from django_delayq import current_job, delayed_task
from shop.models import Customer, Digest, Product


@transaction.atomic
def subscribe(customer: Customer, weekday: str, at: time, timezone: str) -> None:
    """Start the customer's digest, or change its time. A paused one goes on."""
    values = {"weekday": weekday, "at": at, "timezone": timezone}
    # This locks the digest, so of two saves at once the same one wins here and in the schedule.
    Digest.objects.update_or_create(customer=customer, defaults=values)
    cron = f"{at.minute} {at.hour} * * {weekday}"
    timed = send_digest.using(about=customer, key=customer.pk, cron=cron, timezone=timezone)
    timed.repeat(customer.pk)


def pause(customer: Customer) -> None:
    if schedule := send_digest.get_schedule(customer.pk):
        schedule.pause()


def resume(customer: Customer) -> None:
    if schedule := send_digest.get_schedule(customer.pk):
        schedule.resume()


def stop(customer: Customer) -> None:
    Digest.objects.filter(customer=customer).delete()


# A receiver, so that deleting the customer ends the schedule too. It runs in the same transaction.
@receiver(post_delete, sender=Digest)
def cancel_schedule(instance: Digest, **kwargs: Any) -> None:
    if schedule := send_digest.get_schedule(instance.customer_id):
        schedule.cancel()


# `expires` counts from the tick: after a long outage, the next digest will do.
@delayed_task(queue="mail", expires=timedelta(hours=12))
def send_digest(customer_id: int) -> None:
    digests = Digest.objects.filter(customer=customer_id)
    # Only a scheduled run has a tick. It is the same in each attempt, so it tells a repeat.
    tick = job.tick if (job := current_job()) else None
    digest = (digests.exclude(last_tick__gte=tick) if tick else digests).first()
    if digest is None:
        return
    lines = [f"{each}: €{each.price}" for each in Product.objects.filter(stock__gt=0)]
    send_mail("On our shelves", "\n".join(lines), None, [digest.customer.email])
    # Noted after the mail, so a crash between the two repeats a digest and never loses one.
    if tick:
        digests.update(last_tick=tick)
