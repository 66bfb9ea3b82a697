"""A loopback proxy that makes Redis seem far away. A process of its own keeps it off our GIL."""

import multiprocessing
import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.support.servers import HOST


@contextmanager
def slow_proxy(target_port, seconds):
    """Gives the URL of a way to that Redis on which each request is held up for `seconds`."""
    with socket.create_server((HOST, 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(listener, target_port, seconds), daemon=True
        )
        process.start()
        try:
            yield f"redis://{HOST}:{listener.getsockname()[1]}/0"
        finally:
            process.kill()
            process.join()


def _serve(listener, target_port, seconds):
    while True:
        client, _ = listener.accept()
        server = socket.create_connection((HOST, target_port))
        for direction in ((client, server, seconds), (server, client, 0)):
            threading.Thread(target=_pass_on, args=direction, daemon=True).start()


def _pass_on(source, target, seconds):
    buffer = memoryview(bytearray(4 * 1024 * 1024))
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            if seconds:
                time.sleep(seconds)
            target.sendall(buffer[:size])
        target.shutdown(socket.SHUT_WR)
