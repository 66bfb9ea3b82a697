"""The import's pages. The demo leaves them open; a real shop would require a permission."""

import csv
from datetime import timedelta
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from shop import deliveries, delivery_files
from shop.forms import DeliveryForm
from shop.job_states import state_of
from shop.models import Delivery, Product

STALLED_AFTER = timedelta(seconds=5)


@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def upload(request: HttpRequest) -> HttpResponse:
    form = DeliveryForm(request.POST, request.FILES) if request.method == "POST" else DeliveryForm()
    if form.is_valid():
        name, token = form.cleaned_data["file"].name, form.cleaned_data["token"]
        return redirect(deliveries.start(name, form.lines, token))
    context = {
        "form": form,
        "most_lines": delivery_files.MOST_LINES,
        "most_megabytes": delivery_files.MOST_BYTES / 1e6,
    }
    return render(request, "shop/upload_delivery.html", context)


@require_safe
def sample(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="sample.csv"'}
    response = HttpResponse(content_type="text/csv", headers=headers)
    rows = [(product.slug, 1) for product in Product.objects.all()[:3]] * 200
    csv.writer(response).writerows([delivery_files.COLUMNS, *rows])
    return response


@require_safe
@never_cache
def detail(request: HttpRequest, pk: UUID) -> HttpResponse:
    delivery = get_object_or_404(Delivery, pk=pk)
    state = state_of(delivery.job_id)
    # If the job has just ended, the row now has its last chunk.
    delivery.refresh_from_db()
    phase = _phase(delivery, state)
    context = {
        "delivery": delivery,
        "state": state,
        "phase": phase,
        "can_cancel": phase not in ("imported", "cancelled", "cancelling"),
        "next_line": delivery.lines.all()[delivery.done :].first(),
    }
    return render(request, "shop/delivery.html", context)


@require_POST
def cancel(request: HttpRequest, pk: UUID) -> HttpResponse:
    delivery = get_object_or_404(Delivery, pk=pk)
    deliveries.cancel(pk)
    return redirect(delivery)


def _phase(delivery: Delivery, state: str) -> str:
    if delivery.done == delivery.total:
        return "imported"
    if state == "stopped":
        return "cancelled"
    if delivery.is_cancel_requested:
        return "cancelled" if state == "dead" else "cancelling"
    if state != "running":
        return state if state in ("dead", "unknown") else "waiting"
    # A job whose worker has died counts as running until another worker takes it over.
    if delivery.advanced_at and timezone.now() - delivery.advanced_at > STALLED_AFTER:
        return "stalled"
    return "running"
