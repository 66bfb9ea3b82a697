import os
import random
import time
from collections import deque
from datetime import UTC, datetime

from django.core.management import BaseCommand
from django.db import transaction

from tests.tools.chaos.durable.project import calls, tasks
from tests.tools.chaos.ledger import note

# So many runs wait for their payments at a time.
AHEAD = 15
SPREAD_SECONDS = 0.003


class Command(BaseCommand):
    help = "Starts runs, and pays each just as its timeout is being acted on."

    def add_arguments(self, parser):
        parser.add_argument("name")
        parser.add_argument("seed")
        parser.add_argument("rate", type=float, help="races a second, at most")
        parser.add_argument("count", type=int)

    def handle(self, name, seed, rate, count, **options):
        parent, self._luck = os.getppid(), random.Random(f"{seed} {name}")
        self._aim = 0
        # A race needs a worker that is up.
        tasks.release.enqueue(f"warm-up {name}").result(timeout=90)
        waiting, deadline, cost = deque(), 0, 0.02
        for number in range(count):
            label, began, slept = f"race-{name}-{number}", time.time(), 0
            # On a busy machine, slow down rather than send late.
            gap = max(1 / rate, 2 * cost)
            deadline = max(deadline + gap, began + AHEAD * gap / 2)
            job = tasks.race.using(key=label).enqueue(label, datetime.fromtimestamp(deadline, UTC))
            waiting.append((label, job, deadline))
            if len(waiting) == AHEAD:
                slept = self._pay(*waiting.popleft())
            cost += (time.time() - began - slept - cost) / 10
        for race in waiting:
            self._pay(*race)
        note("last race")
        while os.getppid() == parent:
            time.sleep(0.5)

    def _pay(self, label, job, deadline):
        """Returns how long it waited for the moment."""
        luck = self._luck
        handle = luck.choice([job, tasks.race.by_key(label)])
        moment = deadline + self._aim + luck.uniform(-1, 1) * SPREAD_SECONDS
        time.sleep(wait := max(0, moment - time.time()))
        with transaction.atomic():
            has_won = calls.send(label, handle, 0, lateness=time.time() - deadline).answer
            # The timeout then has to wait for this commit.
            if luck.random() < 0.1:
                time.sleep(luck.uniform(0, 0.005))
        note("raced")
        # A worker acts a little after the deadline, so aim at where each side wins half the time.
        step = 0.0005 + abs(self._aim) / 10
        self._aim = min(0.25, max(-0.1, self._aim + (step if has_won else -step)))
        return wait
