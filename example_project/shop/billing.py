"""Charge, invoice, mail: three jobs, so that a retry of one never repeats the one before it."""

from typing import Any
from uuid import UUID

from django.core.mail import send_mail

from django_delayq import Job, current_job, delayed_task
from shop import provider
from shop.models import Invoice, Order


def bill(order: Order) -> Job:
    """Enqueue the whole chain, and return its first job, the charge."""
    # A guest's order is a group of its own, or all guests would wait for each other.
    payer = order.customer_id or order.pk
    charged = charge.using(group=payer, **order.job_options).enqueue(order.pk)
    invoiced = issue_invoice.using(after=[charged], **order.job_options).enqueue(order.pk)
    if order.customer:
        mail_invoice.using(after=[invoiced], **order.job_options).enqueue(order.customer.email)
    return charged


# Banks take simultaneous charges on one card for fraud. Other customers' run alongside.
@delayed_task(queue="billing", concurrency=1)
def charge(order_id: UUID) -> str:
    order = Order.objects.get(pk=order_id)
    # An order is charged once, whether by a retry, a second job or a plain call of this function.
    return provider.capture(order.total, idempotency_key=f"order-{order.pk}")


@delayed_task(queue="billing", atomic=True)
def issue_invoice(order_id: UUID, reference: str | None = None) -> int:
    reference = reference or _previous_result()
    return Invoice.objects.create(order_id=order_id, charge_reference=reference).pk


@delayed_task(queue="mail")
def mail_invoice(address: str, invoice_id: int | None = None) -> None:
    invoice_id = invoice_id or _previous_result()
    invoice = Invoice.objects.select_related("order").get(pk=invoice_id)
    body = f"We charged €{invoice.order.total} for {invoice.order} ({invoice.charge_reference})."
    send_mail(str(invoice), body, from_email=None, recipient_list=[address])


def _previous_result() -> Any:
    if (job := current_job()) is None:
        raise TypeError("A plain call has no previous step, so pass its result as an argument.")
    [result] = job.results()
    return result
