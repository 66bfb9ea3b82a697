from django.core.management import BaseCommand
from django.db import transaction

from tests.tools.chaos.project import schedules


class Command(BaseCommand):
    help = "Cancels every schedule that is a row, so that the queues can run dry."

    @transaction.atomic
    def handle(self, **options):
        schedules.cancel_all()
