from datetime import UTC, datetime, time
from unittest import mock

from django.core import mail
from django.test import Client

from django_delayq import InvalidOption
from django_delayq.models import Schedule
from shop import digests
from shop.customers import send_reminder
from shop.digests import send_digest
from shop.models import Customer, Digest
from shop.tests.base import ShopTestCase

MONDAYS_IN_TOKYO = {"weekday": "mon", "at": "08:00", "timezone": "Asia/Tokyo"}


class DigestTests(ShopTestCase):
    """The clock starts at noon UTC on Wednesday, 1 May 2030."""

    def setUp(self) -> None:
        super().setUp()
        self.delayq.only_schedules(send_digest)
        self.ann = self.sign_up(self.client, "ann@example.com")

    def sign_up(self, client: Client, email: str) -> Customer:
        client.post("/sign-up/", {"email": email})
        customer = Customer.objects.get(email=email)
        send_reminder.by_key(customer.pk).cancel()
        return customer

    def sent_within(self, days: int) -> list[tuple[str, str]]:
        mail.outbox.clear()
        ran = self.delayq.advance(days=days)
        moments = [f"{job.due_at:%a %d %H:%M}" for job in ran]
        return list(zip([message.to[0] for message in mail.outbox], moments, strict=True))

    def test_each_customer_gets_it_at_their_own_time_in_their_own_zone(self) -> None:
        self.sign_up(other := Client(), "bob@example.com")
        other.post("/digest/", {"weekday": "fri", "at": "17:30", "timezone": "America/New_York"})

        page = self.client.post("/digest/", MONDAYS_IN_TOKYO, follow=True)

        self.assertContains(page, "Monday 6 May, 08:00")
        self.assertEqual(Schedule.objects.about(self.ann).get().key, str(self.ann.pk))
        self.assertEqual(
            self.sent_within(days=10),
            [
                ("bob@example.com", "Fri 03 21:30"),
                ("ann@example.com", "Sun 05 23:00"),
                ("bob@example.com", "Fri 10 21:30"),
            ],
        )
        self.assertIn("Fern: €12.00", mail.outbox[0].body)

    def test_a_new_time_replaces_the_old_one(self) -> None:
        for weekday in ("mon", "sat", "sat"):
            self.client.post("/digest/", MONDAYS_IN_TOKYO | {"weekday": weekday})

        self.assertEqual(self.sent_within(days=7), [("ann@example.com", "Fri 03 23:00")])

    def test_a_pause_keeps_the_settings_and_makes_nothing_up(self) -> None:
        self.client.post("/digest/", MONDAYS_IN_TOKYO)

        self.assertContains(self.client.post("/digest/pause/", follow=True), "is paused")
        self.assertEqual(self.sent_within(days=12), [])

        self.client.post("/digest/resume/")
        self.assertEqual(self.sent_within(days=7), [("ann@example.com", "Sun 19 23:00")])

    def test_stopping_it_or_deleting_the_customer_leaves_nothing(self) -> None:
        for end in (lambda: self.client.post("/digest/stop/"), self.ann.delete):
            self.client.post("/digest/", MONDAYS_IN_TOKYO)
            self.assertEqual(Schedule.objects.count(), 1)

            end()

            self.assertEqual((Schedule.objects.count(), Digest.objects.count()), (0, 0))
            self.assertEqual(self.sent_within(days=7), [])

    def test_the_settings_are_not_saved_without_the_schedule(self) -> None:
        digests.subscribe(self.ann, "mon", time(8), "UTC")

        with self.assertRaises(InvalidOption):
            digests.subscribe(self.ann, "tue", time(9), "Mars/Olympus_Mons")

        self.assertEqual(str(Digest.objects.get()), "Monday at 08:00 in UTC")
        self.assertEqual(Schedule.objects.get().next_at, datetime(2030, 5, 6, 8, tzinfo=UTC))

    def test_the_form_takes_only_its_own_choices(self) -> None:
        for field, value in [("weekday", "1-5"), ("at", "*:00"), ("timezone", "Mars"), ("at", "")]:
            page = self.client.post("/digest/", MONDAYS_IN_TOKYO | {field: value})

            self.assertEqual(list(page.context["form"].errors), [field])
        self.assertFalse(Schedule.objects.exists())

    def test_nobody_else_can_change_it(self) -> None:
        self.client.post("/digest/", MONDAYS_IN_TOKYO)
        guest, other = Client(), Client()
        self.sign_up(other, "bob@example.com")
        data = MONDAYS_IN_TOKYO | {"weekday": "tue", "customer": self.ann.pk, "key": self.ann.pk}

        for client in (guest, other):
            client.post("/sign-up/", {"email": self.ann.email})
            for path in ("/digest/", "/digest/pause/", "/digest/stop/"):
                client.post(path, data)

        self.assertContains(guest.get("/digest/", follow=True), "Sign up to get a digest")
        self.assertEqual(self.sent_within(days=7), [("ann@example.com", "Sun 05 23:00")])

    def test_a_mail_that_fails_is_sent_by_the_retry(self) -> None:
        self.client.post("/digest/", MONDAYS_IN_TOKYO)
        self.delayq.allow_failures(ConnectionError)

        with mock.patch("shop.digests.send_mail", side_effect=[ConnectionError, 1]):
            ran = self.delayq.advance(days=7)

        self.assertEqual([job.state for job in ran], ["scheduled", "succeeded"])

    def test_a_tick_that_runs_again_sends_no_second_mail(self) -> None:
        self.client.post("/digest/", MONDAYS_IN_TOKYO)
        self.delayq.advance(days=7)

        with mock.patch("shop.digests.current_job") as job:
            job.return_value.tick = datetime(2030, 5, 5, 23, tzinfo=UTC)
            send_digest(self.ann.pk)

        self.assertEqual(len(mail.outbox), 1)
