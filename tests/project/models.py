from django.db import models


class Effect(models.Model):
    """A task's write. Nothing is unique, so one that is made twice shows as two rows."""

    # Django 5.2 warns of an implicit key.
    id = models.BigAutoField(primary_key=True)
    label = models.CharField(max_length=100)

    def __str__(self):
        return self.label
