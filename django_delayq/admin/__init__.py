"""The admin's pages: queues, dead letters and records. Django imports this package by itself."""

from django.contrib import admin

from ..models import DeadLetterList, JobRecord, QueueList
from .dead_letters import DeadLetterAdmin
from .queues import QueueAdmin
from .records import RecordAdmin

admin.site.register(QueueList, QueueAdmin)
admin.site.register(DeadLetterList, DeadLetterAdmin)
admin.site.register(JobRecord, RecordAdmin)
