"""The bookkeeping beside the records: what Redis has lost, and what other databases hold."""

from django.db import models

from .records import JobRecord


class Installation(models.Model):
    """Pairs the database with its Redis. `db.audit.installations` describes the columns."""

    prefix = models.CharField(primary_key=True, max_length=100)
    id = models.CharField(max_length=8)
    token = models.CharField(max_length=16)
    earlier_token = models.CharField(max_length=16)
    places = models.JSONField()
    instance = models.CharField(max_length=12)
    addresses = models.JSONField()
    adopted = models.JSONField()
    inherited = models.JSONField()
    inherited_queues = models.JSONField()
    version = models.PositiveIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.id


class Checkpoint(models.Model):
    """How far a queue's events are stored. It moves in the transaction that stores them."""

    name = models.CharField(primary_key=True, max_length=141)  # "<prefix>:<queue>"
    epoch = models.CharField(max_length=16)
    entry = models.CharField(max_length=41)  # the id of the last stream entry
    # The highest JobEvent id when the checkpoint last moved, and when the epoch began.
    mark = models.BigIntegerField(default=0)
    first_mark = models.BigIntegerField(default=0)
    # Whether the queue may have a LostJob that waits for a restore, or one that is urgent.
    has_lost_jobs = models.BooleanField(default=False)
    is_mending = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class LostJob(models.Model):
    """A job whose record is ahead of Redis. It counts only while the record has this version."""

    # As for a Dependency, a constraint would slow pruning. An entry without a record is outdated.
    record = models.OneToOneField(
        JobRecord, models.CASCADE, primary_key=True, related_name="loss", db_constraint=False
    )
    version = models.PositiveBigIntegerField()
    # Redis is certainly this project's, so workers restore the job themselves before they claim.
    is_urgent = models.BooleanField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.record_id)


class Pause(models.Model):
    """The latest pause or resume of a queue, in case Redis loses it."""

    name = models.CharField(primary_key=True, max_length=141)  # "<prefix>:<queue>"
    is_paused = models.BooleanField()
    stamp = models.BigIntegerField()  # in microseconds, by Redis's clock
    epoch = models.CharField(max_length=16)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class Watermark(models.Model):
    """The time up to which a schedule's ticks have fired, in case Redis loses its own copy."""

    name = models.CharField(primary_key=True, max_length=174)  # "<prefix>:<queue> <task's hash>"
    fingerprint = models.CharField(max_length=8)  # of the schedule
    millis = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class OutboxInUse(models.Model):
    """A database other than the default one whose outbox has had a row."""

    database = models.CharField(primary_key=True, max_length=200)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.database


class SpentRow(models.Model):
    """Marks an outbox row in another database as applied and recorded, until it can be deleted."""

    token = models.CharField(primary_key=True, max_length=20)
    database = models.CharField(max_length=200)
    group = models.CharField(max_length=4)
    deleted_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.token
