from django.core.management import BaseCommand

from tests.tools.chaos.durable.project import tasks


class Command(BaseCommand):
    help = "Enqueues the loop over every row."

    def add_arguments(self, parser):
        parser.add_argument("size", type=int, help="of a chunk")

    def handle(self, size, **options):
        tasks.change_every_row.enqueue(size)
