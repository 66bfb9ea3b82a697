"""Stand-in models for the admin pages that read Redis, since the admin's index lists only models.

They are proxies because dumpdata and the like would look for an unmanaged model's table.
"""

from django.utils.translation import gettext_lazy as _

from .records import JobRecord


class QueueList(JobRecord):
    class Meta:
        proxy = True
        verbose_name = _("queue")
        verbose_name_plural = _("overview")
        default_permissions = ()


class JobList(JobRecord):
    class Meta:
        proxy = True
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        default_permissions = ()


class DeadLetterList(JobRecord):
    class Meta:
        proxy = True
        verbose_name = _("dead letter")
        verbose_name_plural = _("dead letters")
        default_permissions = ()


class WorkerList(JobRecord):
    class Meta:
        proxy = True
        verbose_name = _("worker")
        verbose_name_plural = _("workers")
        default_permissions = ()


class ScheduleList(JobRecord):
    class Meta:
        proxy = True
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ()
