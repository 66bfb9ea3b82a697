"""What happened at the site round midnight. This runs in the site's `manage.py shell`."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
import redis
from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.utils import timezone

from tests.broker.clock import Clock
from tests.project.tasks import echo, explode
from tests.support.claiming import HandWorker, dead_letter, store_events


def set_up(email, password, output):
    """Creates the tables, a user and the jobs, and writes the user's and the jobs' ids as JSON."""
    call_command("migrate", run_syncdb=True, verbosity=0)
    user = get_user_model()(email=email)
    user.set_password(password)
    user.save()
    codenames = ["view_jobrecord", "view_payload", "replay_job"]
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))

    clock = Clock(redis.Redis.from_url(settings.DELAYQ["URL"]), pytest.MonkeyPatch())
    midnight = timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)
    clock.advance((midnight - timedelta(minutes=1)).timestamp() - clock.millis / 1000)
    jobs = {
        name: dead_letter(echo, name, error=TimeoutError("gateway asleep"))
        for name in ("recovered", "both days", "dead")
    }
    jobs["other task"] = dead_letter(explode)

    clock.advance(120)
    worker = HandWorker()
    jobs["recovered"].replay()
    worker.run_all()
    jobs["both days"].replay()
    worker.bury(*worker.claim(), ConnectionError("gateway gone"))
    jobs["today"] = dead_letter(echo, "today", error=ConnectionError("gateway gone"))
    store_events()

    ids = {name: job.id for name, job in jobs.items()}
    Path(output).write_text(json.dumps({"user": str(user.pk), **ids}))
