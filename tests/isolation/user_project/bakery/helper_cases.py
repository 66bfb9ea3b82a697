"""A project's tests, with neither EAGER nor a Redis address in its settings."""

# ruff: noqa: PT009, PT027 - these also run without pytest

import freezegun
from django.test import SimpleTestCase, TestCase, override_settings

from django_delayq.exceptions import ConfigurationError

from .tasks import bake


class AFrozenStart(TestCase):
    @freezegun.freeze_time("2001-01-01")
    @override_settings(DELAYQ={"EAGER": True})
    def test_eager_mode_is_first_imported_under_freezegun(self):
        self.assertIsNone(bake.enqueue().result())


class WithHelpers(TestCase):
    def test_a_timer(self):
        # Imported late, so that the test above is the first to import the package.
        from django_delayq.testing import Simulation

        with Simulation._start(self.databases) as delayq:
            job = bake.using(delay=60).enqueue()
            delayq.advance(60)
            self.assertEqual(job.state, "succeeded")


class WithoutHelpers(SimpleTestCase):
    def test_the_error_says_what_to_set(self):
        with self.assertRaisesRegex(ConfigurationError, '"URL".*"EAGER"'):
            bake.enqueue()
