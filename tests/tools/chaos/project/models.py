"""The part of the ledger that commits or rolls back together with what it describes."""

from django.db import models


class Mark(models.Model):
    """Written beside each call in a transaction, since a killed producer cannot say how it went."""

    call = models.TextField()

    class Meta:
        db_table = "mark"

    def __str__(self):
        return self.call


class Lock(models.Model):
    """A row whose lock puts transactions in a known order: that of the calls made under it."""

    name = models.TextField(primary_key=True)

    def __str__(self):
        return self.name

    @classmethod
    def take(cls, name):
        cls.objects.select_for_update().get_or_create(name=name)


class Effect(models.Model):
    """An atomic task's write. Nothing is unique, so that a second one would show."""

    label = models.TextField()
    follow_up_id = models.TextField(blank=True)

    class Meta:
        db_table = "effect"

    def __str__(self):
        return self.label
