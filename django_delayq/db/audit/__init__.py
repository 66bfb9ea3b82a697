"""Audit records: storing them, reading a job back from them, and pruning them."""
