"""What goes wrong in a test's pages. Anything that the test has not announced fails it."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.sync_api import BrowserContext, ConsoleMessage, Dialog, Error, Page, WebError

# Chromium logs a violation itself, but not as an error if the policy only asks for reports.
_LOG_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => {
  console.error(`CSP violation: ${event.effectiveDirective} forbids ${event.blockedURI}`);
});
"""


class Problems:
    """Each problem is a line that starts with its kind, and a pattern may match any part of it.

    The kinds are `console error`, `page error`, `dialog` and `foreign request`.
    """

    def __init__(self, site: str) -> None:
        self.seen: list[str] = []
        self._site = site
        self._contexts: list[BrowserContext] = []
        self._allowed: list[str] = []
        self._expected: list[str] = []
        self._to_accept: list[str] = []

    def allow(self, pattern: str) -> None:
        """Such a problem may occur, any number of times."""
        self._allowed.append(pattern)

    def expect(self, pattern: str) -> None:
        """Such a problem must have occurred by the end of the test."""
        self.allow(pattern)
        self._expected.append(pattern)

    def expect_dialog(self, pattern: str, *, accept: bool = True) -> None:
        """Such a dialog must open. It and any later one like it get this answer."""
        pattern = f"(?s)^dialog: .*(?:{pattern})"
        self.expect(pattern)
        self._to_accept = [other for other in self._to_accept if other != pattern]
        if accept:
            self._to_accept.append(pattern)

    def watch(self, context: BrowserContext) -> None:
        self._contexts.append(context)
        context.add_init_script(_LOG_VIOLATIONS)
        context.on("console", self._on_console)
        context.on("weberror", self._on_page_error)
        context.on("dialog", self._on_dialog)
        context.on("request", lambda request: self._on_request(request.url))
        context.on("page", self._on_page)

    def catch_up(self) -> list[str]:
        """Everything seen so far. Playwright delivers events only during a call to it."""
        for context in self._contexts:
            for page in context.pages:
                # The page may be closing, or on its way to another address.
                with suppress(Error):
                    page.evaluate("0")
        return self.seen

    def complaints(self) -> list[str]:
        seen = self.catch_up()
        unexpected = [line for line in seen if not _matches(self._allowed, line)]
        missing = [
            f"expected, but never seen: {pattern}"
            for pattern in self._expected
            if not any(re.search(pattern, line) for line in seen)
        ]
        return unexpected + missing

    def _on_page(self, page: Page) -> None:
        page.on("websocket", lambda socket: self._on_request(socket.url))

    def _on_console(self, message: ConsoleMessage) -> None:
        source = message.location["url"]
        # Chromium asks for this icon of its own accord.
        if message.type in ("error", "assert") and source != f"{self._site}/favicon.ico":
            self.seen.append(f"console error: {message.text} ({source})")

    def _on_page_error(self, event: WebError) -> None:
        self.seen.append(f"page error: {event.error.stack or event.error.message}")

    def _on_dialog(self, dialog: Dialog) -> None:
        self.seen.append(line := f"dialog: {dialog.type}: {dialog.message}")
        if _matches(self._to_accept, line):
            dialog.accept()
        else:
            dialog.dismiss()

    def _on_request(self, url: str) -> None:
        # A blob: or data: address has no host.
        if urlsplit(url).netloc not in ("", urlsplit(self._site).netloc):
            self.seen.append(f"foreign request: {url}")


def _matches(patterns: list[str], line: str) -> bool:
    return any(re.search(pattern, line) for pattern in patterns)
