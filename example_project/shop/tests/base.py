from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest import mock

from django.test import TestCase, override_settings

from django_delayq.testing import DelayQTestMixin
from shop import orders
from shop.models import Customer, Order, Product

NOON = datetime(2030, 5, 1, 12, tzinfo=UTC)


@override_settings(ORDER_TIMEOUT=timedelta(minutes=30))
class ShopTestCase(DelayQTestMixin, TestCase):
    fern: Product

    @classmethod
    def setUpTestData(cls) -> None:
        cls.delayq.start_at(NOON)
        # The shop looks for dead letters every minute. Only the tests that are about it need that.
        cls.delayq.only_schedules()
        cls.fern = Product.objects.create(slug="fern", name="Fern", price=Decimal(12), stock=10)

    def setUp(self) -> None:
        # The simulated partners are slow and unreliable on purpose.
        self.enterContext(mock.patch("shop.provider.LATENCY", 0))
        self.enterContext(mock.patch("shop.warehouse.SECONDS_PER_COUNT", 0))
        self.warehouse = self.enterContext(mock.patch("shop.warehouse.request_shipment"))
        self.enterContext(mock.patch("shop.tasks.print"))

    def assert_status(self, order: Order, status: str, stock: int) -> None:
        order.refresh_from_db()
        self.assertEqual((order.status, order.product.stock), (status, stock))

    def buy(self, quantity: int = 1, customer: Customer | None = None) -> Order:
        order = orders.reserve(self.fern, quantity, customer)
        orders.pay(order.pk)
        order.refresh_from_db()
        return order
