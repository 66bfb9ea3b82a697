"""The order, its timer and the shopper's page share one deadline, whoever changes it."""

from datetime import timedelta
from typing import Any
from unittest import mock

from django.core import mail

from django_delayq import BrokerUnavailable, get_queue
from django_delayq.models import JobRecord
from django_delayq.signals import job_started
from shop import orders
from shop.dead_letters import alert_admins
from shop.deadlines import report_held_orders
from shop.tasks import cancel_unpaid
from shop.tests.base import ShopTestCase


class DeadlineTests(ShopTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.order = orders.reserve(self.fern, 1)
        self.timer = cancel_unpaid.by_key(self.order.pk)
        self.delayq.run()

    def assert_page_says(self, text: str) -> None:
        self.assertContains(self.client.get(self.order.get_absolute_url()), text)

    def assert_ends_in(self, minutes: int) -> None:
        self.assert_page_says(f'data-seconds-left="{60 * minutes}.000"')
        self.delayq.advance(minutes=minutes - 1, seconds=59)
        self.assert_status(self.order, "reserved", stock=9)
        self.delayq.advance(seconds=1)
        self.assert_status(self.order, "cancelled", stock=10)

    def kill_timer(self) -> None:
        self.delayq.allow_failures(OSError)
        with mock.patch("shop.tasks.end_reservation", side_effect=OSError):
            self.delayq.advance(hours=1)

    def test_an_earlier_time_holds(self) -> None:
        self.timer.reschedule(delay=timedelta(minutes=5))

        self.assert_ends_in(minutes=5)

    def test_a_later_time_holds_and_extending_does_not_shorten_it(self) -> None:
        self.timer.reschedule(delay=timedelta(hours=2))

        orders.extend(self.order.pk)

        self.assert_ends_in(minutes=120)

    def test_an_extension_wins_over_a_timer_that_has_just_started(self) -> None:
        def extend(**kwargs: Any) -> None:
            job_started.disconnect(extend)
            orders.extend(self.order.pk)

        job_started.connect(extend)
        self.delayq.advance(minutes=30)

        self.assert_ends_in(minutes=30)

    def test_while_the_timer_is_late_the_page_says_so_and_paying_works(self) -> None:
        self.timer.reschedule(delay=0)
        self.assert_page_says("Until it does, you can still pay")
        self.assert_page_says("No worker serves its queue")

        orders.pay(self.order.pk)

        self.delayq.run()
        self.assert_status(self.order, "paid", stock=9)

    def test_after_the_timer_has_died_the_page_says_so_and_extending_works(self) -> None:
        self.kill_timer()
        self.assert_page_says("Time is up")
        self.assert_page_says("It is a dead letter")

        orders.extend(self.order.pk)

        self.assert_ends_in(minutes=30)

    def test_without_redis_the_page_goes_by_the_record_and_says_so(self) -> None:
        self.timer.reschedule(delay=timedelta(minutes=5))
        self.delayq.run()

        with mock.patch("django_delayq.KeyHandle.info", side_effect=BrokerUnavailable):
            self.assert_page_says('data-seconds-left="300.000"')
            self.assert_page_says("the last deadline that we recorded")

    def test_a_cancelled_timer_holds_the_order_and_the_admins_are_told_once(self) -> None:
        self.delayq.only_schedules(report_held_orders)
        later = orders.reserve(self.fern, 1)
        cancel_unpaid.by_key(later.pk).reschedule(delay=timedelta(days=1))

        self.timer.cancel()

        self.assert_page_says("Our staff have stopped the countdown")
        orders.extend(self.order.pk)
        self.delayq.advance(minutes=35)
        self.assert_status(self.order, "reserved", stock=8)
        [alert] = mail.outbox
        self.assertIn(f"{self.order} has no timer", alert.subject)

    def test_a_timer_that_cannot_be_read_is_not_reported_as_missing(self) -> None:
        self.timer.reschedule(delay=timedelta(days=1))
        self.delayq.advance(hours=1)
        JobRecord.objects.all().delete()

        with mock.patch("django_delayq.KeyHandle.info", side_effect=BrokerUnavailable):
            report_held_orders()
            self.assert_page_says("We cannot tell for how long")

        self.delayq.assert_not_scheduled(alert_admins)

    def test_a_cancelled_timer_is_reported_even_if_it_has_no_record(self) -> None:
        self.timer.cancel()
        self.delayq.advance(hours=1)
        JobRecord.objects.all().delete()

        report_held_orders()

        self.assertEqual(len(self.delayq.jobs(alert_admins)), 1)
        self.assert_page_says("Our staff have stopped the countdown")

    def test_the_admins_are_told_of_a_discarded_timer(self) -> None:
        self.kill_timer()
        self.delayq.only_schedules(report_held_orders)

        get_queue("orders").discard()

        self.delayq.advance(minutes=1)
        self.assertIn(f"{self.order} has no timer", mail.outbox[-1].subject)
