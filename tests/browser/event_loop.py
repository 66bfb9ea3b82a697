"""Lets Playwright's sync API share a thread with Django, the queue and async tests.

Between its calls, Playwright leaves its suspended asyncio loop marked as the thread's running one.
`asyncio.run` then refuses to start, Django refuses queries, and the queue behaves as it does in an
async view. DJANGO_ALLOW_ASYNC_UNSAFE would cure only the second. So here the mark is set for the
length of each call to Playwright. Only its callbacks, such as a route's handler, still see it.
"""

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from playwright._impl._sync_base import EventContextManager, EventInfo, SyncBase
from playwright.sync_api import Playwright, sync_playwright


@contextmanager
def confined_playwright() -> Iterator[Playwright]:
    """As `sync_playwright`, but the caller is never on an event loop."""
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        on_its_loop = _running(asyncio.get_running_loop())
        for kind in (EventContextManager, EventInfo, *_family(SyncBase)):
            for name, member in list(vars(kind).items()):
                if name.startswith("_") and name not in ("__enter__", "__exit__"):
                    continue
                if inspect.isfunction(member):
                    patch.setattr(kind, name, on_its_loop(member))
                elif isinstance(member, property):
                    patch.setattr(kind, name, member.getter(on_its_loop(member.fget)))
        with _running(None):
            yield playwright


@contextmanager
def _running(loop: asyncio.AbstractEventLoop | None) -> Iterator[None]:
    before = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(before)


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))
