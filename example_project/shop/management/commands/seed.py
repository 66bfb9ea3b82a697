from typing import Any

from django.contrib.auth.models import User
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


class Command(BaseCommand):
    help = "Add the products and the admin user, where they are missing."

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

        admin, _ = User.objects.get_or_create(
            username="admin", defaults={"is_staff": True, "is_superuser": True}
        )
        # Setting the same password again would end the admin's sessions.
        if not admin.check_password(state.admin_password()):
            admin.set_password(state.admin_password())
            admin.save(update_fields=["password"])
