from datetime import timedelta
from unittest import mock

from django.core import mail
from django.db import transaction
from django.utils.http import http_date

from shop import orders
from shop.models import SubscriberCall
from shop.subscribers import Response
from shop.tests.base import NOON, ShopTestCase
from shop.webhooks import DeliveryFailed, send_event

OK = Response(200, {})


class WebhookTests(ShopTestCase):
    def heard_by(self, name: str) -> list[tuple[int, str, int]]:
        return [
            ((call.received_at - NOON) // timedelta(seconds=1), call.event_type, call.status)
            for call in SubscriberCall.objects.filter(host=f"{name}.example")
        ]

    def answer(self, *responses: Response) -> mock.Mock:
        """Leave the shop one endpoint, which gives these answers."""
        self.enterContext(self.settings(WEBHOOK_ENDPOINTS={"one": "https://one.example/"}))
        return self.enterContext(mock.patch("shop.subscribers.post", side_effect=responses))

    def test_each_change_to_an_order_is_an_event_that_keeps_its_id_secret(self) -> None:
        post = self.answer(*[OK] * 4)
        unpaid, released = (orders.reserve(self.fern, 1) for _ in range(2))
        orders.release(released.pk)

        self.delayq.advance(hours=1)

        events = [call.kwargs["json"] for call in post.call_args_list]
        self.assertEqual(
            [(event["order"], event["type"]) for event in events],
            [
                (str(unpaid), "order.reserved"),
                (str(released), "order.reserved"),
                (str(released), "order.released"),
                (str(unpaid), "order.cancelled"),
            ],
        )
        self.assertNotIn(str(unpaid.pk), str(events))

    def test_a_change_that_rolls_back_is_no_event(self) -> None:
        with transaction.atomic():
            self.buy()
            transaction.set_rollback(True)

        self.delayq.assert_not_scheduled(send_event)

    def test_each_endpoint_gets_two_events_a_second(self) -> None:
        for _ in range(5):
            orders.reserve(self.fern, 1)

        self.delayq.advance(seconds=3)

        for name in ("accounts", "analytics"):
            self.assertEqual([second for second, *_ in self.heard_by(name)], [0, 0, 1, 1, 2])

    def test_a_429_holds_back_that_endpoint_and_no_other(self) -> None:
        order = self.buy()
        self.delayq.advance(seconds=2)
        orders.reserve(self.fern, 1)

        self.delayq.advance(seconds=10)

        reserved, paid = "order.reserved", "order.paid"
        self.assertEqual(
            self.heard_by("accounts"), [(0, reserved, 200), (0, paid, 200), (2, reserved, 200)]
        )
        self.assertEqual(
            self.heard_by("analytics"),
            [(0, reserved, 200), (0, paid, 429), (5, paid, 200), (5, reserved, 200)],
        )
        self.assertContains(self.client.get(order.get_absolute_url()), "analytics.example: 429")

    def test_retry_after_is_seconds_or_a_date_and_has_bounds(self) -> None:
        date = http_date(NOON.timestamp() + 90)
        holds = [(date, 90), (date, 1), ("7", 7), ("0", 1), ("9" * 20, 3600), ("", 60), ("-1", 60)]
        self.answer(*(Response(429, {"Retry-After": header}) for header, _ in holds), OK)
        self.enterContext(self.settings(ORDER_TIMEOUT=timedelta(days=1)))
        orders.reserve(self.fern, 1)
        self.delayq.run()

        for _, seconds in holds:
            self.delayq.assert_scheduled(send_event, delay=seconds)
            self.delayq.advance(seconds)
        self.delayq.assert_not_scheduled(send_event)

    def test_a_failed_event_is_sent_again_with_its_id_before_the_next(self) -> None:
        post = self.answer(Response(503, {}), OK, OK)
        self.delayq.allow_failures(DeliveryFailed)
        self.buy()

        self.delayq.advance(minutes=2)

        failed, again, following = (call.kwargs["json"] for call in post.call_args_list)
        self.assertEqual((again, following["type"]), (failed, "order.paid"))

    def test_a_dead_event_lets_the_next_go_and_is_reported(self) -> None:
        post = self.answer(*[Response(302, {})] * 11, OK)
        self.delayq.allow_failures(DeliveryFailed)
        self.buy()

        self.delayq.advance(days=2)

        self.assertEqual(post.call_args.kwargs["json"]["type"], "order.paid")
        [alert] = mail.outbox
        self.assertIn("Gave up on shop.webhooks.send_event", alert.subject)

    def test_an_endpoint_that_has_left_the_settings_is_not_called(self) -> None:
        orders.reserve(self.fern, 1)
        post = self.answer()

        self.delayq.run()

        post.assert_not_called()
        self.delayq.assert_not_scheduled(send_event)
