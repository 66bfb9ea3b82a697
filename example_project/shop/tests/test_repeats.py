"""A double click, or a form that is sent again, does its work once and shows no error."""

from uuid import uuid4

from django.db import IntegrityError, transaction
from django.urls import reverse

from shop import billing, customers, orders
from shop.models import Customer, Order
from shop.tests.base import ShopTestCase


class RepeatTests(ShopTestCase):
    def submit(self, url: str, **fields: object) -> str:
        # A browser drops the answer to the first of two clicks, with its cookies.
        return self.client_class().post(url, fields, follow=True).content.decode()

    def test_reserving_the_last_ones_twice_shows_the_one_order_twice(self) -> None:
        url, token = reverse("shop:checkout", args=["fern"]), uuid4()

        pages = [self.submit(url, quantity=9, token=token) for _ in range(2)]

        order = Order.objects.get()
        self.assert_status(order, "reserved", stock=1)
        self.assertTrue(all(str(order) in page for page in pages))

    def test_another_quantity_or_another_visit_is_another_order(self) -> None:
        first, second = (self.client.get("/").context["token"] for _ in range(2))

        for quantity, token in [(1, first), (2, first), (1, second)]:
            self.submit(reverse("shop:checkout", args=["fern"]), quantity=quantity, token=token)

        self.assertEqual(Order.objects.count(), 3)

    def test_reserving_again_from_an_old_page_says_that_nothing_new_was_reserved(self) -> None:
        url, token = reverse("shop:checkout", args=["fern"]), uuid4()
        for _ in range(2):
            self.assertNotIn("Nothing new was reserved", self.submit(url, quantity=1, token=token))
        orders.pay(Order.objects.get().pk)

        self.assertIn("Nothing new was reserved", self.submit(url, quantity=1, token=token))

    def test_paying_twice_charges_once_and_shows_the_receipt(self) -> None:
        url = reverse("shop:pay", args=[orders.reserve(self.fern, 1).pk])

        self.submit(url)
        page = self.submit(url)

        self.assertIn("Thank you", page)
        self.assertNotIn("no longer reserved", page)
        self.assertEqual(len(self.delayq.jobs(billing.charge)), 1)

    def test_signing_up_twice_makes_one_account_and_one_reminder(self) -> None:
        token = uuid4()

        for email in ("Ann@Example.com", " ann@example.COM "):
            page = self.submit(reverse("shop:sign-up"), email=email, token=token)
            self.assertIn("Shopping as ann@example.com", page)

        self.assertEqual(Customer.objects.count(), 1)
        self.assertEqual(len(self.delayq.jobs(customers.send_reminder)), 1)

    def test_someone_else_cannot_sign_up_with_the_address_in_another_case(self) -> None:
        customers.sign_up("ann@example.com", is_vip=False, token=uuid4())

        page = self.submit(reverse("shop:sign-up"), email="ANN@example.com", token=uuid4())

        self.assertIn("has signed up already", page)

    def test_the_database_refuses_a_second_spelling(self) -> None:
        Customer.objects.create(email="Ann@example.com")

        for email in ("ann@example.com", "ANN@example.com", " ann@example.com", "ann@example.com "):
            with self.subTest(email), self.assertRaises(IntegrityError), transaction.atomic():
                Customer.objects.bulk_create([Customer(email=email)])
