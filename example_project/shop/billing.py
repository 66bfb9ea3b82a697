"""Charge, invoice, mail: three jobs, so that a retry of one never repeats the one before it."""

from uuid import UUID

from django.core.mail import send_mail

from django_delayq import CurrentJob, Job, current_job, delayed_task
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
    return provider.capture(order.total, idempotency_key=_this_job().id)


@delayed_task(queue="billing", atomic=True)
def issue_invoice(order_id: UUID) -> int:
    [reference] = _this_job().results()
    return Invoice.objects.create(order_id=order_id, charge_reference=reference).pk


@delayed_task(queue="mail")
def mail_invoice(address: str) -> None:
    [invoice_id] = _this_job().results()
    invoice = Invoice.objects.select_related("order").get(pk=invoice_id)
    body = f"We charged €{invoice.order.total} for {invoice.order} ({invoice.charge_reference})."
    send_mail(str(invoice), body, from_email=None, recipient_list=[address])


def _this_job() -> CurrentJob:
    job = current_job()
    assert job is not None, "The steps of billing run only as jobs. Call bill()."
    return job
