import os
import time
from pathlib import Path

from django.core.management import BaseCommand

from tests.tools.chaos.durable.project.producer import Producer


class Command(BaseCommand):
    help = "Starts, pays and cancels orders until it is killed."

    def add_arguments(self, parser):
        parser.add_argument("name")
        parser.add_argument("seed")
        parser.add_argument("rate", type=float, help="orders a second")
        parser.add_argument("full_file", type=Path, help="while it exists, start no order")

    def handle(self, name, seed, rate, full_file, **options):
        producer, parent, next_start = Producer(name, seed), os.getppid(), time.monotonic()
        while os.getppid() == parent:
            if time.monotonic() >= next_start:
                next_start = max(next_start + 1 / rate, time.monotonic() - 1)
                if not full_file.exists():
                    producer.start_an_order()
            time.sleep(max(0, min(next_start, producer.make_due_calls()) - time.monotonic()))
