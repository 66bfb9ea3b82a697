from uuid import UUID, uuid4

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from shop import trials
from shop.deadlines import Deadline
from shop.forms import CardForm, TrialForm
from shop.job_states import state_of
from shop.models import CardCharge, Subscription


@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def start(request: HttpRequest) -> HttpResponse:
    form = TrialForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        return redirect(trials.subscribe(**form.cleaned_data))
    context = {
        "form": form,
        "price": Subscription.PRICE,
        "rounds": trials.ROUNDS,
        "length": settings.TRIAL_LENGTH.total_seconds(),
        "timeout": settings.CARD_TIMEOUT.total_seconds(),
    }
    return render(request, "shop/start_trial.html", context)


@require_safe
@never_cache
def detail(request: HttpRequest, pk: UUID) -> HttpResponse:
    subscription = get_object_or_404(Subscription, pk=pk)
    state = state_of(subscription.job_id)
    # If the run has just ended, the row now says how.
    subscription.refresh_from_db()
    context = {
        "subscription": subscription,
        "state": state,
        "is_open": not (
            subscription.is_decided or subscription.is_cancel_requested or state == "stopped"
        ),
        "deadline": Deadline(subscription.charge_at),
        "notices": subscription.notices.all(),
        "charges": CardCharge.objects.filter(account=pk),
        "token": uuid4(),
    }
    return render(request, "shop/trial.html", context)


@require_POST
def update_card(request: HttpRequest, pk: UUID) -> HttpResponse:
    subscription = get_object_or_404(Subscription, pk=pk)
    form = CardForm(request.POST)
    if not form.is_valid():
        messages.error(request, "That is not one of the demo's cards.")
    elif not trials.update_card(pk, **form.cleaned_data):
        messages.error(request, "This trial has ended or is on hold, so the card was not saved.")
    return redirect(subscription)


@require_POST
def cancel(request: HttpRequest, pk: UUID) -> HttpResponse:
    subscription = get_object_or_404(Subscription, pk=pk)
    trials.cancel(pk)
    return redirect(subscription)
