"""What lets work go on where it stopped: a loop's cursor, and a workflow's journal and inbox.

These name their job by its id alone, since its record may be written later, or in another database.
Times are in milliseconds, by Redis's clock.
"""

from django.db import models

from .fields import AnyCharField, AnyTextField, JobIdField
from .indexes import SparseIndex


class Cursor(models.Model):
    """How far a `for_each` has come. It is in the database of the rows, and commits with them."""

    job_id = JobIdField(max_length=64)
    loop = models.CharField(max_length=32)  # a hash that tells the job's loops apart
    done = models.BigIntegerField(default=0)
    position = models.TextField(blank=True)  # JSON, as engine/loops.py describes
    stamp = models.CharField(max_length=16)  # of the transaction that last locked the row
    created_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["job_id", "loop"], name="delayq_cursor_once"),
        ]
        indexes = [models.Index(fields=["created_at"], name="delayq_cursor_created")]

    def __str__(self) -> str:
        return f"{self.job_id} {self.loop}"


class WorkflowRun(models.Model):
    """The row that a sender and a timeout both lock. A run has one from when it first needs it."""

    job_id = JobIdField(primary_key=True, max_length=64)
    key = models.CharField(max_length=32, blank=True)  # a hash of the workflow's name and the key
    # `key`, until the run ends. Only null may repeat in a unique column.
    held_key = models.CharField(max_length=32, null=True)  # noqa: DJ001
    is_finished = models.BooleanField(default=False)
    is_forgotten = models.BooleanField(default=False)
    # Names of messages, separated by spaces.
    awaited = AnyTextField(blank=True)
    closed = AnyTextField(blank=True)  # their latest receive() has timed out
    # The jobs of failed steps whose entries a replay has deleted, for forget().
    replaced_jobs = models.TextField(blank=True)
    message_count = models.PositiveIntegerField(default=0)
    # When the run was asked to wake, until it has.
    woken_at = models.BigIntegerField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["held_key"], name="delayq_run_held_key")]
        indexes = [
            SparseIndex(fields=["key"], name="delayq_run_key"),
            SparseIndex(fields=["woken_at"], name="delayq_run_woken"),
        ]

    def __str__(self) -> str:
        return self.job_id


class JournalEntry(models.Model):
    """One step or wait of a run. `core.journal.Entry` describes the columns."""

    job_id = JobIdField(max_length=64)
    number = models.PositiveIntegerField()
    version = models.PositiveIntegerField()
    kind = models.CharField(max_length=8)
    name = AnyCharField(max_length=200, blank=True)
    digest = models.CharField(max_length=32, blank=True)
    state = models.CharField(max_length=10)
    payload = AnyTextField(blank=True)
    outcome = AnyTextField(blank=True)
    deadline = models.BigIntegerField(null=True)
    step_job = models.CharField(max_length=64, blank=True)
    began = models.BigIntegerField()
    ended = models.BigIntegerField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["job_id", "number"], name="delayq_entry_once"),
        ]

    def __str__(self) -> str:
        return f"{self.job_id} {self.number}"


class WorkflowMessage(models.Model):
    """A message that a run has accepted."""

    job_id = JobIdField(max_length=64)
    name = AnyCharField(max_length=100)
    value = AnyTextField()
    # A hash of the `id` that send() was given.
    sender_id = models.CharField(max_length=32, null=True)  # noqa: DJ001
    sent = models.BigIntegerField()
    user = AnyCharField(max_length=254, blank=True)  # who sent it in the admin
    entry = models.PositiveIntegerField(null=True)  # the number of the receive() that took it

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["job_id", "sender_id"], name="delayq_message_once"),
        ]

    def __str__(self) -> str:
        return f"{self.job_id} {self.name}"
