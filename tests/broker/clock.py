"""Stops the scripts' clock, so that a test decides what falls in which millisecond."""

import functools

from django_delayq.broker.connection import client as client_module
from django_delayq.broker.connection import scripts

KEY = "test-clock"


@functools.cache
def _with_stopped_clock(name):
    stopped = f"redis.call('HMGET', '{KEY}', 'seconds', 'micros')".encode()
    source = scripts.script(name).source.replace(b"redis.pcall('TIME')", stopped)
    return scripts.Script.of(source)


class Clock:
    def __init__(self, client, monkeypatch):
        self._client = client
        self.millis = client.time()[0] * 1000
        self.advance(0)
        monkeypatch.setattr(client_module, "script", _with_stopped_clock)

    def advance(self, seconds):
        self.millis += round(seconds * 1000)
        whole, millis = divmod(self.millis, 1000)
        self._client.hset(KEY, mapping={"seconds": whole, "micros": millis * 1000})
