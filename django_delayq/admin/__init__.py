"""The admin pages. Django's autodiscovery imports this, which registers them on its site."""

from django.contrib import admin

from .. import models
from .dead_letters.views import DeadLetterAdmin
from .jobs.views import JobAdmin
from .mixin import JobsMixin
from .overview.views import OverviewAdmin
from .records.views import RecordAdmin
from .schedules.views import CodeScheduleAdmin, ScheduleAdmin
from .workers import WorkerAdmin

__all__ = ["JobsMixin", "register"]


def register(site: admin.AdminSite) -> None:
    """Register all the pages on a site. They link to each other, so none is optional."""
    pages = {
        models.QueueList: OverviewAdmin,
        models.JobList: JobAdmin,
        models.DeadLetterList: DeadLetterAdmin,
        models.JobRecord: RecordAdmin,
        models.WorkerList: WorkerAdmin,
        models.ScheduleList: CodeScheduleAdmin,
        models.Schedule: ScheduleAdmin,
    }
    for model, page in pages.items():
        if not site.is_registered(model):
            site.register(model, page)


register(admin.site)
