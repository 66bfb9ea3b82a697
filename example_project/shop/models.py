import uuid
from decimal import Decimal

from django.db import models
from django.urls import reverse
from django.utils import timezone


class Product(models.Model):
    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=80)
    description = models.CharField(max_length=200)
    emoji = models.CharField(max_length=8)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(help_text="Units that are neither reserved nor sold.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        RESERVED = "reserved"
        PAID = "paid"
        CANCELLED = "cancelled"

    # Customers have no accounts: an order belongs to whoever knows its unguessable address.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    quantity = models.PositiveSmallIntegerField()
    unit_price = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=10, choices=Status, default=Status.RESERVED)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    webhook_job_id = models.CharField(max_length=64, blank=True)

    class Meta:
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"Order {self.id.hex[:6].upper()}"

    def get_absolute_url(self) -> str:
        return reverse("shop:order", args=[self.pk])

    @property
    def total(self) -> Decimal:
        return self.unit_price * self.quantity

    @property
    def seconds_left(self) -> float:
        return max(0.0, (self.expires_at - timezone.now()).total_seconds())


class WarehouseCall(models.Model):
    """The simulated warehouse's own request log."""

    order = models.ForeignKey(Order, on_delete=models.CASCADE, related_name="warehouse_calls")
    accepted = models.BooleanField()
    received_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return "200 OK" if self.accepted else "503 Service Unavailable"
