"""The SQL side: audit records, the outbox, and pairing the database with its Redis."""
