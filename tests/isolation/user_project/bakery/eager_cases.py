"""A project's ordinary tests under EAGER. Each leaves jobs behind that the next must not see."""

# ruff: noqa: PT009, PT027 - these also run without pytest

import unittest
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import freezegun
from django.db import transaction
from django.test import (
    LiveServerTestCase,
    SimpleTestCase,
    TestCase,
    TransactionTestCase,
    override_settings,
)

from django_delayq import delayed_task, get_queue
from django_delayq.exceptions import ConfigurationError
from django_delayq.testing import DelayQTestMixin

from .tasks import bake


@delayed_task(retry=0, rate_limit="1/h")
def burn():
    raise ValueError("burnt")


def leave_a_mess(inherited=0):
    stats = get_queue().stats()
    assert (stats.scheduled, stats.dead, stats.paused) == (inherited, 0, False)
    assert bake.enqueue().state == "succeeded"
    with unittest.TestCase().assertRaisesRegex(ValueError, "burnt"):
        burn.enqueue()
    bake.using(key="own", delay=60).enqueue()
    get_queue().pause()


class Messy:
    def test_once(self):
        leave_a_mess()

    test_twice = test_once


class Plain(Messy, unittest.TestCase):
    pass


class WithoutDatabase(Messy, SimpleTestCase):
    def test_it_can_be_turned_off(self):
        with override_settings(DELAYQ={}), self.assertRaisesRegex(ConfigurationError, '"URL"'):
            bake.enqueue()
        leave_a_mess()


@freezegun.freeze_time("2001-01-01")
class Frozen(Messy, TestCase):
    pass


class Committing(Messy, TransactionTestCase):
    pass


class InTransaction(Messy, TestCase):
    def test_hooks_and_queries(self):
        with self.assertNumQueries(0), self.captureOnCommitCallbacks(execute=True):
            jobs = [bake.delay()]
            transaction.on_commit(lambda: jobs.append(bake.delay()))
        self.assertEqual([job.state for job in jobs], ["succeeded"] * 2)

    async def test_an_async_view(self):
        response = await self.async_client.get("/order-async")
        self.assertEqual(response.content, b"succeeded")


class ClassData(TestCase):
    @classmethod
    def setUpTestData(cls):
        with transaction.atomic():
            bake.using(key="shared", delay=60).enqueue()

    def test_once(self):
        leave_a_mess(inherited=1)
        self.assertEqual(bake.by_key("shared").cancel(), "applied")

    test_twice = test_once


class ClassDataAndHelpers(DelayQTestMixin, ClassData):
    def test_the_clock(self):
        self.assertEqual([job.key for job in self.delayq.advance(60)], ["shared"])


class Live(LiveServerTestCase):
    def test_requests_at_the_same_time(self):
        def get(path):
            with build_opener(ProxyHandler({})).open(self.live_server_url + path) as response:
                return response.read()

        with ThreadPoolExecutor(4) as threads:
            bodies = list(threads.map(get, ["/order", "/order-async"] * 6))
        self.assertEqual(bodies, [b"succeeded"] * 12)
