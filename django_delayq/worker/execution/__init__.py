"""Runs one attempt of a job, on a thread or on the event loop."""
