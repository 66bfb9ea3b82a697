from django.utils import timezone

from django_delayq import delayed_task

runs = []


@delayed_task
def digest(name, amount=None):
    runs.append((name, timezone.now()))
