import os
import signal
from functools import partial

from django.core.management import BaseCommand
from django.db import connections, transaction

from tests.project.tasks import mark


class Command(BaseCommand):
    help = "Commits a job in each database, and is killed before it has sent any."

    def handle(self, **options):
        _commit(list(connections))


def _commit(aliases):
    if not aliases:
        os.kill(os.getpid(), signal.SIGKILL)
    alias, *others = aliases
    with transaction.atomic(alias):
        # Hooks run in order, and this one never returns.
        transaction.on_commit(partial(_commit, others), alias)
        mark.using(database=alias).enqueue(alias)
