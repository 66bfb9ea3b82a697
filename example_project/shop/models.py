import uuid
from datetime import time
from decimal import Decimal
from typing import Any

from django.core.validators import MinValueValidator
from django.db import models
from django.db.models.functions import Lower, Trim
from django.urls import reverse


class Product(models.Model):
    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=80)
    description = models.CharField(max_length=200)
    emoji = models.CharField(max_length=8)
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
    stock = models.PositiveIntegerField(help_text="Units that are neither reserved nor sold.")
    sold = models.PositiveIntegerField(default=0, editable=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class Customer(models.Model):
    email = models.EmailField(unique=True)
    is_vip = models.BooleanField("VIP", default=False)
    # Tells a repeat of the sign-up from someone else who gives the same address.
    sign_up_token = models.UUIDField(null=True, editable=False)

    class Meta:
        # Each address has one spelling, so `unique` holds whatever case it was typed in.
        constraints = [
            models.CheckConstraint(
                condition=models.Q(email=Lower(Trim("email"))), name="email_is_normalized"
            )
        ]

    def __str__(self) -> str:
        return self.email

    def save(self, **kwargs: Any) -> None:
        self.clean()
        super().save(**kwargs)

    def clean(self) -> None:
        self.email = self.normalize_email(self.email)

    @staticmethod
    def normalize_email(email: str) -> str:
        return email.strip().lower()


class Digest(models.Model):
    """When a customer wants the digest. Its schedule knows the next time, and any pause."""

    class Weekday(models.TextChoices):
        # The values are cron's.
        EVERY_DAY = "*", "Every day"
        MONDAY = "mon"
        TUESDAY = "tue"
        WEDNESDAY = "wed"
        THURSDAY = "thu"
        FRIDAY = "fri"
        SATURDAY = "sat"
        SUNDAY = "sun"

    customer = models.OneToOneField(Customer, on_delete=models.CASCADE)
    weekday = models.CharField("day", max_length=3, choices=Weekday, default=Weekday.EVERY_DAY)
    at = models.TimeField("time", default=time(8))
    timezone = models.CharField("time zone", max_length=64, default="UTC")
    # The latest tick whose email has been sent.
    last_tick = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return f"{self.get_weekday_display()} at {self.at:%H:%M} in {self.timezone}"


class Order(models.Model):
    class Status(models.TextChoices):
        RESERVED = "reserved"
        PAID = "paid"
        CANCELLED = "cancelled"  # by its timer
        RELEASED = "released"  # by staff

    # There are no passwords: an order belongs to whoever knows its unguessable address.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # A guest's order has none.
    customer = models.ForeignKey(
        Customer, on_delete=models.PROTECT, null=True, blank=True, related_name="orders"
    )
    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    quantity = models.PositiveSmallIntegerField()
    unit_price = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=10, choices=Status, default=Status.RESERVED, db_index=True)
    created_at = models.DateTimeField(auto_now_add=True)
    # Whether the admins have been told that the order has no timer.
    is_hold_reported = models.BooleanField(default=False)
    webhook_job_id = models.CharField(max_length=64, blank=True)
    tracking_number = models.CharField(max_length=20, blank=True)

    class Meta:
        ordering = ["-created_at"]
        permissions = [("release_order", "Can release order")]

    def __str__(self) -> str:
        return f"Order {self.id.hex[:6].upper()}"

    def get_absolute_url(self) -> str:
        return reverse("shop:order", args=[self.pk])

    @property
    def total(self) -> Decimal:
        return self.unit_price * self.quantity

    @property
    def job_options(self) -> dict[str, Any]:
        """For `using()`, on each job that follows the payment."""
        is_vip = self.customer and self.customer.is_vip
        return {"about": self, "priority": "high" if is_vip else "medium"}


class Invoice(models.Model):
    order = models.OneToOneField(Order, on_delete=models.PROTECT)
    charge_reference = models.CharField(max_length=40)

    def __str__(self) -> str:
        return f"Invoice {self.pk:05}"


class Subscription(models.Model):
    """A place in the Plant Club. Only the steps of its trial change the status."""

    class Status(models.TextChoices):
        NEW = "new"
        TRIAL = "trial"
        OVERDUE = "overdue"
        PAID = "paid"
        LAPSED = "lapsed"  # for want of a payment
        CANCELLED = "cancelled"

    class Card(models.TextChoices):
        DECLINED = "0002", "A card that is declined"
        GOOD = "4242", "A card that works"

    PRICE = Decimal("19.00")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    email = models.EmailField()
    card = models.CharField(max_length=4, choices=Card)
    status = models.CharField(max_length=10, choices=Status, default=Status.NEW)
    # The end of the trial, and then of each wait for a new card.
    charge_at = models.DateTimeField(null=True, editable=False)
    job_id = models.CharField(max_length=64, editable=False)
    # The job does not know of a cancel that is on its way to Redis, or that came while it was dead.
    is_cancel_requested = models.BooleanField(default=False, editable=False)

    def __str__(self) -> str:
        return f"Subscription {self.id.hex[:6].upper()}"

    def get_absolute_url(self) -> str:
        return reverse("shop:trial", args=[self.pk])

    @property
    def is_decided(self) -> bool:
        return self.status in (self.Status.PAID, self.Status.LAPSED, self.Status.CANCELLED)


class Notice(models.Model):
    """An email to a subscriber, which their page lists too."""

    subscription = models.ForeignKey(Subscription, on_delete=models.CASCADE, related_name="notices")
    text = models.CharField(max_length=200)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text


class Delivery(models.Model):
    """An uploaded list of plants that have arrived, which a job adds to the stock."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    file_name = models.CharField(max_length=255)
    total = models.PositiveIntegerField("lines")
    # This commits with each chunk, so it is exact after a crash and readable without Redis.
    done = models.PositiveIntegerField("lines imported", default=0)
    advanced_at = models.DateTimeField(null=True, editable=False)
    job_id = models.CharField(max_length=64, editable=False)
    # The job does not know of a cancel that is on its way to Redis, or that came while it was dead.
    is_cancel_requested = models.BooleanField(default=False, editable=False)

    class Meta:
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return self.file_name

    def get_absolute_url(self) -> str:
        return reverse("shop:delivery", args=[self.pk])


class DeliveryLine(models.Model):
    delivery = models.ForeignKey(Delivery, on_delete=models.CASCADE, related_name="lines")
    # Its line in the file.
    number = models.PositiveIntegerField()
    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    quantity = models.PositiveSmallIntegerField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Line {self.number}"


class GiveUp(models.Model):
    """A job's death that the shop has left to the admins. The row keeps that to one mail."""

    job_id = models.CharField(max_length=64)
    attempts = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job_id", "attempts"], name="give_up_once")]

    def __str__(self) -> str:
        return f"{self.job_id} after attempt {self.attempts}"


class WarehouseCall(models.Model):
    """The simulated warehouse's own request log."""

    order = models.ForeignKey(Order, on_delete=models.CASCADE, related_name="warehouse_calls")
    accepted = models.BooleanField()
    received_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return "200 OK" if self.accepted else "503 Service Unavailable"


class CardCharge(models.Model):
    """The simulated payment provider's own record of an attempt to charge a saved card."""

    idempotency_key = models.CharField(max_length=100, unique=True)
    account = models.UUIDField(db_index=True)
    amount = models.DecimalField(max_digits=8, decimal_places=2)
    outcome = models.CharField(max_length=10)  # "paid", "declined" or "refunded"

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"€{self.amount} {self.outcome}"


class SubscriberCall(models.Model):
    """The simulated subscribers' own request log."""

    host = models.CharField(max_length=80)
    event_id = models.UUIDField(db_index=True)
    event_type = models.CharField(max_length=20)
    order = models.CharField(max_length=20, db_index=True)
    status = models.PositiveSmallIntegerField()
    received_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.event_type} to {self.host}: {self.status}"
