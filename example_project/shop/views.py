from collections.abc import Callable
from uuid import UUID, uuid4

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from shop import backstage, customers, digests, orders
from shop.deadlines import deadline_of
from shop.forms import MOST_PER_ORDER, CheckoutForm, DigestForm, SignUpForm
from shop.models import Customer, Digest, Order, Product

RECENT_ORDERS = 8


@require_safe
@never_cache
def catalogue(request: HttpRequest) -> HttpResponse:
    recent = Order.objects.filter(pk__in=request.session.get("orders", []))
    context = {
        "customer": _customer(request),
        "products": Product.objects.all(),
        "orders": recent.select_related("product"),
        "most_per_order": MOST_PER_ORDER,
        "token": uuid4(),
        "timeout": settings.ORDER_TIMEOUT.total_seconds(),
    }
    return render(request, "shop/catalogue.html", context)


@require_POST
def sign_up(request: HttpRequest) -> HttpResponse:
    form = SignUpForm(request.POST)
    if not form.is_valid():
        messages.error(request, "Give a valid email address.")
        return redirect("shop:catalogue")
    try:
        request.session["customer"] = customers.sign_up(**form.cleaned_data).pk
    except customers.EmailTaken:
        messages.error(request, "That email address has signed up already.")
    return redirect("shop:catalogue")


@require_POST
def checkout(request: HttpRequest, slug: str) -> HttpResponse:
    product = get_object_or_404(Product, slug=slug)
    form = CheckoutForm(request.POST)
    if not form.is_valid():
        messages.error(request, f"Choose a quantity from 1 to {MOST_PER_ORDER}.")
        return redirect("shop:catalogue")
    try:
        order = orders.reserve(product, customer=_customer(request), **form.cleaned_data)
    except orders.OutOfStock:
        messages.error(request, f"{product}: there are not enough left, sorry.")
        return redirect("shop:catalogue")
    if order.status != Order.Status.RESERVED:
        # Back can restore a catalogue whose token has been used.
        text = "You had sent that form before. Nothing new was reserved: start from All plants."
        messages.warning(request, text)
    recent = request.session.get("orders", [])
    if str(order.pk) not in recent:
        request.session["orders"] = [str(order.pk), *recent][:RECENT_ORDERS]
    return redirect(order)


@require_safe
@never_cache
def order_detail(request: HttpRequest, pk: UUID, template: str = "shop/order.html") -> HttpResponse:
    # The timer is read first: if it has just ended, the order's row then says why.
    deadline = deadline_of(pk)
    order = get_object_or_404(Order.objects.select_related("product", "invoice"), pk=pk)
    context = {
        "order": order,
        "deadline": deadline,
        "calls": order.warehouse_calls.all(),
        "timeout": settings.ORDER_TIMEOUT.total_seconds(),
        **backstage.describe(order),
    }
    return render(request, template, context)


@require_POST
def pay(request: HttpRequest, pk: UUID) -> HttpResponse:
    return _change_order(request, pk, orders.pay)


@require_POST
def extend(request: HttpRequest, pk: UUID) -> HttpResponse:
    return _change_order(request, pk, orders.extend)


# A digest's address has no id. The session says whose it is, so nobody can reach another's.
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def digest(request: HttpRequest) -> HttpResponse:
    if (customer := _customer(request)) is None:
        messages.error(request, "Sign up to get a digest.")
        return redirect("shop:catalogue")
    saved = Digest.objects.filter(customer=customer).first()
    form = DigestForm(request.POST if request.method == "POST" else None, instance=saved)
    if form.is_valid():
        digests.subscribe(customer, **form.cleaned_data)
        return redirect("shop:digest")
    schedule = digests.send_digest.get_schedule(customer.pk)
    context = {"customer": customer, "form": form, "schedule": schedule}
    return render(request, "shop/digest.html", context)


@require_POST
def change_digest(request: HttpRequest, step: Callable[[Customer], None]) -> HttpResponse:
    if customer := _customer(request):
        step(customer)
    return redirect("shop:digest")


def _customer(request: HttpRequest) -> Customer | None:
    return Customer.objects.filter(pk=request.session.get("customer", 0)).first()


def _change_order(request: HttpRequest, pk: UUID, step: Callable[[UUID], None]) -> HttpResponse:
    order = get_object_or_404(Order, pk=pk)
    try:
        step(order.pk)
    except orders.NotReserved as error:
        # For a paid order, as after a double click on Pay, the receipt is the answer.
        if error.status != Order.Status.PAID:
            messages.error(request, "This order is no longer reserved. You have not been charged.")
    return redirect(order)
