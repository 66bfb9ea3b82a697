"""Runs jobs in the caller's process on an in-memory Redis, for eager mode and the test helpers."""
