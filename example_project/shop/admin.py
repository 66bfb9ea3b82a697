from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from django_delayq.admin import JobsMixin
from shop.models import Customer, Order, Product


@admin.register(Product)
class ProductAdmin(JobsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["name", "price", "stock"]
    search_fields = ["name"]
    prepopulated_fields = {"slug": ["name"]}


@admin.register(Customer)
class CustomerAdmin(JobsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["email", "is_vip"]
    search_fields = ["email"]


@admin.register(Order)
class OrderAdmin(JobsMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    """Read-only, since an edit here would leave the stock and the timer behind."""

    list_display = ["__str__", "customer", "product", "quantity", "status", "expires_at"]
    list_filter = ["status"]
    # The number that a customer sees is the start of the id.
    search_fields = ["^id", "customer__email"]
    search_help_text = "An order's number, such as 3F9A1C, or its customer's email address."
    # Few enough to keep the order's jobs, which come below them, in sight.
    fields = [
        ("customer", "status"),
        ("product", "quantity", "unit_price"),
        ("created_at", "expires_at", "tracking_number"),
    ]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Order], search_term: str
    ) -> tuple[QuerySet[Order], bool]:
        # Agents paste "Order 3F9A1C" as the customer wrote it.
        term = search_term.strip().lower().removeprefix("order ")
        return super().get_search_results(request, queryset, term)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        return False
