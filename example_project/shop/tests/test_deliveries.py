from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock
from uuid import uuid4

from django.core.files.uploadedfile import SimpleUploadedFile

from django_delayq import BrokerUnavailable, get_job
from shop import deliveries
from shop.models import Delivery, DeliveryLine, Product
from shop.tests.base import ShopTestCase

HEADER = b"product,quantity\n"
FIFTY_FERNS = HEADER + b"fern,1\n" * 50


class DeliveryTestCase(ShopTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(mock.patch("shop.deliveries.PAUSE", 0))

    def upload(self, content: bytes, token: object = None) -> Any:
        fields = {"file": SimpleUploadedFile("ferns.csv", content), "token": token or uuid4()}
        return self.client.post("/deliveries/", fields)

    def added(self) -> int:
        return Product.objects.get(pk=self.fern.pk).stock - self.fern.stock


class FileTests(DeliveryTestCase):
    def test_a_file_as_people_save_it_gives_the_same_result_as_a_clean_one(self) -> None:
        for content in (
            b"product,quantity\nfern,2\nfern,3\n",
            b"\xef\xbb\xbfproduct,quantity\r\nfern,2\r\nfern,3",
            b"product,quantity\rfern,2\rfern,3\r",
            b"\n \nproduct,quantity\n\nfern,2\n,\n \nfern,3\n\n\n",
            b"Product;Quantity;\nFern;2;\n;;\nFERN;3;\n",
            b"quantity\tproduct\n2\tfern\n3\tfern\n",
            b'note, product , quantity\n"two,\nlines", "fern", 2 \n,fern,3\n',
        ):
            with self.subTest(content):
                before = self.added()

                self.upload(content)
                self.delayq.run()

                self.assertEqual(self.added() - before, 5)

    def test_a_bad_file_is_refused_with_the_cause_and_imports_nothing(self) -> None:
        for content, error in (
            (b"", "file is empty"),
            (b"\r\n", "It has none"),
            (b"fern,2\n", "must name the columns product and quantity"),
            (b"product,quantity,quantity\nfern,1,2\n", "once each"),
            (HEADER, "no lines below"),
            (HEADER + b"fern,1\n\n<b>,1\n", "Line 4: there is no product &#x27;&lt;b&gt;"),
            (HEADER + b"fe\0n,1\n", "Line 2: there is no product"),
            (HEADER + b"fern\n", "Line 2: the quantity must be"),
            (HEADER + b"fern,-1\n", "Line 2: the quantity must be"),
            (HEADER + b"fern,1.5\n", "Line 2: the quantity must be"),
            (HEADER + b"fern,1000\n", "from 0 to 999"),
            (HEADER + b"fern,1,000\n", "Line 2 has more values"),
            (HEADER + b'"fern,1\n', "Line 2 is not valid CSV"),
            (FIFTY_FERNS.decode().encode("utf-16"), "not UTF-8"),
            (HEADER + b"fern,1\n" * 5001, "more than 5,000 lines"),
            (FIFTY_FERNS + b"\n" * 1_000_000, "larger than 1 MB"),
        ):
            with self.subTest(error):
                self.assertContains(self.upload(content), error)
        self.assertFalse(Delivery.objects.exists())

    def test_the_sample_can_be_imported(self) -> None:
        self.upload(self.client.get("/deliveries/sample.csv").content)
        self.delayq.run()

        self.assertEqual(self.added(), 200)

    def test_a_form_that_is_sent_twice_imports_once_unless_its_file_differs(self) -> None:
        token = uuid4()

        for content in (FIFTY_FERNS, FIFTY_FERNS, HEADER + b"fern,7"):
            self.upload(content, token)
            self.delayq.run()

        self.assertEqual(self.added(), 57)


class ImportTests(DeliveryTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.url = self.upload(FIFTY_FERNS)["Location"]
        self.job = get_job(Delivery.objects.get().job_id)

    def in_third_chunk(self, deed: Callable[[], object]) -> AbstractContextManager[object]:
        add_to_stock = deliveries.add_to_stock

        def add(lines: list[DeliveryLine]) -> None:
            add_to_stock(lines)
            if self.added() == 30:
                deed()

        return mock.patch("shop.deliveries.add_to_stock", add)

    def cancel(self) -> None:
        self.client.post(self.url + "cancel/")

    def assert_page_says(self, text: str, done: int) -> None:
        page = self.client.get(self.url)
        self.assertContains(page, text)
        self.assertContains(page, f"In the stock: {done} of 50 lines")
        self.assertEqual(self.added(), done)

    def kill_job(self) -> None:
        self.delayq.allow_failures(OSError)
        with self.in_third_chunk(mock.Mock(side_effect=OSError)):
            self.delayq.advance(hours=1)

    def test_the_page_follows_the_import(self) -> None:
        self.assert_page_says("Waiting for a worker", done=0)

        self.delayq.run()

        self.assert_page_says("<h2>Imported", done=50)
        self.assertNotContains(self.client.get(self.url), "<button>Cancel")

    def test_a_cancel_keeps_the_chunks_so_far_and_the_page_says_where_it_stopped(self) -> None:
        with self.in_third_chunk(lambda: deliveries.cancel(Delivery.objects.get().pk)):
            self.delayq.run()

        self.assert_page_says("Nothing from line 32 of the file", done=30)

    def test_a_cancel_before_the_start_imports_nothing(self) -> None:
        self.cancel()
        self.delayq.run()

        self.assert_page_says("<h2>Cancelled", done=0)

    def test_a_cancel_after_the_end_is_not_shown_as_one(self) -> None:
        self.delayq.run()

        self.cancel()

        self.assert_page_says("came too late", done=50)

    def test_a_failed_chunk_is_not_counted_and_its_retry_adds_no_line_twice(self) -> None:
        self.delayq.allow_failures(OSError)
        with self.in_third_chunk(mock.Mock(side_effect=OSError)):
            self.delayq.run()
        self.assert_page_says("Waiting to try again", done=20)

        self.delayq.advance(minutes=1)

        self.assert_page_says("<h2>Imported", done=50)

    def test_no_crash_adds_a_line_twice_or_miscounts(self) -> None:
        def story() -> tuple[int, int]:
            self.delayq.advance(hours=1)
            return self.added(), Delivery.objects.get().done

        self.assertEqual(self.delayq.crash_everywhere(story), (50, 50))

    def test_a_job_that_counts_as_running_but_adds_nothing_is_not_shown_as_importing(self) -> None:
        self.kill_job()

        with mock.patch("shop.delivery_views.state_of", return_value="running"):
            self.assert_page_says("No progress just now", done=20)

    def test_a_dead_import_is_shown_and_its_replay_goes_on(self) -> None:
        self.kill_job()
        self.assert_page_says("it goes on from line 22", done=20)

        self.job.replay()
        self.delayq.run()

        self.assert_page_says("<h2>Imported", done=50)

    def test_an_import_that_is_cancelled_while_dead_adds_nothing_after_a_replay(self) -> None:
        self.kill_job()

        self.cancel()
        self.assert_page_says("<h2>Cancelled", done=20)
        self.job.replay()
        self.delayq.run()

        self.assert_page_says("<h2>Cancelled", done=20)

    def test_without_redis_the_page_has_the_count_and_claims_no_more(self) -> None:
        self.kill_job()
        self.job.replay()

        with mock.patch("shop.job_states.get_job", side_effect=BrokerUnavailable):
            self.assert_page_says("we cannot tell whether the import is running", done=20)
            self.cancel()
            self.assert_page_says("may go on until Redis is back", done=20)
            self.delayq.run()
            self.assert_page_says("<h2>Cancelled", done=20)
