"""Only an app with this module hears of post_migrate."""

import os

from django.db.models.signals import post_migrate
from django.dispatch import receiver

from .tasks import bake


@receiver(post_migrate)
def bake_after_migrating(sender, **kwargs):
    if sender.name == "bakery" and "plan" in kwargs and "BAKERY_SEEDS" in os.environ:
        bake.by_key("real").cancel()
        bake.enqueue()
