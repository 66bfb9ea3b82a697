"""Stands in for a payment provider, without using the network."""

import time
from decimal import Decimal
from hashlib import sha256

LATENCY = 0.3


def capture(amount: Decimal, *, idempotency_key: str) -> str:
    """Take the money and return the charge's reference, which is the same for a repeat."""
    time.sleep(LATENCY)
    return "ch_" + sha256(f"{idempotency_key} {amount}".encode()).hexdigest()[:12]
