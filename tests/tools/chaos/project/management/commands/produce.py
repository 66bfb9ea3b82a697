import os
import time
from pathlib import Path

from django.core.management import BaseCommand

from tests.tools.chaos.project.producer import Producer


class Command(BaseCommand):
    help = "Enqueues, cancels and moves jobs until it is killed."

    def add_arguments(self, parser):
        parser.add_argument("name")
        parser.add_argument("seed")
        parser.add_argument("rate", type=float, help="jobs a second")
        parser.add_argument("brake", type=Path, help="a file; while it exists, a fifth of the rate")

    def handle(self, name, seed, rate, brake, **options):
        producer, parent = Producer(name, seed), os.getppid()
        next_request = time.monotonic()
        while os.getppid() == parent:
            next_request += producer.request() / rate * (5 if brake.exists() else 1)
            # Catching up on a long stall in full would only flood the workers.
            next_request = max(next_request, time.monotonic() - 1)
            time.sleep(max(0, next_request - time.monotonic()))
