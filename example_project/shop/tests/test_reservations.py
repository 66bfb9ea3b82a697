from datetime import timedelta
from unittest import mock

from django.urls import reverse

from shop import orders
from shop.models import Order
from shop.tasks import cancel_unpaid
from shop.tests.base import ShopTestCase


class ReservationTests(ShopTestCase):
    def test_an_unpaid_order_is_cancelled_after_half_an_hour(self) -> None:
        self.client.post(reverse("shop:checkout", args=["fern"]), {"quantity": 3})
        order = Order.objects.get()
        self.delayq.assert_scheduled(cancel_unpaid, key=order.pk, delay=timedelta(minutes=30))

        self.delayq.advance(minutes=29, seconds=59)
        self.assert_status(order, "reserved", stock=7)

        ran = self.delayq.advance(seconds=1)
        self.assert_status(order, "cancelled", stock=10)
        self.assertIn(("shop.tasks.announce_restock", ("Fern",)), [(j.task, j.args) for j in ran])

    def test_paying_cancels_the_timer(self) -> None:
        order = self.buy()
        self.delayq.assert_not_scheduled(cancel_unpaid)

        self.delayq.advance(hours=1)

        self.assert_status(order, "paid", stock=9)

    def test_a_payment_that_fails_halfway_leaves_the_timer_and_bills_nothing(self) -> None:
        order = orders.reserve(self.fern, 1)
        self.delayq.run()

        with mock.patch("shop.reports.note_sale", side_effect=OSError), self.assertRaises(OSError):
            orders.pay(order.pk)

        self.assertEqual([job.task for job in self.delayq.jobs()], [cancel_unpaid.name])

    def test_extending_gives_another_half_hour(self) -> None:
        order = orders.reserve(self.fern, 1)
        self.delayq.advance(minutes=20)

        orders.extend(order.pk)

        self.delayq.advance(minutes=29)
        self.assert_status(order, "reserved", stock=9)
        self.delayq.advance(minutes=1)
        self.assert_status(order, "cancelled", stock=10)
