from django.core.management import BaseCommand
from django.db import transaction

from tests.tools.chaos.durable.plans import plan_of
from tests.tools.chaos.durable.project import calls, tasks
from tests.tools.chaos.durable.project.models import Call


class Command(BaseCommand):
    help = "Makes the sends and cancels that killed producers have left undone."

    def handle(self, **options):
        # No call that has committed is repeated, since that could wake a stranded run.
        made = set(Call.objects.values_list("label", "verb", "message"))
        for label in sorted({label for label, _, _ in made}):
            plan, handle = plan_of(label), tasks.order.by_key(label)
            if not label.startswith("order"):
                continue
            with transaction.atomic():
                if plan.is_cancelled and (label, "cancel", "") not in made:
                    calls.cancel(label, handle)
                for number in range(plan.messages):
                    if (label, "send", f"payment{number}") not in made:
                        calls.send(label, handle, number)
