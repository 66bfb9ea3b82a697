from typing import Any

from django.db import migrations


def merge_customers(apps: Any, schema_editor: Any) -> None:
    """Make one account of those whose addresses differ only in case or in spaces round them."""
    customers = apps.get_model("shop", "Customer").objects.using(schema_editor.connection.alias)
    by_email: dict[str, list[Any]] = {}
    for customer in customers.order_by("pk"):
        by_email.setdefault(customer.email.strip().lower(), []).append(customer)

    for email, (oldest, *others) in by_email.items():
        for other in others:
            other.orders.update(customer=oldest)
            oldest.is_vip |= other.is_vip
            other.delete()
        if others or oldest.email != email:
            oldest.email = email
            oldest.save()


# PostgreSQL cannot alter a table in the transaction that changed its rows, so this stands alone.
class Migration(migrations.Migration):
    dependencies = [("shop", "0003_deadline_in_the_timer")]

    operations = [migrations.RunPython(merge_customers, migrations.RunPython.noop, atomic=True)]
