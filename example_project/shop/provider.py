"""Stands in for a payment provider, without using the network."""

import time
from decimal import Decimal
from hashlib import sha256
from uuid import UUID

from shop.models import CardCharge, Subscription

LATENCY = 0.3


def capture(amount: Decimal, *, idempotency_key: str) -> str:
    """Take the money and return the charge's reference, which is the same for a repeat."""
    time.sleep(LATENCY)
    return "ch_" + sha256(f"{idempotency_key} {amount}".encode()).hexdigest()[:12]


def charge_card(account: UUID, card: str, amount: Decimal, *, idempotency_key: str) -> bool:
    """Return whether the card has paid. A repeat gets the first answer, even with another card."""
    outcome = "paid" if card == Subscription.Card.GOOD else "declined"
    charge, _ = CardCharge.objects.get_or_create(
        idempotency_key=idempotency_key,
        defaults={"account": account, "amount": amount, "outcome": outcome},
    )
    time.sleep(LATENCY)
    return charge.outcome != "declined"


def refund(account: UUID) -> None:
    """Give back whatever the account has paid. A repeat changes nothing."""
    CardCharge.objects.filter(account=account, outcome="paid").update(outcome="refunded")
