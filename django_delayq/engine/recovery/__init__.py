"""Puts back what Redis has lost, from the records and the outbox. Start reading at `restore`."""
