"""The outbox: operations stored as rows in the caller's transaction, then sent to Redis.

`operations` defines a row and `table` stores it. After the commit (`on_commit`), the caller sends
it with `lone_rows` or `sender`, or else a worker does with `relay`. The rows of one key or job form
a partition, and are sent in order. A row stays until the audit trail has stored its effect.
"""
