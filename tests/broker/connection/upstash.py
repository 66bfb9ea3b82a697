"""A loopback server that speaks Upstash's documented REST protocol, in front of a real Redis."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import HOST

TOKEN = "AX-rest_token="
_NOT_OVER_REST = {"SUBSCRIBE", "PSUBSCRIBE", "WAIT", "SELECT", "AUTH", "HELLO", "CLIENT", "CONFIG"}


class RestServer(ThreadingHTTPServer):
    """A POST of a JSON array is one command. The reply is {"result": …} or {"error": …}."""

    def __init__(self, redis_server, tls=None):
        super().__init__((HOST, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        self.redis_port = redis_server.port
        self.requests = []  # the headers and the command of each
        self.latency = lambda: 0
        self.before = lambda command: None  # may return a status and a body to send instead
        self.after = lambda command: None  # the same, once Redis has run the command

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        address = HOST, self.server.redis_port
        with suppress(OSError), socket.create_connection(address) as link:
            self._redis = link.makefile("rwb")
            super().handle()

    def do_POST(self):
        command = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, command))
        time.sleep(self.server.latency())
        status, body = self.server.before(command) or self._answer(command)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass

    def _answer(self, command):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"error": "WRONGPASS invalid or missing auth token"}
        if command[0].upper() in _NOT_OVER_REST:
            return 400, {"error": f"ERR Command is not available: '{command[0]}'"}
        parts = [str(part).encode() for part in command]
        self._redis.write(b"*%d\r\n" % len(parts))
        self._redis.writelines(b"$%d\r\n%b\r\n" % (len(part), part) for part in parts)
        self._redis.flush()
        result = self._read()
        answer = (400, result) if isinstance(result, dict) else (200, {"result": result})
        return self.server.after(command) or answer

    def _read(self):
        """By hand, since redis-py takes the code off an error."""
        line = self._redis.readline().decode().rstrip("\r\n")
        match line[0], line[1:]:
            case "-", text:
                return {"error": text}
            case "+", text:
                return text
            case ":", number:
                return int(number)
            case _, "-1":
                return None
            case "$", size:
                return self._redis.read(int(size) + 2)[:-2].decode(errors="replace")
            case "*", count:
                return [self._read() for _ in range(int(count))]
