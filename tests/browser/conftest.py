"""Pages in headless Chromium, which can reach the test's own site and nothing else."""

from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.conf import settings
from django.test import Client
from playwright.sync_api import expect

from tests.browser.event_loop import confined_playwright
from tests.browser.problems import Problems
from tests.support.chromium import find_chromium
from tests.support.programs import ProgramUnavailable
from tests.support.servers import HOST, free_port

DEADLINE_MS = 30_000
ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    f"--host-resolver-rules=MAP localhost {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}",
]
STRICT = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'"
)

_CHROMIUM = pytest.StashKey[Path | ProgramUnavailable]()


def pytest_collection_finish(session):
    """Install before the first test, whose timeout would cut a slow download short."""
    needed = any("_chromium" in item.fixturenames for item in session.items)
    if needed and not session.config.option.collectonly:
        try:
            session.stash[_CHROMIUM] = find_chromium()
        except ProgramUnavailable as error:
            # The tests that need no browser can still run.
            session.stash[_CHROMIUM] = error


@pytest.fixture(scope="session")
def _dead_end():
    """A proxy at which nothing listens. Unlike a route, it also stops redirects and WebSockets."""
    return {"server": f"http://{HOST}:{free_port()}"}


@pytest.fixture(scope="session")
def _chromium(request, _dead_end):
    program = request.session.stash[_CHROMIUM]
    if isinstance(program, ProgramUnavailable):
        pytest.fail(str(program), pytrace=False)
    expect.set_options(timeout=DEADLINE_MS)
    with (
        confined_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=program, args=ARGUMENTS, proxy=_dead_end
        ) as browser,
    ):
        yield browser


@pytest.fixture
def site(live_server):
    """The address of the server under test. A module that has another one overrides this."""
    return live_server.url


@pytest.fixture
def problems(site):
    """Takes the errors, dialogs and foreign requests that the test means to cause."""
    return Problems(site)


@pytest.fixture
def open_page(_chromium, _dead_end, site, problems):
    """Opens a blank page with cookies of its own. Takes the options of `Browser.new_context`."""
    defaults = {
        "base_url": site,
        "locale": "en-US",
        "timezone_id": "UTC",
        # The first rule withdraws the exemption that all of loopback has by default.
        "proxy": _dead_end | {"bypass": f"<-loopback>,{urlsplit(site).netloc}"},
    }

    def open_page(**options):
        context = contexts.enter_context(_chromium.new_context(**defaults | options))
        context.set_default_timeout(DEADLINE_MS)
        problems.watch(context)
        return context.new_page()

    with ExitStack() as contexts:
        yield open_page
        complaints = problems.complaints()
    if complaints:
        pytest.fail("\n".join(["In the browser:", *complaints]), pytrace=False)


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def open_admin(live_server, redis_server, open_page):
    """Opens a blank page that is logged in as `user`. Takes the options of `open_page` too."""

    def open_admin(user, **options):
        client = Client()
        client.force_login(user)
        name = settings.SESSION_COOKIE_NAME
        cookie = {"name": name, "value": client.cookies[name].value, "url": live_server.url}
        page = open_page(**options)
        page.context.add_cookies([cookie])
        return page

    return open_admin


@pytest.fixture
def strict_policy(settings):
    """Serves the admin and the back office under a strict Content Security Policy."""
    settings.ROOT_URLCONF = "tests.admin.backoffice"
    settings.TEST_POLICY = STRICT
