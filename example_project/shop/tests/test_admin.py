import re
from typing import Any
from uuid import UUID

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.urls import reverse

from shop import orders
from shop.models import Customer, Order, Product
from shop.tasks import cancel_unpaid
from shop.tests.base import ShopTestCase


def inputs_of(page: Any) -> dict[str, str]:
    """What a browser would send on Save."""
    return dict(re.findall(r'name="([\w-]+)" value="([^"]*)"', page.text), _save="Save")


class AdminTestCase(ShopTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.client.force_login(User.objects.create_superuser("admin"))


class ReleaseTests(AdminTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.order = orders.reserve(self.fern, 3)
        self.page = reverse("admin:shop_order_change", args=[self.order.pk])
        self.release = reverse("admin:shop_order_release", args=[self.order.pk])

    def test_releasing_asks_first_and_then_restocks_and_logs_once(self) -> None:
        self.assertContains(self.client.get(self.page), self.release)
        self.assertContains(self.client.get(self.release), "3 of Fern")
        self.assert_status(self.order, "reserved", stock=7)

        self.assertContains(self.client.post(self.release, follow=True), "was released")
        self.assertContains(self.client.post(self.release, follow=True), "is already released")

        self.assert_status(self.order, "released", stock=10)
        self.delayq.assert_not_scheduled(cancel_unpaid)
        self.assertIn("3 of Fern went back on sale", LogEntry.objects.get().change_message)
        self.assertContains(self.client.get(self.order.get_absolute_url()), "Our staff ended")

    def test_a_payment_during_the_question_wins(self) -> None:
        orders.pay(self.order.pk)

        self.assertContains(self.client.post(self.release, follow=True), "is already paid")

        self.assert_status(self.order, "paid", stock=7)
        self.assertFalse(LogEntry.objects.exists())

    def test_releasing_needs_its_permission(self) -> None:
        agent = User.objects.create_user("agent", is_staff=True)
        agent.user_permissions.add(Permission.objects.get(codename="view_order"))
        self.client.force_login(agent)

        self.assertNotContains(self.client.get(self.page), self.release)
        self.assertEqual(self.client.post(self.release).status_code, 403)

        agent.user_permissions.add(Permission.objects.get(codename="release_order"))
        self.client.post(self.release)
        self.assert_status(self.order, "released", stock=10)


class StockTests(AdminTestCase):
    """Each form was opened with 10 in stock, and 3 have been reserved since."""

    def setUp(self) -> None:
        super().setUp()
        self.order = orders.reserve(self.fern, 3)

    def save_page(self, stock: int, shown: object = 10) -> Any:
        fields = {"slug": "fern", "name": "Tree fern", "description": "Tall", "emoji": "🌿"}
        url = reverse("admin:shop_product_change", args=[self.fern.pk])
        return self.client.post(url, {**fields, "price": 9, "stock": stock, "initial-stock": shown})

    def save_list(self, stock: int, shown: int = 10) -> Any:
        forms = {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 1, "_save": "Save"}
        row = {"form-0-id": self.fern.pk, "form-0-stock": stock, "initial-form-0-stock": shown}
        return self.client.post(reverse("admin:shop_product_changelist"), {**forms, **row})

    def test_saving_other_changes_leaves_the_stock_alone(self) -> None:
        self.save_page(stock=10)
        self.assertEqual(self.save_list(stock=10).status_code, 302)

        self.assert_status(self.order, "reserved", stock=7)
        self.assertEqual(self.order.product.name, "Tree fern")

    def test_saving_an_old_page_does_not_undo_a_colleagues_new_price(self) -> None:
        url = reverse("admin:shop_product_change", args=[self.fern.pk])
        inputs = inputs_of(self.client.get(url))
        Product.objects.update(price=15)

        self.client.post(url, {**inputs, "description": "Tall", "emoji": "🌿"})

        self.fern.refresh_from_db()
        self.assertEqual((self.fern.description, self.fern.price), ("Tall", 15))

    def test_a_new_figure_is_refused_until_its_author_has_seen_the_sale(self) -> None:
        for response in (self.save_page(stock=20), self.save_list(stock=20)):
            self.assertContains(response, "The stock has changed to 7")
            self.assertRegex(response.content.decode(), r'name="initial-[^"]*stock" value="7"')
        self.assert_status(self.order, "reserved", stock=7)

        self.save_page(stock=17, shown=7)
        self.assert_status(self.order, "reserved", stock=17)
        self.save_list(stock=18, shown=17)
        self.assert_status(self.order, "reserved", stock=18)

    def test_one_stale_row_of_the_list_holds_back_the_other_until_it_is_corrected(self) -> None:
        Product.objects.create(slug="moss", name="Moss", price=1, stock=5)
        url = reverse("admin:shop_product_changelist")
        inputs = inputs_of(self.client.get(url))
        orders.reserve(self.fern, 1)

        refusal = self.client.post(url, {**inputs, "form-0-stock": 17, "form-1-stock": 8})
        self.assertContains(refusal, "The stock has changed to 6")
        self.assertEqual([product.stock for product in Product.objects.all()], [6, 5])

        self.client.post(url, {**inputs_of(refusal), "form-0-stock": 16})
        self.assertEqual([product.stock for product in Product.objects.all()], [16, 8])


class LookupTests(AdminTestCase):
    def test_an_order_is_found_by_its_number_however_it_is_written(self) -> None:
        customer = Customer.objects.create(email="order@example.com")
        pk = UUID("f5311e00-0000-4000-8000-000000000000")
        order = Order.objects.create(
            pk=pk, customer=customer, product=self.fern, quantity=1, unit_price=12
        )
        orders.reserve(self.fern, 1)

        for text in ("#F5311E", "f5311e", "Order #F5311E", " order: # f5311e.", pk, customer):
            with self.subTest(text):
                found = self.client.get(reverse("admin:shop_order_changelist"), {"q": str(text)})
                self.assertEqual(list(found.context["cl"].result_list), [order])

    def test_staff_cannot_add_an_address_again_in_another_case(self) -> None:
        Customer.objects.create(email="ann@example.com")

        added = self.client.post(reverse("admin:shop_customer_add"), {"email": "ANN@example.com"})

        self.assertContains(added, "already exists")
