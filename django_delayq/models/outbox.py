"""The tables that join a project's own transactions, and so exist in each of its databases."""

from django.db import models

from .fields import AnyTextField, TransactionId
from .indexes import ChangesIndex


class OutboxRow(models.Model):
    """One operation, from its commit until its effect is in the records."""

    # The largest value, so that one index gives the unsent rows and then the latest that was sent.
    UNSENT = 2**62

    token = models.CharField(max_length=20)
    prefix = models.CharField(max_length=100)
    # A replica has the rows too, but under another alias.
    database = models.CharField(max_length=200)
    queue = models.CharField(max_length=40)
    group = models.CharField(max_length=4)  # the partition
    called = models.BigIntegerField()  # in microseconds, by Redis's clock as the caller knew it
    body = models.TextField()
    # When Redis applied the row. It is set only where rows pile up, to save asking Redis again.
    sent = models.BigIntegerField(default=UNSENT)
    # Whether it can cancel, reschedule or replace a job. Rows of earlier releases default to true.
    is_change = models.BooleanField(db_default=True)
    # PostgreSQL's transaction id, to find the rows committed since an earlier read. Not portable.
    xid = models.BigIntegerField(db_default=TransactionId(), serialize=False)
    # The fingerprint of the database that the row was written in. A copy has a different one.
    place = models.CharField(max_length=12, db_default="")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["group", "sent", "xid", "id"], name="delayq_outbox_by_group"),
            models.Index(fields=["queue", "sent", "id"], name="delayq_outbox_by_queue"),
            ChangesIndex(
                fields=["queue", "is_change", "sent", "xid", "id"], name="delayq_outbox_changes"
            ),
            models.Index(fields=["token"], name="delayq_outbox_by_token"),
        ]

    def __str__(self) -> str:
        return self.token


class CompletionMarker(models.Model):
    """Committed with an atomic task's writes, so that no other attempt of its job repeats them."""

    job_id = models.CharField(primary_key=True, max_length=64)
    outcome = AnyTextField(blank=True)
    created_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["created_at"], name="delayq_marker_created")]

    def __str__(self) -> str:
        return self.job_id
