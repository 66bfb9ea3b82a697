"""The audit trail. Workers write it from Redis's events, so it lags slightly behind Redis."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core.job import EventKind, State
from ..core.options import related_object as objects
from .fields import AnyCharField, AnyTextField, JobIdField
from .indexes import FailuresIndex, SparseIndex

_STATES = [(state.value, state.value) for state in State]
_KINDS = [(kind.value, kind.value) for kind in EventKind]


class JobRecord(models.Model):
    """One job, as its latest stored event left it."""

    job_id = JobIdField(_("job id"), primary_key=True, max_length=64)
    version = models.PositiveBigIntegerField(_("version"))
    task = AnyCharField(_("task"), max_length=200)
    queue = models.CharField(_("queue"), max_length=40)
    key = AnyCharField(_("key"), max_length=200, blank=True)
    about = AnyCharField(_("about"), max_length=objects.MAX_LENGTH, blank=True)
    state = models.CharField(_("state"), max_length=16, choices=_STATES)
    priority = models.SmallIntegerField(_("priority"), default=0)
    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    superseded_by = models.CharField(_("superseded by"), max_length=64, blank=True)

    enqueued_at = models.DateTimeField(_("enqueued at"))
    due_at = models.DateTimeField(_("due at"))
    started_at = models.DateTimeField(_("started at"), null=True, blank=True)
    finished_at = models.DateTimeField(_("finished at"), null=True, blank=True)

    # Text, since JSON columns refuse NUL and do not keep every number as it was.
    payload = AnyTextField(_("payload"), blank=True)
    result = AnyTextField(_("result"), blank=True)
    error_type = AnyCharField(_("error type"), max_length=200, blank=True)
    error = AnyTextField(_("error"), blank=True)
    traceback = AnyTextField(_("traceback"), blank=True)
    # Until the job finishes, JSON of what else a restore needs, such as the retries it has used.
    extras = AnyTextField(_("extras"), blank=True)
    # The id of the installation that first recorded the job. A copy of the database has another.
    installation = models.CharField(max_length=8, db_default="", editable=False)

    class Meta:
        verbose_name = _("record")
        verbose_name_plural = _("records")
        default_permissions = ("view",)
        permissions = [
            ("view_payload", "Can see jobs' arguments, results and errors"),
            ("replay_job", "Can replay, reschedule and start jobs"),
            ("discard_job", "Can cancel and discard jobs"),
            ("send_message", "Can send messages to workflows"),
            ("pause_queue", "Can pause and resume queues"),
        ]
        indexes = [
            SparseIndex(fields=["state", "finished_at"], name="delayq_record_finished"),
            models.Index(fields=["enqueued_at"], name="delayq_record_enqueued"),
            SparseIndex(fields=["key"], name="delayq_record_key"),
            # A filtered page, newest first, must not read the records that it leaves out. It takes
            # only ids from these. If it needed the table too, PostgreSQL would prefer to read from
            # the latest record on, even when all that match are a million rows away.
            *(
                models.Index(
                    fields=[*columns, "enqueued_at", "job_id"],
                    name=f"delayq_record_by_{columns[0]}",
                )
                for columns in (["state"], ["queue", "state"], ["task", "queue", "state"])
            ),
            SparseIndex(fields=["about", "enqueued_at"], name="delayq_record_by_about"),
        ]

    def __str__(self) -> str:
        return f"{self.task} {self.job_id}"


class JobEvent(models.Model):
    """One step in a job's history. An event that ends an attempt describes the whole attempt."""

    # The unique constraint's index serves this column too. An event is only ever written with its
    # record, and checking that would cost PostgreSQL as much as inserting it.
    record = models.ForeignKey(
        JobRecord, models.CASCADE, related_name="events", db_index=False, db_constraint=False
    )
    version = models.PositiveBigIntegerField(_("version"))
    kind = models.CharField(_("event"), max_length=16, choices=_KINDS)
    state = models.CharField(_("state"), max_length=16, choices=_STATES)
    at = models.DateTimeField(_("at"))
    due_at = models.DateTimeField(_("due at"))

    attempt = models.PositiveIntegerField(_("attempt"), default=0)
    worker = models.CharField(_("worker"), max_length=100, blank=True)
    user = AnyCharField(_("user"), max_length=254, blank=True)
    started_at = models.DateTimeField(_("started at"), null=True, blank=True)
    duration = models.FloatField(_("duration in seconds"), null=True, blank=True)
    error = AnyTextField(_("error"), blank=True)
    traceback = AnyTextField(_("traceback"), blank=True)
    # A failure's copy of its record's task, for an index. The first release leaves it empty.
    failed_task = AnyCharField(max_length=200, db_default="", editable=False)

    class Meta:
        verbose_name = _("event")
        verbose_name_plural = _("events")
        default_permissions = ()
        ordering = ["version"]
        constraints = [
            models.UniqueConstraint(fields=["record", "version"], name="delayq_event_once"),
        ]
        indexes = [
            # A query asks for `version` to rule out the other index, which MySQL would then sort.
            FailuresIndex(fields=["kind", "at", "id", "version"], name="delayq_failure_by_time"),
            FailuresIndex(
                fields=["kind", "failed_task", "at", "id"], name="delayq_failure_by_task"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.record_id} {self.kind}"


class Dependency(models.Model):
    """Links a prerequisite to a dependent's record. The payload has the reverse link."""

    # PostgreSQL would check a constraint for each record that is pruned, at twice the cost of that.
    record = models.ForeignKey(JobRecord, models.CASCADE, related_name="+", db_constraint=False)
    prerequisite = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["prerequisite", "record"], name="delayq_dependency_once"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.record_id} after {self.prerequisite}"
