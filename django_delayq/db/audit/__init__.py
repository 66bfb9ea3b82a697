"""The audit trail: Redis's events stored as records, from which lost jobs are restored.

`consumer` reads a batch of a queue's events. In one transaction, `writer` stores them as `rows`,
`checkpoints` advances, and `outbox_cleanup` deletes the outbox rows that caused them. `lost_jobs`
and `reconciliation` handle a Redis or a database that has gone back in time.
"""
