"""Replays the dead letters that time may cure, and tells the admins about the rest.

Those stay dead until an admin replays or discards them. A discarded one's record is the archive.
"""

from typing import Any

from django.conf import settings
from django.core.mail import mail_admins
from django.db import transaction
from django.dispatch import receiver
from django.utils import timezone

from django_delayq import Job, JobInfo, KeyTaken, delayed_task, get_queue
from django_delayq.models import JobEvent, JobRecord
from django_delayq.signals import job_dead
from shop.models import GiveUp

QUEUES = (
    "billing",
    "default",
    "events",
    "imports",
    "mail",
    "orders",
    "reports",
    "shipping",
    "webhooks",
)
# A failed order event is not among these, since its replay would arrive after later events.
RECOVERABLE = {
    "django.db.utils.OperationalError",
    "django_delayq.exceptions.BrokerUnavailable",
    "django_delayq.exceptions.JobTimeout",
    "shop.warehouse.WarehouseUnavailable",
}
MOST_REPLAYS = 2


@delayed_task(every=settings.REPLAY_AFTER)
def replay_dead_letters() -> None:
    for name in QUEUES:
        for job in get_queue(name).jobs("dead"):
            letter = job.info()
            if _is_hopeless(letter):
                # Usually done already, but a signal is lost if its process dies.
                _give_up(letter)
            elif _has_rested(letter):
                try:
                    job.replay()
                except KeyTaken:
                    # A newer job has its key, and will do its work.
                    job.discard()


@receiver(job_dead)
def report_hopeless_job(job: Job, **kwargs: Any) -> None:
    if _is_hopeless(letter := job.info()):
        _give_up(letter)


@delayed_task(queue="mail")
def alert_admins(subject: str, body: str) -> None:
    mail_admins(subject, body)


def _is_hopeless(letter: JobInfo) -> bool:
    # An admin may have replayed or discarded it this instant.
    if letter.state != "dead":
        return False
    if letter.error is None or letter.error.type not in RECOVERABLE:
        return True
    # Only those before this death count, whatever has become of the job since it was read.
    replays = JobEvent.objects.filter(
        record=letter.id, kind="replayed", attempt__lt=letter.attempts
    )
    return replays.count() >= MOST_REPLAYS


def _has_rested(letter: JobInfo) -> bool:
    # Records follow Redis by a moment. One that has this attempt has every replay before it too.
    record = JobRecord.objects.filter(job_id=letter.id, state="dead", attempts=letter.attempts)
    return record.filter(finished_at__lte=timezone.now() - settings.REPLAY_AFTER).exists()


@transaction.atomic
def _give_up(letter: JobInfo) -> None:
    # Attempts count on through replays, so a job that an admin replays in vain is reported again.
    _, is_news = GiveUp.objects.get_or_create(job_id=letter.id, attempts=letter.attempts)
    # With mail broken, an alert about an alert would die in its turn, without end.
    if is_news and letter.task != alert_admins.name:
        alert_admins.enqueue(
            f"Gave up on {letter.task}",
            f"Job {letter.id} is dead after attempt {letter.attempts}.\n{letter.error}\n"
            "Replay or discard it in the admin.",
        )
