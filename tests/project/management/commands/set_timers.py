import time

from django.core.management import BaseCommand
from django.db import transaction

from tests.project.journal import note
from tests.project.tasks import echo
from tests.project.troubles import wait_at_gate


class Command(BaseCommand):
    help = "Enqueues a timer by each route. The last one waits for the gate named outage."

    def add_arguments(self, parser):
        parser.add_argument("delay", type=float)

    def handle(self, delay, **options):
        def set_timer(route):
            # Unlike the wall clock, this one is never skewed.
            before = time.monotonic()
            job = echo.using(delay=delay).enqueue()
            note("set", label=route, job=job.id, before=before, after=time.monotonic())

        with transaction.atomic():
            set_timer("in a transaction")
        set_timer("direct")
        wait_at_gate("outage")
        set_timer("in an outage")
