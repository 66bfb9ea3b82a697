"""A real SMTP server on loopback, which keeps what it accepts and refuses what it is told to."""

import asyncio
import socket
import threading

from aiosmtpd.smtp import SMTP, AuthResult


class MailServer:
    def __init__(self):
        self.received = []  # the accepted envelopes
        self.offered = []  # every message's content, also if it was then refused
        self.logins = []
        self.refusals = {}  # a reply by recipient, or for "DATA"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        # Until start(), the port is taken but refuses connections.
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]

    def start(self):
        listening = self._loop.create_server(self._session, sock=self._socket)
        self._server = self._loop.run_until_complete(listening)
        self._thread.start()

    def hang(self):
        """Take connections, and never greet them."""
        self._socket.listen()

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._server.close)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._loop.close()
        self._socket.close()

    def recipients(self):
        return [envelope.rcpt_tos for envelope in self.received]

    def _session(self):
        options = {"authenticator": self._log_in, "auth_require_tls": False}
        return SMTP(self, hostname="localhost", loop=self._loop, **options)

    def _log_in(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        return AuthResult(success=True)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.offered.append(envelope.content)
        if "DATA" in self.refusals:
            return self.refusals["DATA"]
        self.received.append(envelope)
        return "250 OK"
