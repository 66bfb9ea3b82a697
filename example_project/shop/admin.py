import re
from contextlib import nullcontext
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import URLPattern, path
from django.utils.timezone import localtime

from django_delayq.admin import JobsMixin
from shop import orders
from shop.deadlines import deadline_of
from shop.forms import ProductForm
from shop.models import Customer, Delivery, Order, Product, Subscription

# Agents paste a number as the customer wrote it: "f5311e", "#F5311E" or "Order #F5311E."
ORDER_NUMBER = re.compile(r"\W*(?:order\W*)?([0-9a-f]{6}[0-9a-f-]*)\W*", re.IGNORECASE)


@admin.register(Product)
class ProductAdmin(JobsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    form = ProductForm
    list_display = ["name", "price", "stock"]
    list_editable = ["stock"]
    search_fields = ["name"]
    prepopulated_fields = {"slug": ["name"]}

    def save_model(self, request: HttpRequest, obj: Product, form: Any, change: bool) -> None:
        # Saving every column would undo the sales and edits that were made while the form was open.
        obj.save(update_fields=form.changed_data if change else None)

    def get_changelist_form(self, request: HttpRequest, **kwargs: Any) -> Any:
        return super().get_changelist_form(request, form=ProductForm, **kwargs)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        # The form takes a lock, and the list would otherwise validate it outside a transaction.
        with transaction.atomic() if request.method == "POST" else nullcontext():
            return super().changelist_view(request, extra_context)


@admin.register(Customer)
class CustomerAdmin(JobsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["email", "is_vip"]
    search_fields = ["email"]


class ReadOnlyAdmin(JobsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    """For rows that jobs depend on, which an edit here would leave behind."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Subscription)
class SubscriptionAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "email", "status"]
    search_fields = ["^id", "email"]


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = ["file_name", "done", "total"]


@admin.register(Order)
class OrderAdmin(ReadOnlyAdmin):
    """Read-only but for Release, since an edit here would leave the stock and the timer behind."""

    list_display = ["__str__", "customer", "product", "quantity", "status", "created_at"]
    list_select_related = ["customer", "product"]
    list_filter = ["status"]
    # The number that a customer sees is the start of the id.
    search_fields = ["^id", "customer__email"]
    search_help_text = "An order's number, such as 3F9A1C, or its customer's email address."
    # Few enough to keep the order's jobs, which come below them, in sight.
    fields = [
        ("customer", "status"),
        ("product", "quantity", "unit_price"),
        ("created_at", "deadline", "tracking_number"),
    ]
    readonly_fields = ["deadline"]

    def deadline(self, order: Order) -> str:
        if order.status != Order.Status.RESERVED:
            return self.get_empty_value_display()
        deadline = deadline_of(order.pk)
        if deadline.is_stopped:
            return "None: the stock is held until the order is paid or released."
        if deadline.at is None:
            return "Unknown: its timer cannot be read."
        note = "" if deadline.is_confirmed else " (as last recorded)"
        return f"{localtime(deadline.at):%Y-%m-%d %H:%M:%S %Z}{note}"

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Order], search_term: str
    ) -> tuple[QuerySet[Order], bool]:
        number = ORDER_NUMBER.fullmatch(search_term)
        return super().get_search_results(request, queryset, number[1] if number else search_term)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.release_view)
        return [path("<uuid:pk>/release/", view, name="shop_order_release"), *super().get_urls()]

    def release_view(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        """Ask on a GET, and release the order on a POST."""
        if not (self.has_view_permission(request) and request.user.has_perm("shop.release_order")):
            raise PermissionDenied
        order = get_object_or_404(Order, pk=pk)
        if request.method != "POST" and order.status == Order.Status.RESERVED:
            context = {"title": f"Release {order}?", "order": order, "opts": self.opts}
            context |= self.admin_site.each_context(request)
            return render(request, "admin/shop/order/release.html", context)

        try:
            with transaction.atomic():
                orders.release(pk)
                done = f"{order.quantity} of {order.product} went back on sale."
                self.log_change(request, order, f"Released. {done}")
        except orders.NotReserved as error:
            messages.warning(request, f"{order} is already {error.status}, so nothing has changed.")
        else:
            messages.success(request, f"{order} was released. {done}")
        return redirect("admin:shop_order_change", pk)
