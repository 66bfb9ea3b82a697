from django.conf import settings
from django.core import mail

from django_delayq import Fatal, get_job
from shop import billing
from shop.dead_letters import replay_dead_letters
from shop.models import Customer, Invoice, Order
from shop.tasks import book_shipment
from shop.tests.base import ShopTestCase
from shop.warehouse import WarehouseUnavailable


class FulfilmentTests(ShopTestCase):
    def shipped(self) -> int:
        return Order.objects.exclude(tracking_number="").count()

    def test_the_invoice_and_its_mail_follow_the_charge(self) -> None:
        order = self.buy(2, Customer.objects.create(email="ann@example.com"))
        self.assertEqual(self.delayq.assert_scheduled(billing.mail_invoice).state, "waiting")

        self.delayq.run()

        [message] = mail.outbox
        self.assertEqual(message.to, ["ann@example.com"])
        self.assertIn(Invoice.objects.get(order=order).charge_reference, message.body)

    def test_each_step_of_billing_also_works_as_a_plain_call(self) -> None:
        order = self.buy()

        reference = billing.charge(order.pk)
        billing.mail_invoice("ann@example.com", billing.issue_invoice(order.pk, reference))

        self.assertIn(reference, mail.outbox[0].body)

    def test_a_vip_is_charged_first(self) -> None:
        guest = self.buy()
        vip = self.buy(customer=Customer.objects.create(email="vip@example.com", is_vip=True))

        ran = self.delayq.run()

        charged = [job.args for job in ran if job.task == billing.charge.name]
        self.assertEqual(charged, [(vip.pk,), (guest.pk,)])

    def test_the_carrier_gets_two_bookings_a_second(self) -> None:
        for _ in range(5):
            self.buy()

        self.delayq.advance(milliseconds=999)
        self.assertEqual(self.shipped(), 2)
        self.delayq.advance(seconds=2)
        self.assertEqual(self.shipped(), 5)

    def test_the_parcel_waits_until_a_retry_reaches_the_warehouse(self) -> None:
        self.warehouse.side_effect = [WarehouseUnavailable, WarehouseUnavailable, None]
        self.delayq.allow_failures(WarehouseUnavailable)
        self.buy()

        self.delayq.advance(seconds=2)
        self.assertEqual((self.warehouse.call_count, self.shipped()), (2, 0))
        self.delayq.advance(seconds=1)
        self.assertEqual((self.warehouse.call_count, self.shipped()), (3, 1))

    def test_a_dead_webhook_is_replayed_twice_and_then_reported(self) -> None:
        self.warehouse.side_effect = WarehouseUnavailable
        self.delayq.allow_failures(WarehouseUnavailable)
        self.delayq.only_schedules(replay_dead_letters)
        webhook = get_job(self.buy().webhook_job_id)

        self.delayq.advance(seconds=3)
        self.assertEqual((webhook.state, webhook.attempts, mail.outbox), ("dead", 3, []))

        self.delayq.advance(10 * settings.REPLAY_AFTER)
        self.assertEqual((webhook.state, webhook.attempts), ("dead", 9))
        [alert] = mail.outbox
        self.assertIn("Gave up on shop.tasks.notify_warehouse", alert.subject)

    def test_a_refused_parcel_is_reported_at_once(self) -> None:
        self.delayq.allow_failures(Fatal)
        self.buy(7)

        self.delayq.run()

        [letter] = self.delayq.jobs(book_shipment, state="dead")
        self.assertEqual(letter.attempts, 1)
        self.assertIn("6 plants at most", mail.outbox[0].body)
