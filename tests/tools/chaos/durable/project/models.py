"""The ledger's tables. Nothing in them is unique, so that a second write would show."""

import time

from django.db import models


class Call(models.Model):
    """Written in the transaction of a producer's call, with what the call returned."""

    label = models.TextField()
    verb = models.TextField()
    answer = models.JSONField(null=True)
    message = models.TextField(blank=True)
    value = models.TextField(blank=True)
    lateness = models.FloatField(default=0)
    time = models.FloatField(default=time.time)

    class Meta:
        db_table = "calls"

    def __str__(self):
        return f"{self.label} {self.verb}"


class Deed(models.Model):
    """A step's write."""

    label = models.TextField(db_index=True)
    step = models.TextField()
    detail = models.JSONField(null=True)
    release = models.IntegerField()
    time = models.FloatField(default=time.time)

    class Meta:
        db_table = "deeds"

    def __str__(self):
        return f"{self.label} {self.step}"


class Counter(models.Model):
    """A row for the loop to change."""

    changes = models.IntegerField()

    class Meta:
        db_table = "counters"

    def __str__(self):
        return str(self.pk)
