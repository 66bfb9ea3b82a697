"""Sales figures: the catalogue's, soon after a sale, and the managers', every night."""

from datetime import timedelta

from django.core.mail import mail_managers
from django.db.models import F, Sum
from django.utils import timezone

from django_delayq import current_job, delayed_task
from shop import warehouse
from shop.models import Order, Product


def note_sale(product: Product) -> None:
    # Each sale replaces the waiting job, so a rush is counted once. Without `max_wait`, a product
    # that never stops selling would never be counted.
    count_sales.using(about=product, key=product.pk, delay=2, max_wait=5).enqueue(product.pk)


# One count at a time, or a slow one could overwrite a later one.
@delayed_task(queue="reports", concurrency=1)
def count_sales(product_id: int) -> None:
    paid = Order.objects.filter(product=product_id, status=Order.Status.PAID)
    sold = paid.aggregate(units=Sum("quantity", default=0))["units"]
    Product.objects.filter(pk=product_id).update(sold=sold)


@delayed_task(queue="reports", cron="30 2 * * *")
def nightly_report() -> None:
    # By its tick, so that a late or replayed run still reports the right day.
    job = current_job()
    day = timezone.localdate(job.tick if job else None) - timedelta(days=1)
    paid = Order.objects.filter(created_at__date=day, status=Order.Status.PAID)
    revenue = paid.aggregate(total=Sum(F("unit_price") * F("quantity"), default=0))["total"]
    lines = [f"Paid orders: {paid.count()}", f"Revenue: €{revenue:.2f}"]

    products = Product.objects.all()
    for done, product in enumerate(products, start=1):
        lines.append(f"{product}: {warehouse.count_stock(product)} in stock")
        # There is no job when the task is called as a plain function.
        if job:
            job.progress(done, len(products), f"Counted {product}")
    mail_managers(f"Sales of {day}", "\n".join(lines))
