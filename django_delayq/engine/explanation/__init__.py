"""Explains why a job has not started: `causes` finds the reasons, and `sentence` words them."""
