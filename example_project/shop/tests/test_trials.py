from datetime import timedelta
from typing import Any
from unittest import mock
from uuid import uuid4

from django.core import mail
from django.test import override_settings

from django_delayq import BrokerUnavailable, StepFailed, get_job
from shop import provider, trials
from shop.models import CardCharge, Subscription
from shop.tests.base import ShopTestCase

GOOD, DECLINED = Subscription.Card.GOOD, Subscription.Card.DECLINED


@override_settings(TRIAL_LENGTH=timedelta(days=30), CARD_TIMEOUT=timedelta(days=3))
class TrialTests(ShopTestCase):
    def subscribe(self, card: str) -> None:
        self.subscription = trials.subscribe("ann@example.com", card, uuid4())
        self.job = get_job(self.subscription.job_id)
        self.url = self.subscription.get_absolute_url()

    def update_card(self, card: str, token: object = None) -> Any:
        fields = {"card": card, "token": token or uuid4()}
        return self.client.post(self.url + "card/", fields, follow=True)

    def cancel(self) -> None:
        self.client.post(self.url + "cancel/")

    def assert_reached(self, status: str, *charges: str) -> None:
        self.subscription.refresh_from_db()
        outcomes = tuple(CardCharge.objects.values_list("outcome", flat=True))
        self.assertEqual((self.subscription.status, outcomes), (status, charges))

    def assert_page_says(self, text: str) -> None:
        self.assertContains(self.client.get(self.url), text)

    def kill_run(self) -> None:
        self.delayq.allow_failures(ConnectionError, StepFailed)
        with mock.patch("shop.provider.charge_card", side_effect=ConnectionError):
            self.delayq.advance(days=31)
        self.assertEqual(self.job.state, "dead")

    def test_a_good_card_is_charged_at_the_end_after_a_reminder(self) -> None:
        self.subscribe(GOOD)

        self.delayq.advance(days=20)
        self.assertIn("ends soon", mail.outbox[-1].body)
        self.assert_page_says(f'data-seconds-left="{10 * 86400}.000"')
        self.delayq.advance(days=10, seconds=-1)
        self.assert_reached("trial")
        self.delayq.advance(seconds=1)

        self.assert_reached("paid", "paid")
        self.assertEqual([message.to for message in mail.outbox], [["ann@example.com"]] * 3)
        self.assert_page_says("You are a member")

    def test_a_card_that_stays_declined_ends_the_subscription_after_three_rounds(self) -> None:
        self.subscribe(DECLINED)

        self.delayq.advance(days=39, seconds=-1)
        self.assert_reached("overdue", *["declined"] * 3)
        self.delayq.advance(seconds=1)

        self.assert_reached("lapsed", *["declined"] * 4)
        self.assertEqual(sum("Please update" in message.body for message in mail.outbox), 3)
        self.assertContains(self.update_card(GOOD), "the card was not saved")

    def test_a_new_card_is_charged_at_once(self) -> None:
        self.subscribe(DECLINED)
        self.delayq.advance(days=34)

        self.update_card(GOOD)
        self.delayq.run()

        self.assert_reached("paid", "declined", "declined", "paid")

    def test_a_card_from_the_time_of_the_trial_cuts_no_wait_short(self) -> None:
        self.subscribe(GOOD)
        self.delayq.run()

        self.update_card(DECLINED)
        self.delayq.advance(days=30)

        self.assert_reached("overdue", "declined")

    def test_a_double_click_starts_one_trial_and_uses_one_round(self) -> None:
        fields = {"email": "ann@example.com", "card": DECLINED, "token": uuid4()}
        [self.url] = {self.client.post("/trials/", fields)["Location"] for _ in range(2)}
        self.subscription = Subscription.objects.get()
        self.delayq.advance(days=30)

        for _ in range(2):
            self.update_card(DECLINED, fields["token"])
        self.delayq.run()

        self.assert_reached("overdue", "declined", "declined")

    def test_a_bad_form_starts_nothing(self) -> None:
        page = self.client.post("/trials/", {"email": "ann", "card": "1", "token": uuid4()})

        self.assertContains(page, "Enter a valid email address")
        self.delayq.assert_not_scheduled(trials.trial)

    def test_a_charge_whose_answer_is_lost_is_not_made_twice(self) -> None:
        self.subscribe(GOOD)
        self.delayq.allow_failures(TimeoutError)

        with mock.patch("shop.provider.time.sleep", side_effect=[TimeoutError, None]) as answer:
            self.delayq.advance(days=31)

        self.assertEqual(answer.call_count, 2)
        self.assert_reached("paid", "paid")

    def test_no_crash_doubles_a_charge_or_an_email(self) -> None:
        def story() -> tuple[list[str], int]:
            self.subscribe(DECLINED)
            self.delayq.advance(days=31)
            trials.update_card(self.subscription.pk, GOOD, uuid4())
            self.delayq.advance(days=1)
            return list(CardCharge.objects.values_list("outcome", flat=True)), len(mail.outbox)

        self.assertEqual(self.delayq.crash_everywhere(story), (["declined", "paid"], 4))

    def test_a_cancelled_trial_is_never_charged(self) -> None:
        self.subscribe(GOOD)
        self.delayq.advance(days=1)

        self.cancel()
        self.assert_page_says("Cancelling…")
        self.delayq.advance(days=60)

        self.assert_reached("cancelled")
        self.assertEqual((self.job.state, len(mail.outbox)), ("cancelled", 2))

    def test_a_cancel_during_the_charge_refunds_it(self) -> None:
        self.subscribe(GOOD)
        charge_card = provider.charge_card

        def cancel_meanwhile(*args: Any, **kwargs: Any) -> bool:
            trials.cancel(self.subscription.pk)
            return charge_card(*args, **kwargs)

        with mock.patch("shop.provider.charge_card", cancel_meanwhile):
            self.delayq.advance(days=30)

        self.assert_reached("cancelled", "refunded")

    def test_a_cancel_refunds_a_charge_whose_answer_was_lost(self) -> None:
        self.subscribe(GOOD)
        self.delayq.allow_failures(TimeoutError)
        with mock.patch("shop.provider.time.sleep", side_effect=TimeoutError):
            self.delayq.advance(days=30)

        self.cancel()
        self.delayq.run()

        self.assert_reached("cancelled", "refunded")

    def test_a_cancel_before_the_start_leaves_nothing_to_undo(self) -> None:
        self.subscribe(GOOD)

        self.cancel()
        self.delayq.advance(days=60)

        self.assertEqual(mail.outbox, [])
        self.assert_page_says("Your trial is cancelled")

    def test_a_dead_run_is_shown_and_its_replay_goes_on_from_the_charge(self) -> None:
        self.subscribe(GOOD)
        self.kill_run()
        self.assert_page_says("Your trial is on hold")

        self.job.replay()
        self.delayq.run()

        self.assert_reached("paid", "paid")
        self.assertEqual(self.subscription.notices.count(), 3)

    def test_a_run_that_is_cancelled_while_dead_charges_nothing_after_a_replay(self) -> None:
        self.subscribe(GOOD)
        self.kill_run()

        self.cancel()
        self.assert_page_says("Your cancel is saved")
        self.job.replay()
        self.delayq.run()

        self.assert_reached("cancelled")
        self.assertEqual(self.job.state, "cancelled")

    def test_without_redis_the_page_says_so_and_keeps_its_countdown(self) -> None:
        self.subscribe(GOOD)
        self.delayq.run()

        with mock.patch("shop.job_states.get_job", side_effect=BrokerUnavailable):
            self.assert_page_says("Our timers cannot be reached")
            self.assert_page_says("Your free trial ends in")
