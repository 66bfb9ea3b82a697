"""No error in a page goes unnoticed, and no request leaves for another server."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.servers import HOST
from tests.support.waiting import wait_for


class Handler(BaseHTTPRequestHandler):
    """Answers with an empty page, and with the headers that the query names."""

    def setup(self):
        self.server.connections += 1
        super().setup()

    def do_GET(self):
        headers = dict(parse_qsl(urlsplit(self.path).query))
        self.send_response(302 if "Location" in headers else 200)
        for name, value in {"Content-Type": "text/html", **headers}.items():
            self.send_header(name, value)
        self.end_headers()


@contextmanager
def serving():
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.connections = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield f"http://{HOST}:{server.server_port}"


def wait_for_complaint(problems, start):
    wait_for(
        lambda: any(line.startswith(start) for line in problems.complaints()),
        message=lambda: f"no {start!r} among {problems.seen}",
    )


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("console.error('wilted')", "console error: wilted"),
        ("setTimeout(() => { throw new Error('wilted') })", "page error: Error: wilted"),
        ("void Promise.reject(new Error('wilted'))", "page error: Error: wilted"),
        ("alert('wilted')", "dialog: alert: wilted"),
    ],
)
def test_a_problem_is_a_complaint_until_it_is_expected(page, problems, script, complaint):
    page.goto("/")

    page.evaluate(script)

    wait_for_complaint(problems, complaint)
    problems.expect("wilted")
    assert problems.complaints() == []


@pytest.mark.parametrize("suffix", ["", "-Report-Only"])
def test_a_csp_violation_is_a_complaint(page, problems, suffix):
    page.goto(f"/?Content-Security-Policy{suffix}=style-src 'none'")

    page.evaluate("document.body.setAttribute('style', 'color: green')")

    wait_for_complaint(problems, "console error: CSP violation: style-src")
    problems.allow("CSP violation|Content Security Policy")


@pytest.mark.parametrize(
    "script",
    [
        "host => fetch(`http://${host}/`).catch(() => {})",
        "host => fetch(`/?Location=http://${host}/`).catch(() => {})",
        "host => new Promise(done => { new WebSocket(`ws://${host}/`).onclose = () => done() })",
    ],
    ids=["direct", "redirected", "websocket"],
)
def test_a_request_to_another_server_is_a_complaint_and_is_not_sent(page, problems, script):
    page.goto("/")

    with serving() as other:
        page.evaluate(script, f"{HOST}:{other.server_port}")

    assert other.connections == 0
    wait_for_complaint(problems, "foreign request")
    problems.allow(f":{other.server_port}/")


def test_an_expected_dialog_gets_the_latest_answer(page, problems):
    for answer in (True, False):
        problems.expect_dialog("Discard it", accept=answer)

        assert page.evaluate("confirm('Discard it?')") is answer


def test_an_expected_problem_is_a_complaint_until_it_occurs(page, problems):
    problems.expect("wilted")
    assert problems.complaints() == ["expected, but never seen: wilted"]

    page.evaluate("console.error('wilted')")

    assert problems.complaints() == []
