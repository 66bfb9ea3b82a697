"""Requests pages as a user who is logged in, and refuses to time one that is wrong."""

import html
import re
import statistics
import time
from contextlib import ExitStack
from typing import NamedTuple

from django.contrib.auth.models import Permission, User
from django.db import connections
from django.test import Client
from django.test.utils import CaptureQueriesContext

from tests.tools.benchmarks.pages import visits

_JOB_LINK = re.compile(rf'href="{visits.RECORDS}([^/"]+)/change/')
_NEXT_LINK = re.compile(r'href="([^"]+)" rel="next"')
_HIDDEN = re.compile(r'type="hidden" name="(\w+)" value="([^"]*)"')
_GAVE_UP = "too much to search at once"


class Timed(NamedTuple):
    millis: float
    queries: int


class Searched(NamedTuple):
    first_millis: float
    millis: float
    requests: int
    rows: int


class Visitor:
    def __init__(self, *, has_redis=True):
        self._unexpected = ["cannot be read", "was not completed", "Redis has lost data"]
        self._unexpected += ["Redis is unavailable"] if has_redis else []
        user, _ = User.objects.get_or_create(username="operator", is_staff=True)
        user.user_permissions.set(Permission.objects.all())
        self._client = Client()
        self._client.force_login(user)

    def time(self, visit, runs):
        def request():
            text, millis = self._request(visit.method, visit.url, visit.fields)
            # A job's page has a link that reloads it.
            rows = len({job_id for job_id in _JOB_LINK.findall(text) if job_id not in visit.url})
            assert rows == visit.rows, f"{visit.label}: {rows} rows instead of {visit.rows}"
            assert visit.shows in text, f"{visit.label}: the page lacks {visit.shows!r}"
            return millis

        request()
        with ExitStack() as stack:
            logs = [stack.enter_context(CaptureQueriesContext(db)) for db in connections.all()]
            request()
        queries = sum(map(len, logs))
        return Timed(statistics.median(request() for _ in range(runs)), queries)

    def search(self, visit):
        """Goes on for as long as the page gives up and offers to."""
        text, millis = self._request("get", visit.url, visit.fields)
        times, found = [millis], set(_JOB_LINK.findall(text))
        while _GAVE_UP in text:
            [link] = _NEXT_LINK.findall(text)
            text, millis = self._request("get", visit.url + html.unescape(link))
            times.append(millis)
            found.update(_JOB_LINK.findall(text))
        is_right = len(found) >= visit.rows if visit.rows else not found
        assert is_right, f"{visit.label}: {len(found)} rows"
        return Searched(times[0], sum(times), len(times), len(found))

    def replay_all(self):
        """The milliseconds of each request after the question."""
        text, _ = self._request("post", visits.REPLAY, {"all": 1})
        times = []
        while "died_by" in (form := dict(_HIDDEN.findall(text))):
            fields = {name: html.unescape(value) for name, value in form.items()}
            text, millis = self._request("post", visits.REPLAY, fields)
            times.append(millis)
        return times

    def _request(self, method, url, fields=None):
        start = time.perf_counter()
        response = getattr(self._client, method)(url, fields, follow=True)
        millis = (time.perf_counter() - start) * 1000
        text = response.content.decode()
        assert response.status_code == 200, f"{url} {fields}: status {response.status_code}"
        for notice in self._unexpected:
            assert notice not in text, f"{url} {fields}: the page says {notice!r}"
        return text, millis
