"""The estimate of Redis's clock, on local clocks that the test turns by hand."""

from types import SimpleNamespace

import pytest

from django_delayq.broker.connection import clock as module

REDIS_AHEAD = 1_000_000


@pytest.fixture
def local(monkeypatch):
    local = SimpleNamespace(now=100.0, wall_ahead=500.0)
    clocks = SimpleNamespace(time=lambda: local.now + local.wall_ahead)
    monkeypatch.setattr(module, "time", clocks)
    monkeypatch.setattr(module, "monotonic", lambda: local.now)
    return local


def ask(clock, local, there, back, ahead=REDIS_AHEAD):
    asked = local.now
    local.now += there + back
    clock.observe(round((asked + there + ahead) * 1e6), asked)


def errors(clock, local, ahead=REDIS_AHEAD):
    truth = local.now + ahead
    return truth - clock.not_after(local.now) / 1e6, clock.not_before(local.now) - truth


def test_until_redis_is_seen_the_local_clock_stands_in(local):
    assert module.Clock().not_before(local.now - 2) == 598


@pytest.mark.parametrize(("there", "back"), [(0.001, 0.2), (0.2, 0.001)])
def test_the_bounds_hold_however_the_round_trip_is_divided(local, there, back):
    clock = module.Clock()
    ask(clock, local, there, back)

    assert errors(clock, local) == pytest.approx((back, there), abs=1e-5)


def test_a_slow_reply_does_not_spoil_a_good_estimate(local):
    clock = module.Clock()
    ask(clock, local, 0.0001, 0.0001)
    ask(clock, local, 0.5, 0.5)

    assert all(0 < error < 0.001 for error in errors(clock, local))


@pytest.mark.parametrize("leap", [-300, 300])
def test_another_servers_clock_replaces_the_estimate(local, leap):
    clock = module.Clock()
    ask(clock, local, 0.0001, 0.0001)
    ask(clock, local, 0.001, 0.001, REDIS_AHEAD + leap)

    assert all(0 < error < 0.002 for error in errors(clock, local, REDIS_AHEAD + leap))


@pytest.mark.parametrize("change", [{"now": 110.0}, {"wall_ahead": 560.0}], ids=["age", "suspend"])
def test_an_estimate_goes_stale(local, change):
    clock = module.Clock()
    ask(clock, local, 0.001, 0.001)
    assert clock.is_fresh

    vars(local).update(change)

    assert not clock.is_fresh
