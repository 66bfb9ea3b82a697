"""Stands in for a parcel carrier, without using the network."""

from uuid import UUID

MOST_PER_PARCEL = 6


class ParcelRefused(Exception):
    pass


def book(order_id: UUID, plants: int) -> str:
    """Return the parcel's tracking number, which is the same for a repeat."""
    if plants > MOST_PER_PARCEL:
        raise ParcelRefused(f"A parcel holds {MOST_PER_PARCEL} plants at most, not {plants}")
    return f"SG{order_id.hex[:10].upper()}"
