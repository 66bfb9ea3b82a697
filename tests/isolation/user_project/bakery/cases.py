"""A project's ordinary tests, which use none of the helpers."""

import os
import subprocess
import sys
from pathlib import Path

from django.core.management import call_command
from django.db import connection
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from django_delayq.models import JobRecord, Schedule

from .tasks import bake


def meddle():
    bake.by_key("real").cancel()
    bake.enqueue()


class WithoutDatabase(SimpleTestCase):
    def test_the_real_timer_is_out_of_sight(self):
        meddle()


class InTransaction(TestCase):
    def test_commit_hooks(self):
        with self.captureOnCommitCallbacks(execute=True):
            meddle()


class Committing(TransactionTestCase):
    def test_a_timer_is_gone_after_the_flush(self):
        meddle()
        assert bake.by_key("own").state is None
        bake.using(key="own", delay=60).enqueue()
        assert bake.by_key("own").state is not None

    test_and_again = test_a_timer_is_gone_after_the_flush


class WithWorker(TransactionTestCase):
    def test_a_subprocess_that_has_only_the_name(self):
        name = connection.settings_dict["NAME"]
        job = bake.enqueue()
        subprocess.run(
            [sys.executable, "-m", "django", "runqueue", "--burst"],
            env={**os.environ, "BAKERY_NAME": name},
            check=True,
        )
        job.result(timeout=0)
        assert name in Path("baked.txt").read_text().splitlines()

    def test_a_fixtures_schedule_fires_whichever_installation_it_came_from(self):
        schedule = bake.using(key="fixture", every=3600).repeat()
        schedule.installation = "0a1b2c3d"
        schedule.next_tick -= 3600_000
        # This is how loaddata saves.
        schedule.save_base(raw=True)

        call_command("runqueue", "--burst")

        assert JobRecord.objects.get(pk=Schedule.objects.get().last_job).state == "succeeded"

    def test_call_command(self):
        job = bake.enqueue()
        call_command("runqueue", "--burst")
        job.result(timeout=0)
