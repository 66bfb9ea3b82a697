"""Puts back what Redis has lost, from the records and the outbox."""
