"""The SQL side: `outbox` takes operations to Redis, and `audit` records what Redis reports.

`pairing` ties the database to its Redis. The other modules are helpers for queries.
"""
