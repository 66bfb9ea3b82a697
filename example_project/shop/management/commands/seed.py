from typing import Any

from django.contrib.auth.models import Group, Permission, User
from django.core.management.base import BaseCommand
from django.utils.text import slugify

from config import state
from shop.models import Product

PRODUCTS = [
    ("🌵", "Desert cactus", "Thrives on neglect. Water it when you remember.", "14.00", 12),
    ("🌻", "Sunflower", "Knee-high today, over the fence by August.", "6.50", 20),
    ("🌷", "Tulip bulbs", "Plant in autumn for a long delayed result.", "9.00", 30),
    ("🍋", "Lemon tree", "Three years old, and already bearing fruit.", "48.00", 3),
    ("🌿", "Kitchen herbs", "Basil, mint and thyme for one windowsill.", "11.50", 15),
    ("🌳", "Old bonsai", "Forty years in the making. There is only one.", "240.00", 1),
]

# Enough to find an order's job, read why it failed and replay it; not to discard, cancel or pause.
SUPPORT_PERMISSIONS = [
    ("shop", "view_order"),
    ("django_delayq", "view_jobrecord"),
    ("django_delayq", "view_payload"),
    ("django_delayq", "replay_job"),
]


class Command(BaseCommand):
    help = "Add the products and the staff, where they are missing."

    def handle(self, *args: Any, **options: Any) -> None:
        for emoji, name, description, price, stock in PRODUCTS:
            Product.objects.get_or_create(
                slug=slugify(name),
                defaults={
                    "emoji": emoji,
                    "name": name,
                    "description": description,
                    "price": price,
                    "stock": stock,
                },
            )

        support, _ = Group.objects.get_or_create(name="Support")
        for app, codename in SUPPORT_PERMISSIONS:
            permission = Permission.objects.get(content_type__app_label=app, codename=codename)
            support.permissions.add(permission)

        _staff_user("admin", is_superuser=True)
        _staff_user("support", is_superuser=False).groups.add(support)


def _staff_user(username: str, *, is_superuser: bool) -> User:
    user, _ = User.objects.get_or_create(
        username=username, defaults={"is_staff": True, "is_superuser": is_superuser}
    )
    password = state.password(username)
    # Setting the same password again would end the user's sessions.
    if not user.check_password(password):
        user.set_password(password)
        user.save(update_fields=["password"])
    return user
